// Chooses the tile ops for each instruction, and splits a program with reductions into passes.
#include "backends/cpu/kernels/tile_code.hpp"

#include <algorithm>

#include "backends/cpu/kernels/tile_facts.hpp"

namespace plait::cpu {
namespace {

using Kind = Instruction::Kind;

// Integers of up to 8 bits are exact as f32, which spares quantised data a trip through L1.
bool fits_f32(DType dtype) { return !is_integer(dtype) || bits_of(dtype) <= 8; }

bool holds(DType dtype, int64_t value) {
  return dtype == DType::s64 || (static_cast<double>(value) >= lowest_of(dtype) &&
                                 static_cast<double>(value) <= highest_of(dtype));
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
        facts_(analyse(program, inputs, tiling, assembler_)),
        held_(code_.size()) {}

  TileCode run() {
    const int last = std::ranges::max(facts_, {}, &ValueFacts::pass).pass;
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (tiling_.has_prologue && facts_[id].fixed) value(id, natural_type(id));
    }
    if (tiling_.one_tile) {
      assembler_.begin(0, TileListing::each);
      // The reductions of a pass share one chain.
      for (int pass = 0; pass < last; ++pass) {
        for_each_due(pass, &Translator::start_reduction);
        for_each_due(pass, &Translator::continue_reduction);
        for_each_due(pass, &Translator::finish_reduction);
        forget_deviations();
      }
      for (int output = 0; output < std::ssize(results_); ++output) store(output);
    } else {
      for (int pass = 0; pass <= last; ++pass) emit_pass(pass);
    }
    return assembler_.finish();
  }

 private:
  struct Held {
    TileValue made, converted;  // As it was computed, and as it was last asked for.
    TileValue total;            // A reduction's running value.
  };

  // For each reduction that `pass` computes.
  void for_each_due(int pass, void (Translator::*emit)(int id)) {
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (code_[id].kind == Kind::reduce && facts_[id].pass == pass + 1) (this->*emit)(id);
    }
  }

  // Taking a mean or a maximum off again costs less than keeping the result for the next pass.
  void forget_deviations() {
    for (int id = 0; id < std::ssize(code_); ++id) {
      const Instruction& step = code_[id];
      if (step.kind == Kind::apply && step.fn == Fn::sub && is_real(step.dtype) &&
          facts_[id].varies == kByBoth && facts_[step.args[1]].varies != kByBoth) {
        held_[id].made = {};
      }
    }
  }

  // Values that sweep are recomputed by each pass that needs them; the others are kept.
  void emit_pass(int pass) {
    const auto store_due = [&](bool sweeping) {
      for (int output = 0; output < std::ssize(results_); ++output) {
        if (facts_[results_[output]].pass == pass && sweeps(outputs_[output], tiling_) == sweeping)
          store(output);
      }
    };
    assembler_.begin(pass, TileListing::once);
    for_each_due(pass - 1, &Translator::finish_reduction);
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (!facts_[id].sweeps && facts_[id].pass == pass) value(id, natural_type(id));
    }
    for_each_due(pass, &Translator::start_reduction);

