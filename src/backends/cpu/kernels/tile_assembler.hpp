// Collects tile ops on virtual registers, moves values to and from operands, and at the end packs
// the registers into as little of L1 as it can.
#pragma once

#include "backends/cpu/kernels/tile_code.hpp"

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
  TileValue source() const { return {code_.source_place, kByBoth, false}; }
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
  TileValue arithmetic(TileFn fn, std::span<const TileValue> args, Varies varies) {
    const TileValue result = map(fn, args, varies, false);
    pending_.back().op.is_arithmetic = true;
    return result;
  }
  // `value`, repeated if an op that varies as `varies` would see it as a splat.
  TileValue spread(TileValue value, Varies varies);
  void accumulate(TileFn fn, std::span<const TileValue> args, TileValue total);

  TileCode finish();

 private:
  struct Register {
    int64_t bytes = 0, row_step = 0;
    int list = 0;        // Where it is first written.
    int last_read = -1;  // The position of that op, counted over all lists.
    int alias = -1;      // The place of an output, which is used instead.
  };
  struct Pending {
    TileOp op;
    int list = 0;
    bool elementwise = false;
  };
  // How an operand's elements lie, as an op that varies as it does sees them.
  struct Walk {
    Varies varies;
    int64_t lane_step;
    bool consecutive, transposed;
  };

  Walk walk_of(const Operand& operand) const;
  int new_register(Varies varies, int64_t element_bytes, bool transposed = false);
  Register* register_at(int place);
  TileOp& emit(TileFn fn, int to, int from, Varies varies);
  void emit_transposed(TileFn fn, int to, int from);
  void emit_copy(int to, int64_t to_step, int from, int64_t from_step, Varies varies, int bytes);
  bool try_alias(TileValue value, Varies varies, int place);
  void assign_offsets();

  std::span<const Operand> inputs_, outputs_;
  Tiling tiling_;
  Isa isa_;
  TileCode code_;
  int list_ = -1;  // Even for `once`, odd for `each`.
  std::vector<Register> registers_;
  std::vector<Pending> pending_;
};

}  // namespace plait::cpu
