// Convolutions that run on oneDNN.
#pragma once

#include "backends/cpu/rewrites/facts.hpp"

namespace plait::cpu {

ir::Expr library_convolution(ir::Expr conv, bool channels_last, Facts& facts);

// For a result of library_convolution(). oneDNN's reference code is a hundred times slower.
bool has_tuned_code(ir::Expr conv);

}  // namespace plait::cpu
