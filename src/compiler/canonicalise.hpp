// Rewrites that give equivalent spellings one form, and that shape a graph for loop fusion.
#pragma once

#include "ir/graph.hpp"

namespace plait::compiler {

// Before patterns are matched: division and powers by literals, rsqrt, silu.
void canonicalise(ir::Graph& graph);

// After them: reductions with too few results to share among threads are done in two steps, and a
// concatenation of two halves that feeds elementwise ops, as in a rotary embedding, joins them.
void prepare_loops(ir::Graph& graph);

}  // namespace plait::compiler
