// Runs several stages in one parallel region.
//
// A task moves on to the next wave once every item of the current one is done. It waits only after
// it has found no item left to claim, so what it waits for is already running on another thread.
// That is why this is no barrier: tasks may start late, one by one or in any order.
#pragma once

#include "backends/cpu/executor/built_schedule.hpp"
#include "threading/runtime.hpp"

namespace plait::cpu {

// Work that may all run at once: one phase of each step of a stage.
struct Wave {
  struct Strand {
    int step, phase;
    int64_t items;
  };
  // Steps that go through the same cache lines are woven: an item of their part runs the same share
  // of each, so that one core has those lines, once.
  struct Part {
    std::vector<Strand> strands;
    int64_t items = 0;
  };
  std::vector<Part> parts;
  // Work too small to share: the parts run in order, as one item.
  bool serial = false;
  int64_t items = 0;
};

struct Region {
  std::vector<Wave> waves;
  int tasks = 1;  // One runs on the calling thread, with no call to the runtime.
};

// The memory that a region's tasks coordinate through.
int64_t region_state_bytes(int nthr);

// Rethrows the first exception of any task.
void run_region(const Region& region, const BuiltSchedule& schedule, std::byte* memory,
                std::byte* state, threading::Runtime& runtime);

}  // namespace plait::cpu
