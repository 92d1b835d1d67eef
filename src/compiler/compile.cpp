#include "compiler/compile.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "compiler/decompose.hpp"
#include "compiler/scheduler.hpp"
#include "compiler/sibling_loops.hpp"
#include "compiler/stages.hpp"

namespace plait::compiler {
namespace {

std::string describe(const Step& step) {
  if (const auto* loop = std::get_if<Loop>(&step.work)) return summarise(loop->program);
  if (const auto* call = std::get_if<Call>(&step.work)) {
    const bool computes = call->epilogue && call->epilogue->program.code.size() > 1;
    return text(name_of(call->op), computes ? " + " + summarise(call->epilogue->program) : "");
  }
  const auto& [grid, body] = std::get<Decomposed>(step.work);
  std::string parts;
  for (const Step& part : body->steps) parts += text(parts.empty() ? "" : "; ", describe(part));
  return text(element_count(grid), " slices of (", parts, ")");
}

StepReport::Kind kind_of(const Step& step) {
  if (std::holds_alternative<Decomposed>(step.work)) return StepReport::Kind::decomposed;
  const auto* call = std::get_if<Call>(&step.work);
  const bool fused =
      !call || call->epilogue || ir::is<ir::Attention, ir::AttentionBackward>(call->op);
  return fused ? StepReport::Kind::fused : StepReport::Kind::single;
}

StepReport report(const Step& step, const Remarks& remarks) {
  const auto& [notes, absorbed] = remarks;
  StepReport result{kind_of(step), describe(step), step.note, step.stage, step.origins};
  for (const int origin : step.origins) {
    const auto found = absorbed.find(origin);
    if (found == absorbed.end()) continue;
    result.origins.append_range(found->second);
  }
  std::ranges::sort(result.origins);
  result.origins.erase(std::ranges::unique(result.origins).begin(), result.origins.end());
  for (const int origin : result.origins) {
    if (const auto found = notes.find(origin); found != notes.end()) result.note = found->second;
  }
  return result;
}

}  // namespace

Plan compile(ir::Graph graph, const Options& options, const Toolchain& toolchain) {
  require(options.nthr >= 1 && options.nthr <= kMaxThreads, "nthr is ", options.nthr,
          ", but must be from 1 to ", kMaxThreads);
  const Remarks remarks = optimise(graph, options, toolchain);
  Schedule schedule = make_steps(graph, options, toolchain.target);
  const int64_t budget = toolchain.target.slice_budget_bytes();
  if (options.fuse) toolchain.target.add_layout_copies(schedule, options);
  if (options.fuse && budget > 0) decompose(schedule, options, budget);
  if (options.fuse) merge_sibling_loops(schedule);
  assign_stages(schedule, options.in_order && !options.profile);

  Plan plan{options, std::move(graph.inputs), std::move(graph.outputs), std::move(graph.origins)};
  plan.steps.reserve(schedule.steps.size());
  for (const Step& step : schedule.steps) plan.steps.push_back(report(step, remarks));
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.data) plan.constants.push_back(buffer.data);
  }
  plan.executable = toolchain.target.build(std::move(schedule), options);
  return plan;
}

}  // namespace plait::compiler
