// Turns an optimised graph into steps over buffers.
#pragma once

#include "runtime/backend.hpp"

namespace plait::compiler {

// Fuses loops and epilogues, and lays values out. The steps are in a valid order, with no stages.
Schedule make_steps(const ir::Graph& graph, const Options& options, const Backend& backend);

}  // namespace plait::compiler
