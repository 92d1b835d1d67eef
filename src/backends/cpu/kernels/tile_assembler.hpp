// Collects tile ops on virtual registers, and moves values to and from operands.
#pragma once

#include "backends/cpu/kernels/tile_linker.hpp"

namespace plait::cpu {

// The axes of a tile along which a value changes. It is computed only along those.
enum Varies : uint8_t { kConstant = 0, kByRow = 1, kByLane = 2, kByBoth = 3 };

struct TileValue {
  int place = -1;
  Varies varies = kConstant;
  bool integer = false;  // Held as s64, not f32.
};

// Whether an op that varies as `op` sees a single number for each row in `value`.
constexpr bool is_splat(TileValue value, Varies op) {
  return op & kByLane ? !(value.varies & kByLane) : op == kByRow && value.varies == kConstant;
}

class TileAssembler {
 public:
  TileAssembler(std::span<const Operand> inputs, std::span<const Operand> outputs,
                const Tiling& tiling, Isa isa);

  // Later ops go to this list. Values made in a `once` list that `each` lists follow stay valid.
  void begin_once();
  void begin_each();

  Varies varies_of(const Operand& operand) const;
  TileValue source() const { return {listing_.code.source_place, kByBoth, false}; }
  TileValue literal(Scalar value, bool integer);
  TileValue load(int input, bool integer);
  // `value` is s64 for s64, either for s32, and f32 otherwise; in range for 4-bit types.
  void store(TileValue value, int output);
  void replace_source(TileValue value);
  // Copies the bits of an input to an output of its type, unless a load and a store are faster.
  bool try_copy(int input, int output);

  // An elementwise op. It may write over an argument that nothing reads afterwards.
  TileValue map(TileFn fn, std::span<const TileValue> args, Varies varies, bool integer);
  TileValue map(TileFn fn, TileValue arg, bool integer) {
    return map(fn, {&arg, 1}, arg.varies, integer);
  }
  // The same on f32, where any argument may be a splat.
  TileValue arithmetic(Stage::Spec spec, std::span<const TileValue> args, Varies varies);
  // `value`, repeated if an op that varies as `varies` would see it as a splat.
  TileValue spread(TileValue value, Varies varies);
  void accumulate(TileFn fn, std::span<const TileValue> args, TileValue total);

  TileCode finish();

 private:
  // How an operand's elements lie, as an op that varies as it does sees them.
  struct Walk {
    Varies varies;
    int64_t lane_step;
    bool consecutive, transposed;
  };

  Walk walk_of(const Operand& operand) const;
  int new_register(Varies varies, int64_t element_bytes, bool transposed = false);
  TileOp& emit(TileFn fn, int to, int from, Varies varies);
  void emit_conversion(Stage::Kind kind, DType dtype, int to, int from, Varies varies);
  // Exchanges the rows and lanes of the last op.
  void transpose_last();
  void emit_copy(int to, int64_t to_step, int from, int64_t from_step, Varies varies, int bytes);
  bool try_alias(TileValue value, Varies varies, int place);

  std::span<const Operand> inputs_, outputs_;
  Tiling tiling_;
  Isa isa_;
  TileListing listing_;
  int list_ = -1;
};

}  // namespace plait::cpu