    const std::vector<Held> kept = held_;
    assembler_.begin(pass, TileListing::publish);
    store_due(false);
    held_ = kept;
    assembler_.begin(pass, TileListing::each);
    for_each_due(pass, &Translator::continue_reduction);
    store_due(true);
    held_ = kept;
  }

  DType natural_type(int id) const {
    const DType dtype = code_[id].dtype;
    return is_integer(dtype) || facts_[id].in_bytes ? held_type(dtype) : DType::f32;
  }

  TileValue made(int id) {
    if (held_[id].made.place == -1) held_[id].made = compute(id);
    return held_[id].made;
  }

  TileValue value(int id, DType dtype) {
    if (code_[id].kind == Kind::literal) return assembler_.literal(code_[id].literal, dtype);
    TileValue from = made(id);
    TileValue& converted = held_[id].converted;
    if (from.dtype == dtype) return from;
    if (converted.place != -1 && converted.dtype == dtype) return converted;
    // A whole number in f32 goes back to its own type first, from which it may wrap.
    if (from.dtype == DType::f32) from = assembler_.convert(from, held_type(code_[id].dtype));
    return converted = assembler_.convert(from, dtype);
  }

  TileValue compute(int id) {
    const Instruction& instruction = code_[id];
    if (instruction.kind == Kind::source) return assembler_.source();
    if (instruction.kind == Kind::load) return assembler_.load(instruction.input);
    if (instruction.kind == Kind::literal) return value(id, natural_type(id));
    if (instruction.kind == Kind::cast) return cast(id);
    const bool on_reals =
        !facts_[id].in_bytes &&
        !is_integer(code_[instruction.args[facts_of(instruction.fn).arity - 1]].dtype);
    return on_reals ? apply_to_reals(id) : apply_to_integers(id);
  }

  TileValue cast(int id) {
    const int arg = code_[id].args[0];
    const DType dtype = code_[id].dtype;
    if (!is_real(dtype) && natural_type(arg) != DType::f32)
      return assembler_.convert(value(arg, natural_type(arg)), dtype);
    const TileValue real = value(arg, DType::f32);
    const Instruction& from = code_[arg];
    if (is_real(dtype) && from.kind == Kind::apply && facts_of(from.fn).result == FnFacts::test)
      return real;
    if (!fits_f32(dtype) || dtype == DType::f32) return assembler_.convert(real, dtype);
    return assembler_.arithmetic({.kind = Stage::Kind::narrow, .dtype = dtype}, {&real, 1},
                                 real.varies);
  }

  // Whether `id` is a product for one user only, which can therefore absorb it.
  bool absorbable(int id, Varies varies) const {
    const Instruction& instruction = code_[id];
    const ValueFacts& facts = facts_[id];
    return instruction.kind == Kind::apply && instruction.fn == Fn::mul &&
           is_real(instruction.dtype) && instruction.args[0] != instruction.args[1] &&
           facts.uses == 1 && facts.varies == varies && held_[id].made.place == -1;
  }

  std::vector<int> arguments(int id) const {
    return {code_[id].args.begin(), code_[id].args.begin() + facts_of(code_[id].fn).arity};
  }

  // If `id` is select(0 < x, x, x * slope), that slope.
  std::optional<int> slope_of_leak(int id) const {
    if (code_[id].fn != Fn::select) return std::nullopt;
    const auto [condition, x, product] = code_[id].args;
    const Instruction& test = code_[condition];
    if (test.kind != Kind::apply || test.fn != Fn::lt || test.args[1] != x ||
        code_[test.args[0]].kind != Kind::literal || code_[test.args[0]].literal.real != 0 ||
        !absorbable(product, facts_[id].varies)) {
      return std::nullopt;
    }
    const auto& factors = code_[product].args;
    return factors[0] == x   ? std::optional(factors[1])
           : factors[1] == x ? std::optional(factors[0])
                             : std::nullopt;
  }

  // The 16-bit reals that `id` loads or widens, if they have one user, and are a tile or its row.
  std::optional<int> narrow_input(int id, Varies varies) const {
    const bool widens = code_[id].kind == Kind::cast && code_[id].dtype == DType::f32;
    const int load = widens ? code_[id].args[0] : id;
    const bool suits = code_[load].kind == Kind::load && bits_of(code_[load].dtype) == 16 &&
                       facts_[id].uses == 1 && held_[id].made.place == -1 &&
                       (facts_[id].varies == varies || facts_[id].varies == kByLane);
    return suits ? std::optional(load) : std::nullopt;
  }

  // Adds or multiplies by an input as it is stored, which spares it a trip through L1.
  std::optional<TileValue> apply_to_narrow_input(Fn fn, const std::vector<int>& args,
                                                 Varies varies) {
    for (int side = 1; side >= 0 && (fn == Fn::add || fn == Fn::mul); --side) {
      const std::optional<int> input = narrow_input(args[side], varies);
      if (!input || facts_[args[1 - side]].varies != varies) continue;
      const TileValue stored = made(*input), values[] = {value(args[1 - side], DType::f32), stored};
      return assembler_.arithmetic({Stage::Kind::apply, fn, stored.dtype}, values, varies);
    }
    return std::nullopt;
  }

  TileValue apply_to_reals(int id) {
    const Varies varies = facts_[id].varies;
    std::vector<int> args = arguments(id);
    Stage::Spec spec{Stage::Kind::apply, code_[id].fn};
    if (spec.fn == Fn::add && !absorbable(args[0], varies)) std::swap(args[0], args[1]);
    if (spec.fn == Fn::add && absorbable(args[0], varies)) {
      spec.kind = Stage::Kind::multiply_add;
      args = {code_[args[0]].args[0], code_[args[0]].args[1], args[1]};
    } else if (const std::optional<int> slope = slope_of_leak(id)) {
      spec.kind = Stage::Kind::leak;
      args = {args[1], *slope};
    } else if (spec.fn == Fn::mul && args[0] == args[1]) {
      spec = {Stage::Kind::square};
      args.pop_back();
    } else if ((spec.fn == Fn::max || spec.fn == Fn::min) && varies != kConstant &&
               code_[args[1]].kind == Kind::literal && !std::isnan(code_[args[1]].literal.real)) {
      spec.kind = Stage::Kind::bound;
    }
    if (spec.kind == Stage::Kind::apply) {
      if (const auto result = apply_to_narrow_input(spec.fn, args, varies)) return *result;
      // A chain starts with the argument that varies most, so that it has one spelling.
      if (commutes(spec.fn) && facts_[args[0]].varies < facts_[args[1]].varies)
        std::swap(args[0], args[1]);
    }
    // Those that vary less come first, so that their ops do not break the chain of the others.
    for (const int arg : args) {
      if (facts_[arg].varies != varies && code_[arg].kind != Kind::literal) value(arg, DType::f32);
    }
    std::vector<TileValue> values;
    values.reserve(args.size());
    for (const int arg : args) values.push_back(value(arg, DType::f32));
    return assembler_.arithmetic(spec, values, varies);
  }

  // The narrowest type that holds the arguments and the result.
  DType working_type(int id, std::span<const int> args) const {
    const bool is_test = facts_of(code_[id].fn).result == FnFacts::test;
    const auto is_variable = [&](int arg) { return code_[arg].kind != Kind::literal; };
    const auto typical = std::ranges::find_if(args, is_variable);
    const DType first = held_type(code_[is_test && typical != args.end() ? *typical : id].dtype);
    for (const DType dtype : {first, DType::s32}) {
      const auto fits = [&](int arg) {
        if (!is_variable(arg)) return holds(dtype, code_[arg].literal.integer);
        const DType held = held_type(code_[arg].dtype);
        return held == dtype || bits_of(held) < bits_of(dtype);
      };
      if (bits_of(dtype) >= bits_of(first) && std::ranges::all_of(args, fits)) return dtype;
    }
    return DType::s64;
  }

  bool counts_along_lanes(int id) const {
    if (code_[id].kind != Kind::load) return false;
    const Operand& operand = inputs_[code_[id].input];
    return operand.is_index && operand.strides[tiling_.lane_axis] == 1;
  }

  TileValue apply_to_integers(int id) {
    const Fn fn = code_[id].fn;
    const Varies varies = facts_[id].varies;
    const std::vector<int> args = arguments(id);
    if (fn == Fn::philox && varies & kByLane && counts_along_lanes(args[2]) &&
        !((facts_[args[0]].varies | facts_[args[1]].varies) & kByLane)) {
      const TileValue values[] = {
          value(args[0], DType::s64), value(args[1], DType::s64), {code_[args[2]].input}};
      return assembler_.map(draw_op(isa_), values, varies, DType::s64);
    }
    const DType dtype = working_type(id, std::span(args).subspan(fn == Fn::select));
    std::vector<TileValue> values;
    for (const int arg : args) {
      const bool is_condition = fn == Fn::select && values.empty();
      values.push_back(
          assembler_.spread(value(arg, is_condition ? DType::boolean : dtype), varies));
    }
    return assembler_.map(integer_op(isa_, fn, dtype), values, varies,
                          facts_of(fn).result == FnFacts::test ? DType::boolean : dtype);
  }

  void start_reduction(int id) {
    held_[id].total = assembler_.start_total(code_[id].fn, natural_type(id));
  }
  void continue_reduction(int id) {
    assembler_.accumulate(code_[id].fn, value(code_[id].args[0], natural_type(id)),
                          held_[id].total);
  }
  void finish_reduction(int id) {
    held_[id].made = assembler_.finish_total(code_[id].fn, held_[id].total);
  }

  // A change of sign alone needs no conversion to f32 and back.
  std::optional<TileValue> with_sign_changed(int id, DType dtype) {
    if (code_[id].kind == Kind::cast && code_[id].dtype == dtype) id = code_[id].args[0];
    const Instruction& change = code_[id];
    if (change.kind != Kind::apply || (change.fn != Fn::abs && change.fn != Fn::neg))
      return std::nullopt;
    const std::optional<int> input = narrow_input(change.args[0], facts_[id].varies);
    if (!input || code_[*input].dtype != dtype) return std::nullopt;
    return assembler_.map(sign_bit_op(isa_, change.fn), made(*input), dtype);
  }

  void store(int output) {
    const int id = results_[output];
    if (outputs_.empty()) return assembler_.replace_source(value(id, DType::f32));
    const DType dtype = outputs_[output].dtype;
    const Instruction& last = code_[id];
    if (last.kind == Kind::load && assembler_.try_copy(last.input, output)) return;
    if (const auto value = with_sign_changed(id, dtype)) return assembler_.store(*value, output);

    // The store itself converts from f32, so a final cast from a real need not run.
    if (last.kind == Kind::cast && last.dtype == dtype && dtype != DType::s64 &&
        bits_of(dtype) > 4 && (is_real(dtype) || natural_type(last.args[0]) == DType::f32)) {
      const Instruction& before = code_[last.args[0]];
      const bool rounds = bits_of(dtype) == 8 && is_integer(dtype) && before.kind == Kind::apply &&
                          before.fn == Fn::round && is_real(before.dtype);
      return assembler_.store(value(rounds ? before.args[0] : last.args[0], DType::f32), output,
                              rounds);
    }
    TileValue result = made(id);
    if (result.dtype != dtype && (result.dtype != DType::f32 || dtype == DType::s64)) {
      const bool via_f32 = is_real(dtype) || is_real(last.dtype);
      result = via_f32 ? value(id, DType::f32) : assembler_.convert(result, dtype);
      if (dtype == DType::s64 || bits_of(dtype) == 4)
        result = assembler_.convert(result, dtype == DType::s64 ? dtype : DType::f32);
    }
    assembler_.store(result, output);
  }

  const std::vector<Instruction>& code_;
  const std::vector<int>& results_;
  std::span<const Operand> inputs_, outputs_;
  Tiling tiling_;
  Isa isa_;
  TileAssembler assembler_;
  std::vector<ValueFacts> facts_;
  std::vector<Held> held_;
};

}  // namespace

TileCode translate(const LoopProgram& program, std::span<const Operand> inputs,
                   std::span<const Operand> outputs, const Tiling& tiling, Isa isa) {
  return Translator(program, inputs, outputs, tiling, isa).run();
}

}  // namespace plait::cpu
