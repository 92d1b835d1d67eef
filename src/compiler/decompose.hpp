// Finds the chains of steps that are better run slice by slice, with their intermediates in cache.
#pragma once

#include "runtime/options.hpp"
#include "runtime/schedule.hpp"

namespace plait::compiler {

// `budget` is Backend::slice_budget_bytes.
void decompose(Schedule& schedule, const Options& options, int64_t budget);

}  // namespace plait::compiler
