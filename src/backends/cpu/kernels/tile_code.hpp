// A loop program translated into tile ops, for one way of cutting its operands into tiles.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "backends/cpu/kernels/tile_ops.hpp"
#include "base/loop_program.hpp"
#include "base/operand.hpp"

namespace plait::cpu {

// A loop with fewer elements probably finds them in the second-level cache.
constexpr int64_t kUncachedElements = 1 << 19;

struct Tiling {
  int row_axis = 0, lane_axis = 0;
  int64_t max_rows = 1, max_lanes = 1;
  AxisSet reduced_axes = 0;    // If any, exactly one of the tile's two axes is among them.
  bool one_tile = true;        // Whether one tile spans all the reduced axes.
  bool stream_stores = false;  // The outputs are too large to be worth caching.
  int64_t segment = 1;         // A reduction along the rows also joins each run of this many lanes.
  // Inputs that vary only by lane are the same for all tiles, and are repeated to fill one, so that
  // its short rows can run as one long row.
  bool repeats_rows = false;
  bool has_prologue = false;  // Which computes what is the same for all tiles.

  bool reduces_lanes() const { return contains(reduced_axes, lane_axis); }
  // Whether an op works on the whole tile, and not on one of its edges.
  bool is_spanned_by(const TileOp& op) const {
    return op.row_count == TileOp::lanes ||
           (op.lane_count == TileOp::lanes && (op.row_count == TileOp::rows || max_rows == 1));
  }
  int64_t count_spanning(const std::vector<TileOp>& ops) const {
    return std::ranges::count_if(ops, [this](const TileOp& op) { return is_spanned_by(op); });
  }
  int64_t side(int axis) const {
    return axis == lane_axis ? max_lanes : axis == row_axis ? max_rows : 1;
  }
};

// For a tile that is consecutive along its rows. A very thin one is gathered instead.
inline bool is_worth_transposing(int64_t rows, int64_t lanes, int64_t lane_stride) {
  return (rows == 2 && lane_stride == 2) || std::min(rows, lanes) >= 3;
}

// The units of an operand's Place for each of its elements.
inline int64_t place_units(const Operand& operand) {
  return operand.is_index ? 1 : ceil_div(bits_of(operand.dtype), 8);
}

// Where element (0, ..., 0) of an operand is.
inline int64_t place_origin(const Operand& operand, BufferTable buffers) {
  const auto base = reinterpret_cast<int64_t>(buffers[operand.buffer]);
  return (bits_of(operand.dtype) == 4 ? 2 * base : base) + operand.offset * place_units(operand);
}

// Its places are the inputs, then the outputs, then the source, then its own registers.
struct TileCode {
  // A reduction's running value, as `count` elements.
  struct Total {
    int place;
    int64_t count;
    DType dtype;
    Fn fn;
  };
  // `once` prepares the pass, and may be run again to restart its totals. `publish` stores what
  // does not vary along the reduced axes, and `each` runs for every tile along them. If one tile
  // spans those, `each` is all there is.
  struct Pass {
    std::vector<TileOp> once, publish, each;
    std::vector<Total> totals;
  };
  std::vector<TileOp> prologue;  // Runs before the first tile.
  std::vector<Pass> passes;
  std::vector<Place> places;  // A register's is relative to the scratch block.
  int source_place = 0;
  std::vector<int64_t> literals;  // One word for each of the last places.
  int64_t scratch_bytes = 0;

  // Lays the places out in `scratch`. The caller then sets those of the operands and the source.
  Place* start(std::byte* scratch) const {
    auto* live = reinterpret_cast<Place*>(scratch);
    const size_t first_literal = places.size() - literals.size();
    for (size_t i = 0; i < first_literal; ++i) {
      live[i] = {reinterpret_cast<int64_t>(scratch) + places[i].at, places[i].row_step};
    }
    for (size_t i = 0; i < literals.size(); ++i) {
      live[first_literal + i] = {reinterpret_cast<int64_t>(&literals[i]), 0};
    }
    return live;
  }
};

inline void run_ops(const std::vector<TileOp>& ops, const Place* places, int64_t rows,
                    int64_t lanes) {
  const int64_t counts[] = {1, rows, lanes};
  for (const TileOp& op : ops) op.run(op, places, counts[op.row_count], counts[op.lane_count]);
}

// With no outputs, the one result replaces the source.
TileCode translate(const LoopProgram& program, std::span<const Operand> inputs,
                   std::span<const Operand> outputs, const Tiling& tiling, Isa isa);

}  // namespace plait::cpu
