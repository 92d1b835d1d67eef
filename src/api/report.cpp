#include "api/report.hpp"

#include "api/boundary.hpp"
#include "api/plan.hpp"
#include "graph/lower.hpp"
#include "graph/partition.hpp"

namespace plait::api {
namespace {

Json describe_op(const graph::Op& op) {
  return {{"id", op.id},
          {"name", op.name},
          {"kind", op.kind},
          {"inputs", op.inputs},
          {"outputs", op.outputs}};
}

Json describe_tensors(const graph::Graph& graph, const std::vector<graph::TensorId>& ids) {
  Json list = Json::array();
  for (const graph::TensorId id : ids) {
    const graph::Tensor& tensor = graph.tensors.at(id);
    list.push_back({{"id", id},
                    {"name", key_of(tensor)},
                    {"dtype", tensor.dtype ? Json(name_of(*tensor.dtype)) : Json()},
                    {"shape", tensor.shape ? Json(*tensor.shape) : Json()}});
  }
  return list;
}

Json describe_partition(const graph::Graph& graph, const graph::Partition& part) {
  Json ops = Json::array();
  for (const size_t position : part.ops) ops.push_back(describe_op(graph.ops[position]));
  return {{"supported", part.reason.empty()},
          {"reason", part.reason},
          {"ops", std::move(ops)},
          {"inputs", describe_tensors(graph, part.inputs)},
          {"outputs", describe_tensors(graph, part.outputs)},
          {"steps", Json::array()}};
}

void add_plan(const plait_plan& plan, Json& partition) {
  const BuildReport& built = plan.executable().executable->report();
  partition.update({{"nthr", plan.settings.nthr()},
                    {"target", built.target},
                    {"order", built.order},
                    {"scratchpad_bytes", built.scratchpad_bytes},
                    {"arena_bytes", built.arena_bytes},
                    {"peak_live_bytes", built.peak_live_bytes},
                    {"slot_bytes", built.slot_bytes}});
  partition["steps"] = describe_steps(plan);
}

// `whole` is the plan of the entire graph, where the caller has one.
Json make_report(const graph::Source& source, const Dims& values, const Settings& settings,
                 plait_runtime* runtime, const plait_plan* whole) {
  graph::Source concrete{.graph = bind_dimensions(source, values)};
  graph::Graph& graph = concrete.graph;
  const std::vector<std::string> reasons = infer_shapes(graph);
  Json report = {{"device", settings.device()},
                 {"nthr", settings.nthr()},
                 {"dimensions", Json::object()},
                 {"inputs", describe_tensors(graph, graph.inputs)},
                 {"outputs", describe_tensors(graph, graph.outputs)}};
  for (size_t i = 0; i < values.size(); ++i) {
    report["dimensions"][source.dimensions[i].name] = values[i];
  }
  int64_t scratchpad_bytes = 0;
  for (const graph::Partition& part : graph::partition(graph, reasons)) {
    Json& entry = report["partitions"].emplace_back(describe_partition(graph, part));
    if (whole) {
      add_plan(*whole, entry);
    } else if (part.reason.empty()) {
      const auto frozen = std::make_shared<FrozenGraph>(extract(concrete, graph, part));
      add_plan(plait_plan(frozen, settings, std::nullopt, runtime), entry);
    }
    scratchpad_bytes = std::max(scratchpad_bytes, entry.value("scratchpad_bytes", int64_t{0}));
  }
  report["scratchpad_bytes"] = scratchpad_bytes;
  return report;
}

char* render(const Json& report, plait_format format) {
  switch (format) {
    case PLAIT_FORMAT_TEXT:
      return export_text(report_as_text(report));
    case PLAIT_FORMAT_JSON:
      return export_text(formats::print_json(report, 1) + "\n");
    case PLAIT_FORMAT_DOT:
      return export_text(report_as_dot(report));
    default:
      fail(ErrorKind::invalid_input, format, " is not a plait_format");
  }
}

}  // namespace

Json describe_steps(const plait_plan& plan) {
  const Plan& core = plan.executable();
  const std::vector<graph::Op>& ops = plan.graph->source().graph.ops;
  Json steps = Json::array();
  for (const StepReport& step : core.steps) {
    Json its_ops = Json::array();
    for (const int origin : step.origins) {
      const graph::Op& op = ops.at(origin);
      its_ops.push_back({{"id", op.id}, {"name", op.name}, {"kind", op.kind}});
    }
    steps.push_back({{"kind", name_of(step.kind)},
                     {"what", step.what},
                     {"kernel", core.executable->report().kernels.at(steps.size())},
                     {"note", step.note},
                     {"stage", step.stage},
                     {"ops", std::move(its_ops)}});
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
    return render(make_report(source, is_bound ? plan->values : example_values(source),
                              plan->settings, nullptr, is_bound ? plan : nullptr),
                  format);
  });
}

plait_status plait_graph_explain(const plait_graph* graph, const plait_options* options,
                                 plait_runtime* runtime, plait_format format, char** text) {
  return produce(text, [&] {
    const graph::Source& source = deref(graph, "the graph").frozen()->source();
    Settings settings = options ? options->settings : Settings();
    settings.settle_nthr(runtime);
    return render(make_report(source, example_values(source), settings, runtime, nullptr), format);
  });
}
