// The type that values of several types combine to.
#pragma once

#include <span>

#include "ir/expr.hpp"

namespace plait::ir {

// The highest class wins: real, then integer, then boolean. Within it, literals give way to other
// values, two real types make f32, and two integer types the narrowest that holds both.
DType promoted_type(std::span<const Expr> values);

}  // namespace plait::ir
