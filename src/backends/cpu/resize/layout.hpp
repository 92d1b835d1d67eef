// Where a resize is quicker in another layout than it is given, and copies are worth their cost.
#pragma once

#include "ir/graph.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu::resize {

// As Backend::required_order.
Dims required_order(const ir::Graph& graph, ir::NodeId id);

// False if the step would scatter short rows over many planes, which a copy does faster.
bool suits_epilogue(const Step& step);

// A channels-last image that shrinks into planes is resized as it lies, and then copied.
void separate_turns(Schedule& schedule);

}  // namespace plait::cpu::resize
