// The definitions of the composite ops, in simpler ones.
#pragma once

#include "ir/graph.hpp"

namespace plait::ir {

// Replaces each Softmax and LogSumExp by its definition.
void expand_composites(Graph& graph);

}  // namespace plait::ir
