// The one table of elementwise functions.
#pragma once

#include <cstdint>
#include <string_view>

namespace plait {

// X(name, arity, result, real, integer). `real` and `integer` define the function on arguments
// a, b and c of that class, or are NONE where it does not apply. The reference back end evaluates
// them and the CUDA back end prints them; unsigned arithmetic (U) makes overflow wrap. Booleans
// count as 0 and 1. A `test` gives a boolean; the first argument of `select` is one.
// clang-format off
#define PLAIT_SCALAR_FNS(X)                                                                       \
  X(neg,       1, value, -a,                      0 - U(a))                                       \
  X(abs,       1, value, fabs(a),                 a < 0 ? 0 - U(a) : U(a))                        \
  X(floor,     1, value, floor(a),                a)                                              \
  X(round,     1, value, rint(a),                 a)                                              \
  X(trunc,     1, value, trunc(a),                a)                                              \
  X(sign,      1, value, R(a > 0) - R(a < 0),     (a > 0) - (a < 0))                              \
  X(hard_swish, 1, value, a * fmin(fmax(a * R(1.0 / 6) + R(0.5), R(0)), R(1)), NONE)              \
  X(sqrt,      1, value, sqrt(a),                 NONE)                                           \
  X(rsqrt,     1, value, 1 / sqrt(a),             NONE)                                           \
  X(exp,       1, value, exp(a),                  NONE)                                           \
  X(expm1,     1, value, expm1(a),                NONE)                                           \
  X(log,       1, value, log(a),                  NONE)                                           \
  X(log1p,     1, value, log1p(a),                NONE)                                           \
  X(sin,       1, value, sin(a),                  NONE)                                           \
  X(cos,       1, value, cos(a),                  NONE)                                           \
  X(tanh,      1, value, tanh(a),                 NONE)                                           \
  X(erf,       1, value, erf(a),                  NONE)                                           \
  X(sigmoid,   1, value, 1 / (1 + exp(-a)),       NONE)                                           \
  X(silu,      1, value, a / (1 + exp(-a)),       NONE)                                           \
  X(mish,      1, value, a / (1 + 2 / (exp(a) * (exp(a) + 2))), NONE)                             \
  X(softplus,  1, value, fmax(a, R(0)) + log1p(exp(-fabs(a))), NONE)                              \
  X(gelu_erf,  1, value, a / 2 * erfc(-a * R(0.7071067811865476)), NONE)                          \
  X(gelu_tanh, 1, value, a / (1 + exp(-a * (R(1.5957691216057308) + R(0.07135481627260025) * a * a))), NONE) \
  X(add,       2, value, a + b,                   U(a) + U(b))                                    \
  X(sub,       2, value, a - b,                   U(a) - U(b))                                    \
  X(mul,       2, value, a * b,                   U(a) * U(b))                                    \
  X(div,       2, value, a / b,                   b == 0 ? 0 : b == -1 ? 0 - U(a) : U(a / b))     \
  X(rem,       2, value, fmod(a, b),              b == 0 || b == -1 ? 0 : a % b)                  \
  X(max,       2, value, a > b || a != a ? a : b, a > b ? a : b)                                  \
  X(min,       2, value, a < b || a != a ? a : b, a < b ? a : b)                                  \
  X(pow,       2, value, pow(a, b),               NONE)                                           \
  X(bit_and,   2, value, NONE,                    a & b)                                          \
  X(bit_or,    2, value, NONE,                    a | b)                                          \
  X(bit_xor,   2, value, NONE,                    a ^ b)                                          \
  X(eq,        2, test,  a == b,                  a == b)                                         \
  X(ne,        2, test,  a != b,                  a != b)                                         \
  X(lt,        2, test,  a < b,                   a < b)                                          \
  X(le,        2, test,  a <= b,                  a <= b)                                         \
  X(select,    3, value, a != 0 ? b : c,          a != 0 ? b : c)                                 \
  X(philox,    3, value, NONE,                    philox_word(U(a), U(b), U(c)))
// clang-format on

enum class Fn : uint8_t {
#define PLAIT_ENUMERATOR(name, ...) name,
  PLAIT_SCALAR_FNS(PLAIT_ENUMERATOR)
#undef PLAIT_ENUMERATOR
};

struct FnFacts {
  enum Result : uint8_t { value, test };
  std::string_view name;
  int arity;
  Result result;
  std::string_view real_source, integer_source;

  bool takes_reals() const { return real_source != "NONE"; }
  bool takes_integers() const { return integer_source != "NONE"; }
};
const FnFacts& facts_of(Fn fn);

constexpr bool commutes(Fn fn) {
  return fn == Fn::add || fn == Fn::mul || fn == Fn::max || fn == Fn::min || fn == Fn::eq ||
         fn == Fn::ne;
}

// These are polynomials of many terms, where the others are an instruction or two.
constexpr bool is_transcendental(Fn fn) {
  return (fn >= Fn::exp && fn <= Fn::gelu_tanh) || fn == Fn::pow;
}
constexpr bool is_slow(Fn fn) {
  return is_transcendental(fn) || fn == Fn::sqrt || fn == Fn::rsqrt || fn == Fn::div ||
         fn == Fn::rem || fn == Fn::philox;
}

constexpr bool rounds(Fn fn) { return fn == Fn::floor || fn == Fn::round || fn == Fn::trunc; }

double evaluate_real(Fn fn, double a, double b = 0, double c = 0);
int64_t evaluate_integer(Fn fn, int64_t a, int64_t b = 0, int64_t c = 0);

// The 32 random bits of element `index`: Philox 4x32-10 with `seed` as its key, and as its counter
// `offset` (low half) and `index` less its two low bits (high half), which pick the word.
inline uint32_t philox_word(uint64_t seed, uint64_t offset, uint64_t index) {
  // Written on 64-bit scalars so that a loop over it vectorises.
  constexpr uint64_t kLow = 0xFFFFFFFF;
  uint64_t w0 = offset, w1 = offset >> 32, w2 = index & ~uint64_t{3}, w3 = index >> 32;
#pragma GCC unroll 10
  for (uint64_t round = 0; round < 10; ++round) {
    const uint64_t first = 0xD2511F53 * (w0 & kLow), second = 0xCD9E8D57 * (w2 & kLow);
    w0 = second >> 32 ^ w1 ^ (seed + round * 0x9E3779B9);
    w2 = first >> 32 ^ w3 ^ ((seed >> 32) + round * 0xBB67AE85);
    w1 = second;
    w3 = first;
  }
  return static_cast<uint32_t>(index & 2 ? (index & 1 ? w3 : w2) : (index & 1 ? w1 : w0));
}

}  // namespace plait
