// A total for each of a few interleaved channels or coordinates would leave most of a vector idle.
// Several pixels at a time fill it, and their totals are joined afterwards.
#pragma once

#include "ir/graph.hpp"

namespace plait::cpu {

void widen_narrow_reductions(ir::Graph& graph);

}  // namespace plait::cpu
