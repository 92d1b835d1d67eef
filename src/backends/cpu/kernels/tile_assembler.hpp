// Collects tile ops on virtual registers, and moves values to and from operands.
#pragma once

#include "backends/cpu/kernels/tile_linker.hpp"

namespace plait::cpu {

// The axes of a tile along which a value changes. It is computed only along those.
enum Varies : uint8_t { kConstant = 0, kByRow = 1, kByLane = 2, kByBoth = 3 };

struct TileValue {
  int place = -1;
  Varies varies = kConstant;
  DType dtype = DType::f32;  // How it is held. Not a 4-bit type.
};

// The type that integer ops on `dtype` work in.
constexpr DType held_type(DType dtype) {
  return dtype == DType::s4 ? DType::s8 : dtype == DType::u4 ? DType::u8 : dtype;
}

// Whether an op that varies as `op` sees a single number for each row in `value`.
constexpr bool is_splat(TileValue value, Varies op) {
  return op & kByLane ? !(value.varies & kByLane) : op == kByRow && value.varies == kConstant;
}

class TileAssembler {
 public:
  TileAssembler(std::span<const Operand> inputs, std::span<const Operand> outputs,
                const Tiling& tiling, Isa isa);

  // Later ops go to this list. Only the values that a `once` list makes stay valid after it.
  void begin(int pass, TileListing::Part part);

  Varies varies_of(const Operand& operand) const;
  Varies varies_of_input(int input) const;
  TileValue source() const { return {listing_.code.source_place, kByBoth}; }
  TileValue literal(Scalar value, DType dtype);
  // As it is stored, except that 4-bit types are held as f32.
  TileValue load(int input);
  // `value` is held as the output's type, or as f32, which must be in range for 4-bit types.
  // An 8-bit integer can be rounded on the way, and not truncated.
  void store(TileValue value, int output, bool rounds = false);
  void replace_source(TileValue value);
  // Rounds and saturates from f32, and wraps between integers.
  TileValue convert(TileValue value, DType dtype);
  // Copies the bits of an input to an output of its type, unless a load and a store are faster.
  bool try_copy(int input, int output);

  // An elementwise op. It may write over an argument that nothing reads afterwards.
  TileValue map(TileFn fn, std::span<const TileValue> args, Varies varies, DType dtype);
  TileValue map(TileFn fn, TileValue arg, DType dtype) {
    return map(fn, {&arg, 1}, arg.varies, dtype);
  }
  // The same on f32, where any argument may be a splat.
  TileValue arithmetic(Stage::Spec spec, std::span<const TileValue> args, Varies varies);
  // `value`, repeated if an op that varies as `varies` would see it as a splat.
  TileValue spread(TileValue value, Varies varies);

  // A reduction over the tiling's reduced axes.
  TileValue start_total(Fn fn, DType dtype);
  void accumulate(Fn fn, TileValue value, TileValue total);
  TileValue finish_total(Fn fn, TileValue total);

  TileCode finish();

 private:
  // How an operand's elements lie, as an op that varies as it does sees them.
  struct Walk {
    Varies varies;
    int64_t lane_step;
    bool consecutive, transposed;
  };

  Walk walk_of(const Operand& operand) const;
  int new_register(Varies varies, int64_t element_bytes);
  TileOp& emit(TileFn fn, int to, int from, Varies varies);
  void emit_stage(Stage::Spec spec, int to, int from, Varies varies);
  void emit_copy(int to, int64_t to_step, int from, int64_t from_step, Varies varies, int bytes);
  void repeat_rows();
  bool try_alias(TileValue value, Varies varies, int place);

  std::span<const Operand> inputs_, outputs_;
  Tiling tiling_;
  Isa isa_;
  TileListing listing_;
  int list_ = 0, finished_totals_ = 0;
  std::vector<TileValue> repeated_;  // For each input, if the prologue has made a tile of it.
};

}  // namespace plait::cpu
