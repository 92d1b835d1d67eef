// A copy that rearranges short axes, as cutting an image into patches does. No two of them would
// make a tile worth its cost, so a table lists where each piece of a block of several goes.
#pragma once

#include "backends/cpu/kernel_factories.hpp"

namespace plait::cpu {

// Null for any other loop.
KernelPtr try_make_table_copy(const KernelRequest& request);

}  // namespace plait::cpu
