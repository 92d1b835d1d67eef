#include "backends/cpu/loop/tile_axes.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/matmul/micro_kernel.hpp"

namespace plait::cpu {
namespace {

// In cycles. They are fitted to the times of random loops along each pair of their axes.
constexpr double kTile = 55, kTileOp = 24;
constexpr double kVector = 0.45, kRow = 0.14, kRaggedRow = 0.63;  // For each instruction.
constexpr double kRowTotal = 7, kVectorOfTotals = 1.6;
constexpr double kGathered = 1.1, kEveryOther = 0.6, kGatheredRow = 0.8;
constexpr double kTransposed = 0.45, kInterleaved = 0.33;
constexpr double kCachedRun = 1.5, kUncachedRun = 2.4, kUncachedByte = 0.045;

// One operand's part of a tile, along one of its axes.
struct Side {
  int64_t step, count;
};

// Reading memory in separate runs, and with it whatever lies in the small gaps of each.
double memory_cycles(const Operand& operand, Side inner, Side outer) {
  constexpr int64_t kLine = 64, kCachedBytes = 256 << 10;
  if (inner.step == 0 || (outer.step != 0 && outer.step < inner.step)) std::swap(inner, outer);
  const int64_t bytes = place_units(operand);
  int64_t runs = inner.count * outer.count, span = 1;
  if (inner.step * bytes <= kLine) {
    runs = outer.count, span = inner.count * inner.step;
    if ((outer.step - span) * bytes <= kLine)
      runs = 1, span = std::max(span, outer.count * outer.step);
  }
  return runs * (distinct_bytes(operand) > kCachedBytes
                     ? kUncachedRun + kUncachedByte * span * bytes
                     : kCachedRun);
}

// What it takes before its elements are consecutive.
double arranging_cycles(bool gathered, Side row, Side lane, int64_t vector) {
  if (!gathered) return lane.step == 0 && row.step > 1 ? kTileOp + kGathered * row.count : 0;
  if (row.step != 1 || !is_worth_transposing(row.count, lane.count, lane.step))
    return kTileOp +
           row.count * (kGatheredRow + lane.count * (lane.step == 2 ? kEveryOther : kGathered));
  constexpr int64_t kMostInterleaved = 4;
  return kTileOp + (row.count <= kMostInterleaved && lane.step == row.count
                        ? kInterleaved * row.count * lane.count
                        : kTransposed * round_up(row.count, vector) * round_up(lane.count, vector));
}

// For a nest whose tiles have been cut.
double cycles_per_element(const LoopNest& nest, const LoopProgram& program, int64_t vector) {
  const Tiling& tiling = nest.tiling;
  const int64_t rows = tiling.max_rows, lanes = tiling.max_lanes;
  const auto reductions =
      std::ranges::count(program.code, Instruction::Kind::reduce, &Instruction::kind);
  double cycles = kTile + reductions * 3 * kTileOp +
                  reductions * (tiling.reduces_lanes() ? kRowTotal * rows
                                                       : kVectorOfTotals * ceil_div(lanes, vector));
  bool joins_rows = reductions == 0;
  for (const Operand& operand : nest.operands) {
    if (operand.is_index) continue;
    const auto side = [&](int axis, int64_t count) {
      return count > 1 && operand.strides[axis] != 0 ? Side{std::abs(operand.strides[axis]), count}
                                                     : Side{0, 1};
    };
    const Side row = side(tiling.row_axis, rows), lane = side(tiling.lane_axis, lanes);
    const bool gathered = is_gathered(operand, tiling.lane_axis);
    joins_rows &= rows == 1 || tiling.repeats_rows || row.step == lanes * lane.step ||
                  (gathered && row.step != 0);
    cycles += arranging_cycles(gathered, row, lane, vector) + memory_cycles(operand, lane, row);
  }
  const double each_row =
      kVector * ceil_div(lanes, vector) + kRow + (lanes % vector ? kRaggedRow : 0);
  cycles += (std::ssize(program.code) + 1) *
            (joins_rows ? kVector * ceil_div(rows * lanes, vector) : rows * each_row);
  return cycles / rows / lanes;
}

// The innermost first. With a reduction, exactly one of the two is reduced.
std::vector<TileAxes> candidates(const LoopNest& nest) {
  const AxisSet reduced = nest.tiling.reduced_axes;
  const int inner = static_cast<int>(nest.shape.size()) - 1;
  // Sparing plain loops the search keeps large graphs quick to compile.
  const bool keeps_lanes = nest.tiling.segment > 1 ||
                           (nest.shape[inner] >= kStretch &&
                            std::ranges::none_of(nest.operands, [inner](const Operand& operand) {
                              return is_gathered(operand, inner);
                            }));
  std::vector<TileAxes> all;
  for (int lane = inner; lane == inner || (!keeps_lanes && nest.shape[lane] > 1); --lane) {
    for (int row = inner; row >= 0; --row) {
      const bool has_rows = !all.empty() && all.back().lane == lane;
      if (row != lane && !(has_rows && nest.shape[row] == 1) &&
          (reduced == 0 || contains(reduced, row) != contains(reduced, lane))) {
        all.push_back({row, lane});
      }
    }
  }
  return all;
}

}  // namespace

TileAxes choose_tile_axes(const LoopNest& nest, const LoopProgram& program, Isa isa,
                          std::span<const size_t> packable) {
  const std::vector<TileAxes> all = candidates(nest);
  if (all.size() == 1) return all[0];
  // The order of memory stands, unless another is clearly quicker.
  constexpr double kDoubt = 1.1;
  LoopNest trial = nest;
  TileAxes best = all[0];
  double least = INFINITY;
  for (const TileAxes& axes : all) {
    for (const size_t i : packable) {
      Dims& strides = trial.operands[i].strides = nest.operands[i].strides;
      if (!is_gathered(nest.operands[i], axes.lane)) continue;
      for (int64_t& stride : strides) stride = stride == 0 ? 0 : nest.shape[axes.lane];
      strides[axes.lane] = 1;
    }
    cut_into_tiles(trial, program, axes, 1, isa);
    const double cycles =
        cycles_per_element(trial, program, matmul::registers_of(isa).vector_lanes) *
        (&axes == all.data() ? 1 : kDoubt);
    if (cycles < least) least = cycles, best = axes;
  }
  return best;
}

}  // namespace plait::cpu
