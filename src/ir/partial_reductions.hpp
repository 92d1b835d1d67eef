// A reduction in two steps, the first of which has many more results.
#pragma once

#include "ir/expr.hpp"

namespace plait::ir {

// Which elements of the axis make up one part.
enum class Parts : uint8_t { consecutive, interleaved };

// `reduction`, with its reduced `axis` cut into `count` parts that are reduced apart first.
Expr reduce_in_parts(Expr reduction, int axis, int64_t count, Parts parts);

}  // namespace plait::ir
