#include "threading/cpu_quota.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>

#include "base/dims.hpp"
#include "threading/runtimes.hpp"

namespace plait::threading {
namespace {

// The quota of one group, under version 2 or version 1; INT_MAX if it has none.
int quota_in(const std::string& folder) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::min<int64_t>(ceil_div(quota, period), INT_MAX) : INT_MAX;
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) {
  int tightest = INT_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id, controllers, group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    const bool unified = controllers.empty();
    if (!unified && !("," + controllers + ",").contains(",cpu,")) continue;
    const std::string mount = root + (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container may see its own group at the mount point, under a path that it cannot reach.
    for (group += '/'; group.contains('/');) {
      group.resize(group.rfind('/'));
      tightest = std::min(tightest, quota_in(mount + group));
    }
  }
  return tightest == INT_MAX ? std::nullopt : std::optional(tightest);
}

int default_thread_count() {
  static const int quota = cpu_quota().value_or(INT_MAX);
  std::array<cpu_set_t, 8> mask{};  // One set stops at 1,024 CPUs.
  sched_getaffinity(0, sizeof mask, mask.data());
  return std::clamp(CPU_COUNT_S(sizeof mask, mask.data()), 1, quota);
}

}  // namespace plait::threading
