#include "backends/cuda/lower/axes.hpp"

#include <algorithm>
#include <numeric>

namespace plait::cuda {

std::pair<int64_t, int64_t> reach_of(const Operand& operand) {
  int64_t first = operand.offset, last = operand.offset;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const int64_t distance = std::max<int64_t>(operand.shape[axis] - 1, 0) * operand.strides[axis];
    (distance < 0 ? first : last) += distance;
  }
  return {first, last};
}

int64_t aligned_run(const Operand& operand, int64_t limit) {
  if (operand.is_index || bits_of(operand.dtype) < 8 || operand.rank() == 0 ||
      operand.strides.back() != 1)
    return 1;
  int64_t run = std::gcd(std::gcd(limit, operand.offset), operand.shape.back());
  for (int axis = 0; axis + 1 < operand.rank(); ++axis) {
    if (operand.shape[axis] > 1) run = std::gcd(run, operand.strides[axis]);
  }
  return run;
}

Dims axis_range(int64_t first, int64_t end) {
  Dims axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Dims memory_order(const Operand& operand) {
  Dims distances = operand.strides;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const bool moves = operand.shape[axis] > 1 && distances[axis] != 0;
    distances[axis] = moves ? std::abs(distances[axis]) : INT64_MAX;
  }
  return axis_order(distances);
}

bool is_dense(const Operand& operand, const Dims& order) {
  const Dims strides = dense_strides(operand.shape, order);
  return std::ranges::all_of(order, [&](int64_t axis) {
    return operand.shape[axis] == 1 || operand.strides[axis] == strides[axis];
  });
}

void rearrange(std::span<Operand> operands, const Dims& axes) {
  for (Operand& operand : operands) operand = with_axes(std::move(operand), axes);
}

int merge_axes(std::span<Operand> operands, int first, int end) {
  for (int axis = end - 1; axis >= first; --axis) {
    const int64_t extent = operands[0].shape[axis];
    const auto continues = [&](const Operand& operand) {
      return operand.strides[axis] == operand.strides[axis + 1] * operand.shape[axis + 1];
    };
    if (extent != 1 && (axis + 1 == end || !std::ranges::all_of(operands, continues))) continue;
    for (Operand& operand : operands) {
      if (extent != 1) operand.shape[axis + 1] *= extent;
      operand.shape.erase(operand.shape.begin() + axis);
      operand.strides.erase(operand.strides.begin() + axis);
    }
    --end;
  }
  return end - first;
}

}  // namespace plait::cuda
