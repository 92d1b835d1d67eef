#include "base/scalar_fn.hpp"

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

}  // namespace plait
