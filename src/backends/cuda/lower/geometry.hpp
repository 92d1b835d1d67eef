// Launch geometry: how work becomes a grid of work-groups. It needs no GPU.
#pragma once

#include <cstdint>

namespace plait::cuda {

// What the device's queries answered. A plan is sized from these, as a CPU plan is from nthr.
struct Limits {
  int architecture = 0;  // Such as 90.
  int64_t compute_units = 0, max_threads_per_compute_unit = 0, registers_per_compute_unit = 0;
  int64_t max_work_group_size = 0, max_groups = 0;

  int64_t resident_threads() const { return compute_units * max_threads_per_compute_unit; }
  // The work-groups that can be resident at once on the whole device.
  int64_t resident_groups(int64_t group_size, int64_t registers_per_thread) const;
};

struct Geometry {
  int64_t group_size = 0;
  int64_t groups = 0;    // That the work needs. Kernels check their bounds in the last.
  int64_t launched = 0;  // Fewer only past the hardware's limit on a grid, and then kernels stride.

  int64_t global_range() const { return groups * group_size; }
};

// One thread for each work item. With a `group_size` of 0 it is chosen so that small work still
// reaches every compute unit.
Geometry launch_geometry(int64_t work_items, int64_t group_size, const Limits& limits);

}  // namespace plait::cuda
