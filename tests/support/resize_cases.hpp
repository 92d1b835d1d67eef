// Resizes for the CPU's and the GPU's tests.
#pragma once

#include "support/random_graph.hpp"

namespace plait::testing {

ir::Expr resized(ir::Expr x, const Dims& sizes, ir::Resize op = {.antialias = true});

// Any rank, filter, direction, type and layout, with or without an epilogue.
RandomGraph random_resize(unsigned seed);

// As difference(), with the tolerance of the output's type. Integers may differ by one level.
std::string resize_difference(const Tensors& actual, const Tensors& expected);

}  // namespace plait::testing
