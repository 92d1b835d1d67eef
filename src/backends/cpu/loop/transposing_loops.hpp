// A norm or a softmax goes over its input several times, which is slow across the grain of memory.
// Where its result has another layout, a copy of its own changes that, once.
#pragma once

#include "runtime/schedule.hpp"

namespace plait::cpu {

void separate_transpositions(Schedule& schedule);

}  // namespace plait::cpu
