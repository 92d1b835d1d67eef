#include "backends/cpu/loop/loop_nest.hpp"

#include <algorithm>

namespace plait::cpu {
namespace {

// A few registers of this many floats, and the operands' tiles, fit in L1 together.
constexpr int64_t kTileElements = 1024;
// A row up to this long is reduced whole, so that what follows needs no second pass over memory.
constexpr int64_t kLongestWholeRow = 16384;
constexpr int64_t kVector = 16, kStretch = 128, kRowsAtOnce = 8, kTransposedSide = 64;
constexpr int64_t kStreamedBytes = 24 << 20;

int64_t distinct_elements(const Operand& operand) {
  int64_t count = operand.is_index ? 0 : 1;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] != 0) count *= operand.shape[axis];
  }
  return count;
}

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
  for (const int64_t axis : axis_order(keys)) {
    const int64_t extent = leader.shape[axis];
    if (extent == 1) continue;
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
    }
  }
  if (reduced != 0 && nest.tiling.reduced_axes == 0) nest.tiling.reduced_axes = axis_bit(1);
  for (Operand& operand : operands) {
    operand.strides = permuted(operand.strides, kept_axes);
    operand.strides.insert(operand.strides.begin(), 2, 0);
    operand.shape = nest.shape;
  }
}

// The axis along which some large operand is consecutive, if that is not the lanes' axis.
int transposed_axis(const LoopNest& nest, int lane_axis) {
  const int64_t total = element_count(nest.shape);
  for (const Operand& operand : nest.operands) {
    if (std::abs(operand.strides[lane_axis]) <= 1 || distinct_elements(operand) < total) continue;
    const auto unit = std::ranges::find(operand.strides, 1);
    if (unit != operand.strides.end()) return static_cast<int>(unit - operand.strides.begin());
  }
  return -1;
}

// The innermost axis that may be the rows, unless it makes a small tile and another is longer.
int choose_row_axis(const LoopNest& nest, int lane_axis) {
  const AxisSet reduced = nest.tiling.reduced_axes;
  int best = -1;
  for (int axis = static_cast<int>(nest.shape.size()); axis-- > 0;) {
    if (axis == lane_axis ||
        (reduced != 0 && contains(reduced, axis) == contains(reduced, lane_axis)))
      continue;
    if (best < 0 || (nest.shape[best] * nest.shape[lane_axis] < kTileElements / 4 &&
                     nest.shape[axis] > nest.shape[best])) {
      best = axis;
    }
  }
  return best;
}

int64_t distinct_results(const LoopNest& nest) {
  int64_t count = 1;
  for (int axis = 0; axis < std::ssize(nest.shape); ++axis) {
    if (!contains(nest.tiling.reduced_axes, axis)) count *= nest.shape[axis];
  }
  return count;
}

// At most `most`, as even as whole multiples of `unit` allow.
int64_t even_part(int64_t extent, int64_t most, int64_t unit) {
  return std::min(extent, round_up(ceil_div(extent, ceil_div(extent, std::max(most, unit))), unit));
}

}  // namespace

LoopNest plan_nest(const Step& step) {
  LoopNest nest{step.inputs};
  nest.operands.insert(nest.operands.end(), step.outputs.begin(), step.outputs.end());
  order_and_merge(nest, std::get<Loop>(step.work).reduced_axes);

  Tiling& tiling = nest.tiling;
  tiling.lane_axis = static_cast<int>(nest.shape.size()) - 1;
  const int turned = tiling.reduced_axes == 0 ? transposed_axis(nest, tiling.lane_axis) : -1;
  tiling.row_axis = turned >= 0 ? turned : choose_row_axis(nest, tiling.lane_axis);
  // Very short rows are worth a transposition, to fill the vectors.
  constexpr int64_t kVeryShort = 4;
  if (nest.shape[tiling.lane_axis] <= kVeryShort &&
      nest.shape[tiling.row_axis] >= kTransposedSide) {
    std::swap(tiling.lane_axis, tiling.row_axis);
  }

  const int64_t lanes = nest.shape[tiling.lane_axis], rows = nest.shape[tiling.row_axis];
  // Wide integers are not chained, so each of their ops goes through a register twice the size.
  const bool wide = std::ranges::any_of(nest.operands, [](const Operand& operand) {
    return operand.dtype == DType::s32 || operand.dtype == DType::s64;
  });
  int64_t most_lanes = wide ? kTileElements / 2 : 2 * kTileElements, elements = most_lanes;
  if (turned >= 0) {
    elements = kTransposedSide * kTransposedSide;
    most_lanes = elements / std::min(rows, kTransposedSide);
  } else if (contains(tiling.reduced_axes, tiling.lane_axis)) {
    if (lanes <= kLongestWholeRow) most_lanes = lanes;
    // The ops on each row's total wait for one another, so several rows should share that wait.
    elements = 3 * kTileElements;
  } else if (tiling.reduced_axes != 0) {
    // Each tile of lanes is an item of work, and its totals are updated once for all its rows.
    const int64_t results = distinct_results(nest);
    elements = rows <= kStretch ? std::max(4 * kTileElements, rows * kStretch) : 4 * kTileElements;
    most_lanes =
        std::min({elements / std::min(rows, kRowsAtOnce),
                  rows <= kStretch ? elements / rows : lanes, std::max(results / 4, 4 * kVector)});
  }
  tiling.max_lanes = most_lanes >= lanes ? lanes
                     : most_lanes < kStretch
                         ? even_part(lanes, most_lanes, kVector)
                         : even_part(lanes, most_lanes / kStretch * kStretch, kStretch);
  tiling.max_rows = even_part(rows, elements / tiling.max_lanes,
                              turned >= 0                            ? kVector
                              : tiling.max_lanes < kTileElements / 4 ? kRowsAtOnce
                                                                     : 1);

  for (int axis = 0; axis < std::ssize(nest.shape); ++axis) {
    const int64_t spanned = axis == tiling.lane_axis  ? tiling.max_lanes
                            : axis == tiling.row_axis ? tiling.max_rows
                                                      : 1;
    if (contains(tiling.reduced_axes, axis) && spanned < nest.shape[axis]) tiling.one_tile = false;
  }
  tiling.stream_stores = std::ranges::any_of(step.outputs, [](const Operand& output) {
    return bytes_of(output.dtype, distinct_elements(output)) >= kStreamedBytes;
  });
  return nest;
}

}  // namespace plait::cpu
