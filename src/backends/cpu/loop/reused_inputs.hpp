// A loop reads a small broadcast input again for each tile. If that means gathering it, a step
// before the loop copies it once, into the order in which the tiles read it.
#pragma once

#include "base/isa.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu {

void pack_reused_inputs(Schedule& schedule, Isa isa);

}  // namespace plait::cpu
