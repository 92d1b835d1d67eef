#include "backends/cpu/loop/tile_sides.hpp"

#include <algorithm>
#include <numeric>

#include "backends/cpu/last_level_cache.hpp"

namespace plait::cpu {
namespace {

// A row up to this long is reduced whole, so that what follows needs no second pass over memory.
constexpr int64_t kLongestWholeRow = 16384;
// Up to this length, the other operands of a transposition go through memory in order.
constexpr int64_t kLongestTransposedRow = 512;
constexpr int64_t kVector = 16, kSquare = 64, kTransposedSide = 64;

bool has_transcendentals(const LoopProgram& program) {
  return std::ranges::any_of(program.code, [](const Instruction& instruction) {
    return instruction.kind == Instruction::Kind::apply && is_transcendental(instruction.fn);
  });
}

// Whether a large operand is consecutive along the rows, and not along the lanes.
bool is_transposition(const LoopNest& nest) {
  const Tiling& tiling = nest.tiling;
  return tiling.reduced_axes == 0 &&
         std::ranges::any_of(nest.operands, [&](const Operand& operand) {
           return std::abs(operand.strides[tiling.lane_axis]) > 1 &&
                  operand.strides[tiling.row_axis] == 1 &&
                  distinct_elements(operand) == element_count(nest.shape);
         });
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
    // Short rows gain more if the next tile is prefetched into L1.
    if (streams <= 2 && scale == 1 && isa >= Isa::avx512 && !hardware_follows_streams() &&
        total >= kUncachedElements && lanes >= kSquare && lanes <= 384) {
      elements = 1536;
    }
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

void cut_into_tiles(LoopNest& nest, const LoopProgram& program, TileAxes axes, int64_t scale,
                    Isa isa) {
  Tiling& tiling = nest.tiling;
  tiling.row_axis = axes.row, tiling.lane_axis = axes.lane;
  const int64_t lanes = nest.shape[axes.lane];
  // Large tiles would not leave the repeated rows in L1, and whole vectors do well without.
  tiling.repeats_rows = can_repeat_rows(nest) && (scale == 1 || lanes % 8 != 0 || lanes < kVector);
  if (!nest.has_sparse_output) nest.first_walked_axis = axis_that_continues_rows(nest);
  const bool is_heavy = has_transcendentals(program), transposes = is_transposition(nest);
  choose_sides(nest, transposes, is_heavy, scale, isa);

  tiling.one_tile = true;
  for (int axis = 0; axis < std::ssize(nest.shape); ++axis) {
    if (contains(tiling.reduced_axes, axis) && tiling.side(axis) < nest.shape[axis])
      tiling.one_tile = false;
  }
  tiling.has_prologue = element_count(nest.shape) > 2 * tiling.max_rows * tiling.max_lanes;
  const bool widens_and_narrows =
      bits_of(nest.operands.back().dtype) == 16 &&
      std::ranges::contains(program.code, Instruction::Kind::apply, &Instruction::kind);
  tiling.stream_stores =
      suits_streaming(nest, std::span(nest.operands).last(program.results.size()), transposes,
                      is_heavy || widens_and_narrows);
}

}  // namespace plait::cpu
