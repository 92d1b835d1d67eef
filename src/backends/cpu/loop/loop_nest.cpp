#include "backends/cpu/loop/loop_nest.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/last_level_cache.hpp"

namespace plait::cpu {
namespace {

// A few registers of this many floats, and the operands' tiles, fit in L1 together.
constexpr int64_t kTileElements = 2048;
// A row up to this long is reduced whole, so that what follows needs no second pass over memory.
constexpr int64_t kLongestWholeRow = 16384;
// Up to this length, the other operands of a transposition go through memory in order.
constexpr int64_t kLongestTransposedRow = 512;
constexpr int64_t kVector = 16, kSquare = 64, kStretch = 256, kTransposedSide = 64, kVeryShort = 4;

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

bool has_transcendentals(const LoopProgram& program) {
  return std::ranges::any_of(program.code, [](const Instruction& instruction) {
    return instruction.kind == Instruction::Kind::apply && is_transcendental(instruction.fn);
  });
}

// More than 1 where an operand leaves gaps, as one part of a concatenation does for the others.
double sparseness(const Operand& operand) {
  return static_cast<double>(span_of(operand.shape, operand.strides)) /
         static_cast<double>(distinct_elements(operand));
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
  // Very short rows would then be gathered element by element, which only a tiny tile repays.
  const int64_t lanes = nest.shape[lane_axis],
                small = lanes <= kVeryShort && reduced == 0 ? 32 : kTileElements / 8;
  int best = -1;
  for (int axis = static_cast<int>(nest.shape.size()); axis-- > 0;) {
    if (axis == lane_axis ||
        (reduced != 0 && contains(reduced, axis) == contains(reduced, lane_axis)))
      continue;
    if (best < 0 || (nest.shape[best] * lanes < small && nest.shape[axis] > nest.shape[best])) {
      best = axis;
    }
  }
  return best;
}

// A few rows of a few totals are too little work for a tile. A long axis is then better across the
// lanes, although its elements must be gathered.
int choose_lane_axis(const LoopNest& nest) {
  const int inner = static_cast<int>(nest.shape.size()) - 1;
  const AxisSet reduced = nest.tiling.reduced_axes;
  if (reduced == 0 || contains(reduced, inner) || nest.tiling.segment > 1 ||
      nest.shape[inner] > kVector / 2 ||
      nest.shape[inner] * nest.shape[choose_row_axis(nest, inner)] > kSquare) {
    return inner;
  }
  for (int axis = inner - 1; axis >= 0; --axis) {
    if (!contains(reduced, axis) && nest.shape[axis] >= 8 * nest.shape[inner]) return axis;
  }
  return inner;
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
  for (Operand& operand : nest.operands) {
    operand.strides.erase(operand.strides.begin() + kept);
    operand.shape = nest.shape;
  }
}

// Whether short rows lie end to end in all operands but some inputs that are one row.
bool can_repeat_rows(const LoopNest& nest) {
  const Tiling& tiling = nest.tiling;
  const int64_t lanes = nest.shape[tiling.lane_axis];
  const auto suits = [&](const Operand& operand) {
    const int64_t row = operand.strides[tiling.row_axis], lane = operand.strides[tiling.lane_axis];
    return row == lane * lanes || (row == 0 && distinct_elements(operand) == lanes);
  };
  return tiling.reduced_axes == 0 && lanes < kStretch &&
         lanes * nest.shape[tiling.row_axis] >= 8 * kTileElements &&
         std::ranges::all_of(nest.operands, suits);
}

// Short rows that an input scatters share their cache lines with those of the next tile along the
// axis on which they continue. That tile should come while the lines are still cached.
int axis_that_continues_rows(const LoopNest& nest) {
  const Tiling& tiling = nest.tiling;
  constexpr int64_t kLine = 64, kCachedRows = 1024;
  if (tiling.reduced_axes != 0 || nest.shape[tiling.row_axis] <= kCachedRows) return -1;
  const int64_t lanes = nest.shape[tiling.lane_axis];
  for (const Operand& operand : std::span(nest.operands).first(nest.operands.size() - 1)) {
    const int64_t bytes = bytes_of(operand.dtype, lanes);
    const auto next = std::ranges::find(operand.strides, lanes);
    if (bytes < 4 * kLine && bytes % kLine != 0 && operand.strides[tiling.lane_axis] == 1 &&
        operand.strides[tiling.row_axis] > lanes && next != operand.strides.end()) {
      return static_cast<int>(next - operand.strides.begin());
    }
  }
  return -1;
}

// At most `most`, as even as whole multiples of `unit` allow.
int64_t even_part(int64_t extent, int64_t most, int64_t unit) {
  return std::min(extent, round_up(ceil_div(extent, ceil_div(extent, std::max(most, unit))), unit));
}

void choose_sides(LoopNest& nest, bool transposes, bool is_heavy, int64_t scale, Isa isa) {
  Tiling& tiling = nest.tiling;
  const int64_t lanes = nest.shape[tiling.lane_axis], rows = nest.shape[tiling.row_axis];
  const int64_t total = element_count(nest.shape);
  const bool wide = std::ranges::contains(nest.operands, DType::s64, &Operand::dtype);
  int64_t elements = scale * kTileElements / (wide ? 2 : 1), most_lanes = elements;
  if (nest.has_sparse_output) {
    // The parts of a concatenation can be woven only as finely as they are cut.
    most_lanes = elements =
        std::max<int64_t>(kStretch, elements / sparseness(nest.operands.back()));
  }
  if (tiling.repeats_rows) elements /= 2;
  if (transposes) {
    elements = kTransposedSide * kTransposedSide * scale;
    most_lanes = elements / std::min(rows, kTransposedSide);
    if (lanes <= 2 * most_lanes) {  // Whole rows are written as one run.
      most_lanes = lanes;
      elements = std::max(elements, lanes * kTransposedSide);
    } else if (lanes <= kLongestTransposedRow) {
      most_lanes = lanes;
      elements = lanes * kTransposedSide / 2;
    }
  } else if (tiling.reduces_lanes()) {
    // A longer one is swept alone, as one stream that later passes find in L2.
    if (lanes <= kLongestWholeRow) most_lanes = lanes;
    // The ops on each row's total wait for one another, so several rows should share that wait,
    // as far as the operands and their prefetches leave room in L1.
    const auto streams = std::ranges::count(nest.operands, total, distinct_elements);
    elements = elements * (streams <= 2 ? 8 : total < kUncachedElements ? 6 : 3) / 4;
    // Narrow vectors take no more from L1 than L2 can give.
    if (streams <= 2 && scale == 1 && isa < Isa::avx512) elements *= 2;
    if (lanes > kLongestWholeRow) elements = most_lanes *= 2;
  } else if (tiling.reduced_axes != 0) {
    // A few rows are reduced whole, unless one pass would read a little of each from beyond L2.
    // More are swept in tiles as wide as their totals may be.
    constexpr int64_t kFewRows = 128, kFewStreams = 16;
    const bool revisits = nest.operands.back().strides[tiling.row_axis] != 0;
    const bool streams = !revisits && lanes > kStretch && total >= 2 * kUncachedElements;
    // Exponentials are worth keeping in L2 for the last pass, if that leaves tiles to share out.
    constexpr int64_t kKeptElements = 48 << 10, kEnoughTiles = 8;
    const int64_t room = std::min(kKeptElements, total / kEnoughTiles) / rows;
    const bool keeps = revisits && is_heavy && rows > kFewRows && std::min(lanes, kSquare) <= room;
    const bool whole = keeps || rows <= (streams ? kFewStreams : kFewRows);
    const bool of_bytes = std::ranges::all_of(
        nest.operands, [](const Operand& operand) { return bits_of(operand.dtype) <= 8; });
    elements *= of_bytes ? 4 : 2;
    if (whole) elements = std::max(elements, rows * (keeps ? std::min(room, kFewRows) : kFewRows));
    most_lanes = whole ? elements / rows : kTileElements / (of_bytes ? 1 : 2);
    // Passes that follow find their columns in L2, unless those would be too narrow to read well.
    constexpr int64_t kCachedElements = 96 << 10;
    if (revisits && rows * kFewRows <= kCachedElements)
      most_lanes = std::min(most_lanes, kCachedElements / rows);
    if (lanes <= most_lanes * 3 / 2) most_lanes = lanes;
    if (whole) elements = std::max(elements, rows * most_lanes);
  }
  const int64_t lane_unit = tiling.segment > 1      ? tiling.segment
                            : most_lanes < kStretch ? kSquare
                                                    : kStretch;
  tiling.max_lanes =
      most_lanes >= lanes ? lanes : even_part(lanes, most_lanes / lane_unit * lane_unit, lane_unit);
  const int64_t most_rows = elements / tiling.max_lanes;
  tiling.max_rows =
      even_part(rows, most_rows,
                tiling.repeats_rows ? std::max(kSquare / std::gcd(lanes, kSquare), kVector)
                : transposes || most_rows >= kVector ? kVector
                : most_rows >= 3                     ? 4
                                                     : 1);
}

// Whether the outputs could not stay cached beside the inputs, and are written in whole lines.
bool suits_streaming(const LoopNest& nest, std::span<const Operand> outputs, bool transposes,
                     bool is_heavy) {
  const int64_t largest = distinct_bytes(std::ranges::max(outputs, {}, distinct_bytes));
  const Tiling& tiling = nest.tiling;
  // Rows that have totals are written one by one, and short ones would fill few lines.
  const bool has_ragged_rows =
      tiling.reduces_lanes() && tiling.max_lanes < 2 * kSquare && tiling.max_lanes % kVector != 0;
  const int64_t lanes = nest.shape[tiling.lane_axis];
  const bool has_long_runs =
      lanes >= kSquare || nest.operands.back().strides[tiling.row_axis] == lanes;
  return is_worth_streaming(largest, nest.bytes(), is_heavy) && !has_ragged_rows &&
         (!transposes || (tiling.max_lanes == lanes && has_long_runs));
}

}  // namespace

bool is_plain_copy(const Step& step) {
  const Loop& loop = std::get<Loop>(step.work);
  return loop.program.code.size() == 1 && loop.reduced_axes == 0 && step.inputs.size() == 1 &&
         step.outputs.size() == 1 && !step.inputs[0].is_index &&
         step.inputs[0].dtype == step.outputs[0].dtype && bits_of(step.inputs[0].dtype) >= 8;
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

LoopNest plan_nest(const Step& step, int64_t scale, Isa isa) {
  LoopNest nest{step.inputs};
  nest.operands.append_range(step.outputs);
  order_and_merge(nest, std::get<Loop>(step.work).reduced_axes);
  merge_segments(nest);

  Tiling& tiling = nest.tiling;
  tiling.lane_axis = choose_lane_axis(nest);
  const int turned = tiling.reduced_axes == 0 ? transposed_axis(nest, tiling.lane_axis) : -1;
  tiling.row_axis = turned >= 0 ? turned : choose_row_axis(nest, tiling.lane_axis);
  // Large tiles would not leave the repeated rows in L1, and whole vectors do well without.
  tiling.repeats_rows =
      can_repeat_rows(nest) && (scale == 1 || nest.shape[tiling.lane_axis] % 8 != 0 ||
                                nest.shape[tiling.lane_axis] < kVector);
  // Very short rows are worth a transposition, to fill the vectors, unless they are only copied.
  if (nest.shape[tiling.lane_axis] <= kVeryShort &&
      !(is_plain_copy(step) && nest.has_consecutive_rows()) && !tiling.repeats_rows &&
      tiling.segment == 1 && nest.shape[tiling.row_axis] >= kTransposedSide) {
    std::swap(tiling.lane_axis, tiling.row_axis);
  }
  const Operand& output = nest.operands.back();
  nest.has_sparse_output = tiling.reduced_axes == 0 && sparseness(output) > 1 &&
                           span_of(output.shape, output.strides) > 8 * kTileElements;
  if (!nest.has_sparse_output) nest.first_walked_axis = axis_that_continues_rows(nest);
  const LoopProgram& program = std::get<Loop>(step.work).program;
  const bool is_heavy = has_transcendentals(program);
  choose_sides(nest, turned >= 0, is_heavy, scale, isa);

  for (int axis = 0; axis < std::ssize(nest.shape); ++axis) {
    if (contains(tiling.reduced_axes, axis) && tiling.side(axis) < nest.shape[axis])
      tiling.one_tile = false;
  }
  tiling.has_prologue = element_count(nest.shape) > 2 * tiling.max_rows * tiling.max_lanes;
  const bool widens_and_narrows =
      bits_of(output.dtype) == 16 &&
      std::ranges::contains(program.code, Instruction::Kind::apply, &Instruction::kind);
  tiling.stream_stores =
      suits_streaming(nest, step.outputs, turned >= 0, is_heavy || widens_and_narrows);
  return nest;
}

}  // namespace plait::cpu
