// What the compiler and the back ends both add to a schedule.
#pragma once

#include "runtime/schedule.hpp"

namespace plait {

Step copy_step(const Operand& from, const Operand& to, std::vector<int> origins);

// A new buffer of the schedule. The strides leave no gaps.
Operand add_temporary(Schedule& schedule, DType dtype, Dims shape, Dims strides);

}  // namespace plait
