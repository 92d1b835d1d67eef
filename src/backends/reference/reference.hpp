// The back end that the others are tested against: one node at a time, computed in f64 and rounded
// to the node's type.
#pragma once

#include "runtime/plan.hpp"

namespace plait::reference {

// `graph` is as lowering or ir/expr.hpp built it, with no op that only a rewrite creates.
Plan compile(ir::Graph graph, const Options& options);

}  // namespace plait::reference
