#include "backends/cuda/lower/score_form.hpp"

#include <cmath>
#include <utility>

namespace plait::cuda {
namespace {

using Kind = Instruction::Kind;

// query * i + key * j + constant, small enough that no integer type of 32 bits or more wraps it.
struct Affine {
  int64_t query = 0, key = 0, constant = 0;
};
constexpr int64_t kSmall = 1 << 28;

std::optional<Affine> combined(std::optional<Affine> a, std::optional<Affine> b, int64_t sign) {
  if (!a || !b) return std::nullopt;
  const Affine sum{a->query + sign * b->query, a->key + sign * b->key,
                   a->constant + sign * b->constant};
  const bool small =
      std::abs(sum.query) <= 1 && std::abs(sum.key) <= 1 && std::abs(sum.constant) < kSmall;
  return small ? std::optional(sum) : std::nullopt;
}

std::optional<Affine> affine_load(const Operand& input) {
  const int last = input.rank() - 1;
  if (!input.is_index || input.shape[last] > kSmall || input.shape[last - 1] > kSmall)
    return std::nullopt;
  for (int axis = 0; axis < last - 1; ++axis) {
    if (input.shape[axis] > 1 && input.strides[axis] != 0) return std::nullopt;
  }
  return combined(Affine{input.strides[last - 1], input.strides[last], input.offset}, Affine{}, 1);
}

std::vector<std::optional<Affine>> affine_values(const LoopProgram& program,
                                                 std::span<const Operand> inputs) {
  std::vector<std::optional<Affine>> values;
  for (const Instruction& instruction : program.code) {
    std::optional<Affine> value;
    const auto arg = [&](int i) { return values[instruction.args[i]]; };
    const int64_t literal = instruction.literal.integer;
    if (instruction.dtype == DType::s64 || instruction.dtype == DType::s32) {
      if (instruction.kind == Kind::literal && literal > -kSmall && literal < kSmall)
        value = Affine{0, 0, literal};
      if (instruction.kind == Kind::load) value = affine_load(inputs[instruction.input]);
      if (instruction.kind == Kind::cast) value = arg(0);
      if (instruction.kind == Kind::apply &&
          (instruction.fn == Fn::add || instruction.fn == Fn::sub)) {
        value = combined(arg(0), arg(1), instruction.fn == Fn::add ? 1 : -1);
      }
    }
    values.push_back(value);
  }
  return values;
}

}  // namespace

ScoreForm score_form(const LoopProgram& modifier, std::span<const Operand> inputs) {
  if (modifier.code.empty()) return {.scale = 1};
  const std::vector<Instruction>& code = modifier.code;
  const auto is = [&](int index, Fn fn) {
    return code[index].kind == Kind::apply && code[index].fn == fn;
  };
  const auto is_excluded = [&](int index) {
    return code[index].kind == Kind::literal && code[index].literal.real == -INFINITY;
  };

  ScoreForm form;
  int at = modifier.results[0];
  if (const auto [test, kept, other] = code[at].args; is(at, Fn::select) &&
                                                      (is(test, Fn::le) || is(test, Fn::lt)) &&
                                                      is_excluded(kept) != is_excluded(other)) {
    const auto values = affine_values(modifier, inputs);
    // The test holds where `margin` is 0 or more.
    auto margin = combined(values[code[test].args[1]], values[code[test].args[0]], -1);
    if (is(test, Fn::lt)) margin = combined(margin, Affine{0, 0, 1}, -1);
    if (is_excluded(kept)) margin = combined(Affine{0, 0, -1}, margin, -1);
    if (!margin || margin->query != 1 || margin->key != -1) return form;
    form.diagonal = margin->constant;
    at = is_excluded(kept) ? other : kept;
  }
  float scale = 1;
  while (is(at, Fn::mul) || is(at, Fn::div)) {
    auto [x, factor, none] = code[at].args;
    if (is(at, Fn::mul) && code[x].kind == Kind::literal) std::swap(x, factor);
    if (code[factor].kind != Kind::literal) return form;
    scale *= is(at, Fn::mul) ? code[factor].literal.real : 1 / code[factor].literal.real;
    at = x;
  }
  if (code[at].kind == Kind::source) form.scale = scale;
  return form;
}

}  // namespace plait::cuda
