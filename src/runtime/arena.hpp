// Places a schedule's temporaries in one block, by lifetime. Every back end uses it.
#pragma once

#include "runtime/schedule.hpp"

namespace plait {

struct Arena {
  int64_t bytes = 0;
  int64_t peak_live_bytes = 0;  // The most that any stage needs: no placement can be smaller.
  std::vector<int64_t> buffer_offsets;     // For each buffer; meaningful for temporaries.
  std::vector<int64_t> workspace_offsets;  // For each step.
};

// workspace_bytes[i] is memory that step i needs while it runs. Offsets are multiples of
// `alignment`. A loop may write in place over an input that it is the last to read.
Arena plan_arena(const Schedule& schedule, const std::vector<int64_t>& workspace_bytes,
                 int64_t alignment);

}  // namespace plait
