// Finds which neighbouring steps may run side by side.
#pragma once

#include "runtime/schedule.hpp"

namespace plait::compiler {

// Sets each step's stage and Schedule::single_path, in one pass. The order of steps stays, so
// memory use stays close to that of running them one by one.
void assign_stages(Schedule& schedule, bool side_by_side);

}  // namespace plait::compiler
