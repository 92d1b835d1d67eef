// Gives equivalent spellings one form, so that a pattern is written once.
#pragma once

#include "ir/graph.hpp"

namespace plait::compiler {

// Division and powers by literals, rsqrt and silu.
void canonicalise(ir::Graph& graph);

}  // namespace plait::compiler
