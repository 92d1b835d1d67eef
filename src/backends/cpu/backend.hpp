// The CPU back end.
#pragma once

#include "runtime/backend.hpp"

namespace plait::cpu {

const Backend& backend();

}  // namespace plait::cpu
