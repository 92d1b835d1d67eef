// What the compiler and the back ends both add to a schedule.
#pragma once

#include "runtime/schedule.hpp"

namespace plait {

Step copy_step(const Operand& from, const Operand& to, std::vector<int> origins);

// A new buffer of the schedule. The strides leave no gaps.
Operand add_temporary(Schedule& schedule, DType dtype, Dims shape, Dims strides);

// A new buffer with the type and shape of `model`, and its axes in `order`.
Operand add_temporary_like(Schedule& schedule, const Operand& model, const Dims& order);

// With one index left on each axis that is broadcast.
Operand without_repeats(Operand operand);

}  // namespace plait
