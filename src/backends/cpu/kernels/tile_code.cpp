// Chooses the tile ops for each instruction, and splits a program with reductions into passes.
#include "backends/cpu/kernels/tile_code.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/tile_assembler.hpp"

namespace plait::cpu {
namespace {

using Kind = Instruction::Kind;

// Integers of up to 8 bits are exact as f32, which spares quantised data the trip through s64.
bool fits_f32(DType dtype) { return !is_integer(dtype) || bits_of(dtype) <= 8; }

Scalar identity_of(Fn fn) {
  if (fn == Fn::max) return {-INFINITY, INT64_MIN};
  if (fn == Fn::min) return {INFINITY, INT64_MAX};
  return fn == Fn::mul ? Scalar{1, 1} : Scalar{};
}

class Translator {
 public:
  Translator(const LoopProgram& program, std::span<const Operand> inputs,
             std::span<const Operand> outputs, const Tiling& tiling, Isa isa)
      : code_(program.code),
        results_(program.results),
        inputs_(inputs),
        outputs_(outputs),
        tiling_(tiling),
        isa_(isa),
        assembler_(inputs, outputs, tiling, isa),
        facts_(code_.size()) {
    for (int id = 0; id < std::ssize(code_); ++id) analyse(id);
    for (const int result : results_) ++facts_[result].uses;
  }

  TileCode run() {
    if (tiling_.one_tile) {
      assembler_.begin_once();
      // Reductions go first, so that they do not break the chains that use them.
      for (int id = 0; id < std::ssize(code_); ++id) {
        if (code_[id].kind == Kind::reduce) value(id, is_integer(code_[id].dtype));
      }
      for (int output = 0; output < std::ssize(results_); ++output) store(output);
    } else {
      const int last = std::ranges::max(facts_, {}, &Facts::pass).pass;
      for (int pass = 0; pass <= last; ++pass) emit_pass(pass);
    }
    return assembler_.finish();
  }

 private:
  struct Facts {
    Varies varies = kConstant;
    bool sweeps = false;  // Whether it changes along the reduced axes.
    int pass = 0;         // The reductions that must finish, one after another, before it.
    int uses = 0;
    TileValue held[2];  // As f32 and as s64, once emitted.
    TileValue total;    // A reduction's running value.
  };

  bool sweeps(const Operand& operand) const {
    for (int axis = 0; axis < operand.rank(); ++axis) {
      if (contains(tiling_.reduced_axes, axis) && operand.strides[axis] != 0) return true;
    }
    return false;
  }
  bool reduces_lanes() const { return contains(tiling_.reduced_axes, tiling_.lane_axis); }

  void analyse(int id) {
    const Instruction& instruction = code_[id];
    Facts& facts = facts_[id];
    for (const int arg : instruction.args) {
      if (arg < 0) continue;
      ++facts_[arg].uses;
      facts.varies = static_cast<Varies>(facts.varies | facts_[arg].varies);
      facts.sweeps |= facts_[arg].sweeps;
      facts.pass = std::max(facts.pass, facts_[arg].pass);
    }
    if (instruction.kind == Kind::source) facts.varies = kByBoth;
    if (instruction.kind == Kind::load) {
      facts.varies = assembler_.varies_of(inputs_[instruction.input]);
      facts.sweeps = sweeps(inputs_[instruction.input]);
    }
    if (instruction.kind == Kind::reduce) {
      facts = {reduces_lanes() ? kByRow : kByLane, false, facts.pass + 1};
    }
  }

  // Values that sweep are recomputed by each pass that needs them; the others are kept.
  void emit_pass(int pass) {
    const auto due = [&](int id) {
      return code_[id].kind == Kind::reduce && facts_[id].pass == pass + 1;
    };
    const auto store_due = [&](bool sweeping) {
      for (int output = 0; output < std::ssize(results_); ++output) {
        if (facts_[results_[output]].pass == pass && sweeps(outputs_[output]) == sweeping)
          store(output);
      }
    };
    assembler_.begin_once();
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (!facts_[id].sweeps && facts_[id].pass == pass) value(id, is_integer(code_[id].dtype));
      if (due(id)) start_reduction(id);
    }
    store_due(false);

    const std::vector<Facts> kept = facts_;
    assembler_.begin_each();
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (due(id)) continue_reduction(id);
    }
    store_due(true);
    facts_ = kept;
  }

  TileValue value(int id, bool integer) {
    TileValue* held = facts_[id].held;
    if (held[integer].place != -1) return held[integer];
    if (held[!integer].place == -1) {
      const TileValue made = compute(id, integer);
      held[made.integer] = made;
      if (made.integer == integer) return made;
    }
    return held[integer] = converted(held[!integer], integer);
  }

  TileValue converted(TileValue from, bool integer, DType dtype = DType::s64) {
    if (from.integer == integer) return from;
    return assembler_.map(integer ? real_to_integer_op(isa_, dtype) : integer_to_real_op(isa_),
                          from, integer);
  }

  // The instruction's value, in the form that is wanted if that costs no more.
  TileValue compute(int id, bool want_integer) {
    const Instruction& instruction = code_[id];
    switch (instruction.kind) {
      case Kind::source:
        return assembler_.source();
      case Kind::literal:
        return assembler_.literal(instruction.literal, want_integer);
      case Kind::load: {
        const Operand& operand = inputs_[instruction.input];
        const bool wide = operand.is_index || operand.dtype == DType::s64;
        return assembler_.load(instruction.input,
                               wide || (want_integer && !fits_f32(operand.dtype)));
      }
      case Kind::cast:
        return cast(instruction.args[0], instruction.dtype);
      case Kind::apply:
        return apply(id);
      case Kind::reduce:
        if (tiling_.one_tile) {
          start_reduction(id);
          continue_reduction(id);
        }
        return facts_[id].total;
    }
    return {};
  }

