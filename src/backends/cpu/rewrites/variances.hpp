// A variance takes one pass for its mean and another for the deviations. Where the first would push
// its start out of the cache, both go block by block, and the blocks' results are combined.
#pragma once

#include "ir/graph.hpp"

namespace plait::cpu {

// The caller tidies the graph.
void take_variances_by_block(ir::Graph& graph);

}  // namespace plait::cpu
