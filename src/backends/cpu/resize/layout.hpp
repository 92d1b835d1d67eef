// The layout that a resize wants for both its image and its result.
#pragma once

#include "ir/graph.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu::resize {

// As Backend::required_order.
Dims required_order(const ir::Graph& graph, ir::NodeId id);

// False if the step would scatter short rows over many planes, which a copy does faster.
bool suits_epilogue(const Step& step);

}  // namespace plait::cpu::resize
