#include "base/scalar_fn.hpp"

#include <array>
#include <cmath>

namespace plait {
namespace {

using R = double;
using U = uint64_t;
constexpr int NONE = 0;

}  // namespace

const FnFacts& facts_of(Fn fn) {
#define PLAIT_ROW(name, arity, result, real, integer) \
  {#name, arity, FnFacts::result, #real, #integer},
  static constexpr FnFacts kFacts[] = {PLAIT_SCALAR_FNS(PLAIT_ROW)};
#undef PLAIT_ROW
  return kFacts[static_cast<int>(fn)];
}

// NOLINTBEGIN(bugprone-branch-clone,misc-redundant-expression): the cases come from the table.
double evaluate_real(Fn fn, double a, double b, double c) {
#define PLAIT_CASE(name, arity, result, real, integer) \
  case Fn::name:                                       \
    return real;
  switch (fn) { PLAIT_SCALAR_FNS(PLAIT_CASE) }
#undef PLAIT_CASE
  return 0;
}

int64_t evaluate_integer(Fn fn, int64_t a, int64_t b, int64_t c) {
#define PLAIT_CASE(name, arity, result, real, integer) \
  case Fn::name:                                       \
    return static_cast<int64_t>(integer);
  switch (fn) { PLAIT_SCALAR_FNS(PLAIT_CASE) }
#undef PLAIT_CASE
  return 0;
}
// NOLINTEND(bugprone-branch-clone,misc-redundant-expression)

uint32_t philox_word(uint64_t seed, uint64_t offset, uint64_t index) {
  const auto low = [](uint64_t bits) { return static_cast<uint32_t>(bits); };
  const auto high = [](uint64_t bits) { return static_cast<uint32_t>(bits >> 32); };
  std::array counter = {low(offset), high(offset), low(index) & ~3U, high(index)};
  std::array key = {low(seed), high(seed)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {high(second) ^ counter[1] ^ key[0], low(second), high(first) ^ counter[3] ^ key[1],
               low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter[index & 3];
}

}  // namespace plait
