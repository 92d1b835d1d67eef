// Repeatable values for the inputs that the user does not give.
#pragma once

#include "roles.hpp"

namespace plait::cli {

// The values depend only on `seed`, the role, and the tensor's type, shape and strides.
void fill_seeded(const Tensor& tensor, const Role& role, uint64_t seed);

}  // namespace plait::cli
