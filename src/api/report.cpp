#include "api/report.hpp"

#include "api/boundary.hpp"
#include "graph/lower.hpp"

namespace plait::api {
namespace {

// `whole` is the plan of the entire graph, where the caller has one.
char* explain(const graph::Source& source, const Dims& values, const Settings& settings,
              plait_runtime* runtime, const plait_plan* whole, plait_format format) {
  require(format >= PLAIT_FORMAT_TEXT && format <= PLAIT_FORMAT_DOT, format,
          " is not a plait_format");
  Report report{bind_dimensions(source, values), settings.device(), settings.nthr()};
  for (size_t i = 0; i < values.size(); ++i)
    report.dimensions[source.dimensions[i].name] = values[i];
  const std::vector<std::string> reasons = infer_shapes(report.graph);
  const graph::Source concrete{whole ? graph::Graph() : report.graph};
  for (graph::Partition& partition : graph::partition(report.graph, reasons)) {
    Report::Part& part = report.parts.emplace_back(Report::Part{std::move(partition)});
    for (const size_t op : part.partition.ops) part.ops.push_back(&report.graph.ops[op]);
    if (whole) {
      part.program = whole->program;
    } else if (part.partition.reason.empty()) {
      auto frozen = std::make_shared<FrozenGraph>(extract(concrete, report.graph, part.partition));
      part.program = plait_plan(std::move(frozen), settings, std::nullopt, runtime).program;
    }
    if (part.program) part.steps = steps_of(part.program->plan, part.ops);
  }
  constexpr std::array kForms = {report_as_text, report_as_json, report_as_dot};
  return export_text(kForms[format](report));
}

}  // namespace

std::vector<StepView> steps_of(const Plan& plan, const Ops& ops) {
  std::vector<StepView> steps;
  for (const StepReport& step : plan.steps) {
    steps.push_back({step, plan.executable->report().kernels.at(steps.size())});
    for (const int origin : step.origins) steps.back().ops.push_back(ops.at(origin));
  }
  return steps;
}

}  // namespace plait::api

using namespace plait;
using namespace plait::api;

plait_status plait_plan_explain(const plait_plan* plan, plait_format format, char** text) {
  return produce(text, [&] {
    const graph::Source& source = deref(plan, "the plan").graph->source();
    const bool is_bound = plan->program->plan.executable != nullptr;
    return explain(source, is_bound ? plan->values : example_values(source), plan->settings,
                   nullptr, is_bound ? plan : nullptr, format);
  });
}

plait_status plait_graph_explain(const plait_graph* graph, const plait_options* options,
                                 plait_runtime* runtime, plait_format format, char** text) {
  return produce(text, [&] {
    const graph::Source& source = deref(graph, "the graph").frozen()->source();
    Settings settings = options ? options->settings : Settings();
    settings.settle_nthr(runtime);
    return explain(source, example_values(source), settings, runtime, nullptr, format);
  });
}
