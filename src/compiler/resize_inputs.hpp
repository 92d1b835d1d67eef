// Chooses the type in which a resize reads its input.
#pragma once

#include "ir/graph.hpp"

namespace plait::compiler {

// Resize kernels widen as they load, so an exact cast before one is dropped. An input of a type
// that they cannot load gets a cast.
void choose_resize_inputs(ir::Graph& graph);

}  // namespace plait::compiler
