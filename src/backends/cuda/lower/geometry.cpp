#include "backends/cuda/lower/geometry.hpp"

#include <algorithm>

#include "base/dims.hpp"
#include "base/error.hpp"

namespace plait::cuda {

int64_t Limits::resident_groups(int64_t group_size, int64_t registers_per_thread) const {
  const int64_t threads =
      std::min(max_threads_per_compute_unit, registers_per_compute_unit / registers_per_thread);
  return compute_units * std::max<int64_t>(threads / group_size, 1);
}

Geometry launch_geometry(int64_t work_items, int64_t group_size, const Limits& limits) {
  if (group_size == 0) {
    group_size = std::min<int64_t>(256, limits.max_work_group_size);
    while (group_size > 64 && work_items < group_size * limits.compute_units) group_size /= 2;
  }
  if (group_size > limits.max_work_group_size) {
    fail(ErrorKind::unsupported, "a kernel needs work-groups of ", group_size,
         " threads, but the device allows ", limits.max_work_group_size);
  }
  const int64_t groups = ceil_div(work_items, group_size);
  return {group_size, groups, std::min(groups, limits.max_groups)};
}

}  // namespace plait::cuda