  TileValue narrowed(TileValue from, DType dtype) {
    if (dtype == (from.integer ? DType::s64 : DType::f32)) return from;
    if (from.integer) return assembler_.map(wrapping_op(isa_, dtype), from, true);
    return assembler_.arithmetic({.kind = Stage::Kind::narrow, .dtype = dtype}, {&from, 1},
                                 from.varies);
  }

  TileValue cast(int arg, DType dtype) {
    if (is_integer(dtype) && is_integer(code_[arg].dtype)) return narrowed(value(arg, true), dtype);
    const TileValue real = value(arg, false);
    return fits_f32(dtype) ? narrowed(real, dtype) : converted(real, true, dtype);
  }

  // Whether `id` is a product for one user only, which can therefore absorb it.
  bool absorbable(int id, Varies varies) const {
    const Instruction& instruction = code_[id];
    const Facts& facts = facts_[id];
    return instruction.kind == Kind::apply && instruction.fn == Fn::mul &&
           is_real(instruction.dtype) && facts.uses == 1 && facts.varies == varies &&
           facts.held[0].place == -1;
  }

  TileValue apply(int id) {
    const Instruction& instruction = code_[id];
    const Fn fn = instruction.fn;
    const Varies varies = facts_[id].varies;
    std::vector<int> args(instruction.args.begin(), instruction.args.begin() + facts_of(fn).arity);
    const bool on_integers = is_integer(code_[args.back()].dtype);

    Stage::Spec spec{Stage::Kind::apply, fn};
    if (fn == Fn::add && !absorbable(args[0], varies)) std::swap(args[0], args[1]);
    if (fn == Fn::add && absorbable(args[0], varies)) {
      spec.kind = Stage::Kind::multiply_add;
      args = {code_[args[0]].args[0], code_[args[0]].args[1], args[1]};
    }
    std::vector<TileValue> values;
    for (const int arg : args) {
      const TileValue held = value(arg, on_integers && !(fn == Fn::select && values.empty()));
      values.push_back(on_integers ? assembler_.spread(held, varies) : held);
    }
    if (!on_integers) return assembler_.arithmetic(spec, values, varies);
    return assembler_.map(integer_op(isa_, fn), values, varies,
                          facts_of(fn).result == FnFacts::value);
  }

  void start_reduction(int id) {
    const TileValue identity =
        assembler_.literal(identity_of(code_[id].fn), is_integer(code_[id].dtype));
    facts_[id].total = assembler_.spread(identity, facts_[id].varies);
  }

  void continue_reduction(int id) {
    const Instruction& instruction = code_[id];
    const bool integer = is_integer(instruction.dtype);
    const int arg = instruction.args[0];
    Reduction reduction{instruction.fn, reduces_lanes()};
    std::vector<TileValue> values;
    const auto take = [&](int term) {
      values.push_back(assembler_.spread(value(term, integer), kByBoth));
    };
    const int left = code_[arg].args[0], right = code_[arg].args[1];
    if (instruction.fn != Fn::add || !absorbable(arg, facts_[arg].varies)) {
      take(arg);
    } else if (left == right && reduction.along_lanes) {
      // A variance then needs no stored deviations.
      const Instruction& root = code_[left];
      const bool centred = root.kind == Kind::apply && root.fn == Fn::sub &&
                           !(facts_[root.args[1]].varies & kByLane);
      reduction.terms = Reduction::squared_distances;
      take(centred ? root.args[0] : left);
      values.push_back(centred ? value(root.args[1], false) : assembler_.literal({}, false));
    } else {
      reduction.terms = Reduction::products;
      take(left);
      take(right);
    }
    assembler_.accumulate(
        integer ? integer_reduction_op(isa_, reduction) : reduction_op(isa_, reduction), values,
        facts_[id].total);
  }

  void store(int output) {
    int id = results_[output];
    if (outputs_.empty()) {
      assembler_.replace_source(value(id, false));
      return;
    }
    const DType dtype = outputs_[output].dtype;
    const Instruction& last = code_[id];
    if (last.kind == Kind::load && assembler_.try_copy(last.input, output)) return;

    // The store itself converts from f32, so a final cast from a real need not run.
    const bool store_casts = last.kind == Kind::cast && last.dtype == dtype &&
                             dtype != DType::s64 && bits_of(dtype) > 4 &&
                             !is_integer(code_[last.args[0]].dtype);
    if (store_casts) id = last.args[0];
    const bool computed_wide =
        is_integer(code_[id].dtype) && (last.kind == Kind::apply || !fits_f32(last.dtype));
    TileValue result = value(id, computed_wide || dtype == DType::s64);
    if (result.integer && fits_f32(dtype)) result = converted(narrowed(result, dtype), false);
    assembler_.store(result, output);
  }

  const std::vector<Instruction>& code_;
  const std::vector<int>& results_;
  std::span<const Operand> inputs_, outputs_;
  Tiling tiling_;
  Isa isa_;
  TileAssembler assembler_;
  std::vector<Facts> facts_;
};

}  // namespace

TileCode translate(const LoopProgram& program, std::span<const Operand> inputs,
                   std::span<const Operand> outputs, const Tiling& tiling, Isa isa) {
  return Translator(program, inputs, outputs, tiling, isa).run();
}

}  // namespace plait::cpu
