// Gather, scatter and cumulative sums: kernels/indexing.cuh.
#include <algorithm>
#include <utility>

#include "backends/cuda/lower/axes.hpp"
#include "backends/cuda/lower/builder.hpp"

namespace plait::cuda {
namespace {

// Puts the axes in the order of the first operand, and returns where `axis` went.
int follow_memory(std::span<Operand> operands, int axis) {
  const Dims order = memory_order(operands[0]);
  rearrange(operands, order);
  return std::ranges::find(order, axis) - order.begin();
}

// `operands` are the output, the data and any indices. There is a thread for each index of `lines`.
void add_kernel(Builder& builder, std::string name, Source& source,
                std::span<const Operand> operands, int axis, const Dims& lines) {
  source.tensor("Out", operands[0]);
  source.tensor("In", operands[1]);
  if (operands.size() > 2) {
    source.tensor("Indices", operands[2]);
    source.tensor("Fault", builder.fault_record());
  }
  source.dims("Lines", lines);
  source.constant("kAxis", axis);
  builder.add(std::move(name), source, kernel_text::indexing,
              launch_geometry(element_count(lines), 0, builder.limits));
}

}  // namespace

void lower_call(Builder& builder, const Step& step, const ir::Gather& op) {
  Operand operands[] = {step.outputs[0], step.inputs[0], step.inputs[1]};
  const int axis = follow_memory(operands, op.axis);
  Source source;
  source.flag("GATHER");
  add_kernel(builder, "gather", source, operands, axis, operands[0].shape);
}

void lower_call(Builder& builder, const Step& step, const ir::Scatter& op) {
  const Operand& output = step.outputs[0];
  const bool widens = op.accumulate && is_real(output.dtype) && output.dtype != DType::f32;
  const Operand target = widens ? builder.scratch(DType::f32, output.shape) : output;
  builder.copy(step.inputs[0], target);

  Operand operands[] = {target, step.inputs[2], step.inputs[1]};
  const int axis = follow_memory(operands, op.axis);
  Dims lines = operands[0].shape;
  const int64_t line_count = element_count(lines) / lines[axis];
  lines[axis] =
      std::clamp<int64_t>(builder.limits.resident_threads() / 2 / line_count, 1, lines[axis]);
  Source source;
  source.flag("SCATTER");
  source.constant("kAccumulate", op.accumulate);
  add_kernel(builder, "scatter", source, operands, axis, lines);
  if (widens) builder.copy(target, output);
}

void lower_call(Builder& builder, const Step& step, const ir::CumSum& op) {
  Operand operands[] = {step.outputs[0], step.inputs[0]};
  int axis = follow_memory(operands, op.axis);
  const int last = operands[0].rank() - 1;
  const int64_t length = operands[0].shape[axis];
  const bool by_warps =
      length >= 16 && (axis == last || element_count(operands[0].shape) / length < 1024);
  if (by_warps) {
    Dims order = axis_range(0, last + 1);
    std::swap(order[std::exchange(axis, last)], order[last]);
    rearrange(operands, order);
  }
  Dims lines = operands[0].shape;
  lines[axis] = by_warps ? 32 : 1;
  Source source;
  source.flag("CUMSUM");
  source.line("using Sum = ", is_integer(operands[1].dtype) ? "Long" : "double", ";");
  add_kernel(builder, "cumsum", source, operands, axis, lines);
}

}  // namespace plait::cuda
