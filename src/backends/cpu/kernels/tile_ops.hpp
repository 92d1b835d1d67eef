// The operations that loop programs are translated into. Each makes one SIMD pass over a tile.
#pragma once

#include <cstdint>
#include <vector>

#include "base/dtype.hpp"
#include "base/isa.hpp"
#include "base/scalar_fn.hpp"

namespace plait::cpu {

// Where a value's tile lies. Both fields count bytes, except that they count half bytes for 4-bit
// types, and are the values themselves for an index operand.
struct Place {
  int64_t at = 0, row_step = 0;

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(at + index * row_step);  // NOLINT(performance-no-int-to-ptr)
  }
};

// One link of a chain: elementwise work on f32 that passes eight vectors along in registers, so
// that only what is needed again goes through L1.
struct Stage {
  enum class Kind : uint8_t { load, store, narrow, apply, multiply_add, end };
  // What it does to the running value.
  struct Spec {
    Kind kind = Kind::end;
    Fn fn = Fn::add;
    DType dtype = DType::f32;  // In memory, or to be rounded to. Not a 4-bit type in memory.
    int position = 0;          // Of the running value, among the arguments.
    unsigned splats = 0;  // A bit for each of `places` that holds a single number for each row.
    bool operator==(const Spec&) const = default;
  };

  int code = 0;              // Its spec's position in kStageSpecs.
  int places[2] = {-1, -1};  // The other arguments, in order.
  int lane_bytes[2] = {};    // 0 for a splat.
};

struct TileOp;
using TileFn = void (*)(const TileOp& op, const Place* places, int64_t rows, int64_t lanes);

struct TileOp {
  enum Count : uint8_t { one, rows, lanes };

  TileFn run = nullptr;
  int to = 0;
  int from[3] = {-1, -1, -1};
  Count row_count = rows, lane_count = lanes;  // What this op sees as its rows and lanes.
  // Between the lanes of a tensor, in the units of its Place, for the ops that take any stride.
  int64_t from_step = 0, to_step = 0;

  // For chain_op(). Memory would stand idle during the other ops of a tile, so a chain can fetch
  // the next tile of some operands as it goes: the one `ahead` bytes past a place.
  struct Prefetch {
    int place = -1, lane_bytes = 0;
    int64_t ahead = 0;
  };
  std::vector<Stage> stages;
  std::vector<Prefetch> prefetches;
};

// ---- On f32 tiles.

TileFn chain_op(Isa isa);

struct Reduction {
  Fn fn = Fn::add;
  bool along_lanes = true;  // Or else along rows.
  // The last two are sums. A distance is from from[1], one number for each row, along the lanes.
  enum Terms : uint8_t { values, products, squared_distances } terms = values;
};
// Combines a tile into what `to` already holds.
TileFn reduction_op(Isa isa, Reduction reduction);

// ---- On s64 tiles, whose booleans are f32 too. No argument is a splat.

TileFn integer_op(Isa isa, Fn fn);
TileFn integer_reduction_op(Isa isa, Reduction reduction);
// Wraps as storing to `dtype` would.
TileFn wrapping_op(Isa isa, DType dtype);
TileFn integer_to_real_op(Isa isa);
TileFn real_to_integer_op(Isa isa, DType dtype);
// Between s64 tiles and s32 memory whose lanes are consecutive.
TileFn widen_s32_op(Isa isa);
TileFn narrow_s32_op(Isa isa);
TileFn index_op(Isa isa);

// ---- Moving elements.

// Between f32 tiles and 4-bit memory, with any step.
TileFn load_nibbles_op(Isa isa, DType dtype);
TileFn store_nibbles_op(Isa isa);
// Copies elements of `bytes` bytes, with any steps; a `from_step` of 0 fills.
TileFn copy_op(Isa isa, int bytes);
// Copies 4-byte elements from a tile with the op's lanes as its rows.
TileFn transpose_op(Isa isa);
// Copies `to_step` bytes for each lane past the caches. finish_streaming() publishes them.
TileFn stream_op(Isa isa);
void finish_streaming();

}  // namespace plait::cpu
