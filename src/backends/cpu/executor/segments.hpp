// Decides, once, how a schedule's steps are dispatched.
#pragma once

#include "backends/cpu/executor/region.hpp"

namespace plait::cpu {

struct Segment {
  int step = 0;  // The first one in it.
  // With no waves, `step` spreads its own work over the runtime.
  Region region;
};

// With `merge`, neighbouring stages share a parallel region. Without, each step is one segment.
std::vector<Segment> plan_segments(const Schedule& schedule, const BuiltSchedule& built, int nthr,
                                   bool merge);

}  // namespace plait::cpu
