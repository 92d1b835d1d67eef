// The CPU time that a container allows.
#pragma once

#include <optional>
#include <string>

namespace plait::threading {

// The tightest quota on the process's control group and its ancestors, in CPUs, rounded up.
// `root` is put before /proc and /sys.
std::optional<int> cpu_quota(const std::string& root = "");

}  // namespace plait::threading
