// Computes at compile time what depends on no input.
#pragma once

#include "compiler/compile.hpp"

namespace plait::compiler {

// Leaves alone what would take much more memory than the constants it comes from, such as
// dequantised weights or a causal mask. Plans that fold the same thing share one copy of it.
void fold_constants(ir::Graph& graph, const Options& options, const Toolchain& toolchain);

}  // namespace plait::compiler
