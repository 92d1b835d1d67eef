// The operations that loop programs are translated into. Each makes one SIMD pass over a tile.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "base/isa.hpp"
#include "base/loop_program.hpp"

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

constexpr Scalar identity_of(Fn fn) {
  if (fn == Fn::max) return {-INFINITY, INT64_MIN};
  if (fn == Fn::min) return {INFINITY, INT64_MAX};
  return fn == Fn::mul ? Scalar{1, 1} : Scalar{};
}

// No block of a chain that is masked is wider than this.
constexpr int64_t kMaskedBlockBytes = 256;

// One link of a chain: work on f32 that passes a block of vectors along in registers, so that only
// what is needed again goes through L1.
struct Stage {
  enum class Kind : uint8_t {
    load,
    store,
    narrow,
    apply,
    square,
    bound,  // max or min with a literal that is not NaN.
    leak,   // A select of the first argument where it is positive, or else that times the second.
    multiply_add,
    reduce_lanes,  // Into each row's vector of totals.
    reduce_rows,   // Into one total for each lane.
    prefetch,      // Part `position` of the op's prefetches, in a chain that is interpreted.
  };
  // What it does to the running value.
  struct Spec {
    Kind kind = Kind::load;
    Fn fn = Fn::add;           // Or for a store, `round` if it does.
    DType dtype = DType::f32;  // In memory, or to be rounded to. Not a 4-bit type in memory.
    int position = 0;          // Of the running value, among the arguments.
    unsigned splats = 0;  // A bit for each of `places` that holds a single number for each row.
    bool operator==(const Spec&) const = default;
  };

  int code = 0;  // Its spec's position in kStageSpecs.
  int place_count = 0;
  int places[2] = {};      // The other arguments, in order. A spare one is 0.
  int lane_bytes[2] = {};  // 0 for a splat.
  // It stores to a register of one row, which has room for whole blocks. Those are worth storing: a
  // load that follows a masked store waits for it to reach the cache.
  bool has_room = false;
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
  bool is_uncached = false;  // For a transposition: its source is worth prefetching.

  // For a chain: what lies `ahead` bytes past a place is fetched along with each block.
  struct Prefetch {
    int place = -1, lane_bytes = 0;
    int64_t ahead = 0;
  };
  static constexpr size_t kMostPrefetches = 4;
  std::vector<Stage> stages;
  std::vector<Prefetch> prefetches;
  bool prefetches_to_l1 = true;
  bool has_room = false;  // As a stage's.
  bool reduces_rows = false, is_compiled = false;
};

// ---- On f32 tiles.

// Sets the function that runs the op's stages.
void choose_chain(Isa isa, TileOp& op);

// A reduction along the lanes keeps a vector of running totals for each row.
struct RowTotals {
  int64_t count;
  TileFn start, fold;  // One sets them to the identity, and the other joins each row's into one.
};
RowTotals row_totals_of(Isa isa, Fn fn);

// ---- On tiles that are held as s64, s32, s8, u8 or boolean. No argument is a splat.

// A test gives booleans, and a select takes them as its condition.
TileFn integer_op(Isa isa, Fn fn, DType dtype);
// Fn::abs or Fn::neg of 16-bit reals, as they are stored.
TileFn sign_bit_op(Isa isa, Fn fn);
// Wraps as storing would, to a 4-bit type too, which is then held in 8 bits. Also converts between
// s64 and f32.
TileFn conversion_op(Isa isa, DType from, DType to);

enum class Along : uint8_t { lanes, rows, segments };
// Combines a tile into what `to` already holds. Along segments, each lane of `to` is instead given
// the total of its run of `from_step` lanes. Those and rows can be f32 too.
TileFn reduction_op(Isa isa, Fn fn, DType dtype, Along along);
// Fn::philox of a seed and an offset for each row, and an index operand that counts along the
// lanes.
TileFn draw_op(Isa isa);
TileFn index_op(Isa isa);

// ---- Moving elements.

// Between f32 tiles and 4-bit memory, with any step.
TileFn load_nibbles_op(Isa isa, DType dtype);
TileFn store_nibbles_op(Isa isa);
// Copies elements of `bytes` bytes, with any steps; a `from_step` of 0 fills.
TileFn copy_op(Isa isa, int bytes);
// Copies from a tile that has the op's lanes as its rows.
TileFn transpose_op(Isa isa, int bytes);
// Copies `to_step` bytes for each lane past the caches. finish_streaming() publishes them.
TileFn stream_op(Isa isa);
void finish_streaming();

}  // namespace plait::cpu
