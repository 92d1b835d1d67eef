#include "backends/cpu/loop/loop_nest.hpp"

#include <algorithm>

namespace plait::cpu {
namespace {

// The axes follow the operand with the most elements; among equals, an output.
void order_and_merge(LoopNest& nest, AxisSet reduced) {
  std::vector<Operand>& operands = nest.operands;
  const Operand& leader =
      *std::ranges::max_element(operands.rbegin(), operands.rend(), {}, distinct_elements);
  Dims keys = leader.strides;
  std::ranges::replace(keys, 0, kMaxElements);

  // Two spare axes mean that a tile always has its two, of either kind.
  Dims kept_axes;
  nest.shape = {1, 1};
  nest.step_axes.resize(2);
  for (const int64_t axis : axis_order(keys)) {
    const int64_t extent = leader.shape[axis];
    if (extent == 1) {
      nest.step_axes[0].push_back(axis);
      continue;
    }
    const bool merges =
        !kept_axes.empty() && contains(reduced, axis) == contains(reduced, kept_axes.back()) &&
        std::ranges::all_of(operands, [&](const Operand& operand) {
          return operand.strides[kept_axes.back()] == operand.strides[axis] * extent;
        });
    if (merges) {
      nest.shape.back() *= extent;
      kept_axes.back() = axis;
    } else {
      if (contains(reduced, axis)) nest.tiling.reduced_axes |= axis_bit(std::ssize(nest.shape));
      nest.shape.push_back(extent);
      kept_axes.push_back(axis);
      nest.step_axes.emplace_back();
    }
    nest.step_axes.back().push_back(axis);
  }
  if (reduced != 0 && nest.tiling.reduced_axes == 0) nest.tiling.reduced_axes = axis_bit(1);
  for (Operand& operand : operands) {
    operand.strides = permuted(operand.strides, kept_axes);
    operand.strides.insert(operand.strides.begin(), 2, 0);
    operand.shape = nest.shape;
  }
}

// A short reduced axis inside a kept one, as in a group norm of channels-last images, joins it:
// the lanes then span both, and their totals are combined at the end.
void merge_segments(LoopNest& nest) {
  const int inner = static_cast<int>(nest.shape.size()) - 1, kept = inner - 1;
  const int64_t length = nest.shape[inner];
  AxisSet& reduced = nest.tiling.reduced_axes;
  const auto continues = [&](const Operand& operand) {
    return operand.strides[kept] == operand.strides[inner] * length;
  };
  if (!contains(reduced, inner) || contains(reduced, kept) || reduced == axis_bit(inner) ||
      length >= kStretch || !std::ranges::all_of(nest.operands, continues)) {
    return;
  }
  reduced &= ~axis_bit(inner);
  nest.tiling.segment = length;
  nest.shape.pop_back();
  nest.shape.back() *= length;
  nest.step_axes[kept].append_range(nest.step_axes[inner]);
  nest.step_axes.pop_back();
  for (Operand& operand : nest.operands) {
    operand.strides.erase(operand.strides.begin() + kept);
    operand.shape = nest.shape;
  }
}

}  // namespace

LoopNest::LoopNest(const Step& step) : operands(step.inputs) {
  operands.append_range(step.outputs);
  order_and_merge(*this, std::get<Loop>(step.work).reduced_axes);
  merge_segments(*this);
  const Operand& output = operands.back();
  has_sparse_output = tiling.reduced_axes == 0 && sparseness(output) > 1 &&
                      span_of(output.shape, output.strides) > 8 * kTileElements;
}

bool LoopNest::has_consecutive_rows() const {
  return std::ranges::all_of(operands,
                             [](const Operand& operand) { return operand.strides.back() == 1; });
}

int64_t LoopNest::bytes() const {
  int64_t all = 0;
  for (const Operand& operand : operands) all += distinct_bytes(operand);
  return all;
}

int64_t distinct_elements(const Operand& operand) {
  int64_t count = operand.is_index ? 0 : 1;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] != 0) count *= operand.shape[axis];
  }
  return count;
}

int64_t distinct_bytes(const Operand& operand) {
  return bytes_of(operand.dtype, distinct_elements(operand));
}

double sparseness(const Operand& operand) {
  return static_cast<double>(span_of(operand.shape, operand.strides)) /
         static_cast<double>(distinct_elements(operand));
}

bool is_plain_copy(const Step& step) {
  const Loop& loop = std::get<Loop>(step.work);
  return loop.program.code.size() == 1 && loop.reduced_axes == 0 && step.inputs.size() == 1 &&
         step.outputs.size() == 1 && !step.inputs[0].is_index &&
         step.inputs[0].dtype == step.outputs[0].dtype && bits_of(step.inputs[0].dtype) >= 8;
}

}  // namespace plait::cpu
