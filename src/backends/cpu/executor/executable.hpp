// A whole schedule, ready to run on the CPU.
#pragma once

#include "runtime/backend.hpp"

namespace plait::cpu {

std::unique_ptr<Executable> make_executable(const Schedule& schedule, const Options& options);

}  // namespace plait::cpu
