// Ways of looking at a step that kernels of every back end use.
#pragma once

#include "runtime/schedule.hpp"

namespace plait {

// Axis i of the result is axis axes[i] of `operand`, or a new one of extent 1 where that is -1.
// Axes that are left out are taken at index 0.
Operand with_axes(Operand operand, const Dims& axes);

// The type of a Call's own result, before any epilogue.
DType result_type(const Step& step);

}  // namespace plait
