// When a kernel writes past the caches.
#pragma once

#include <cstdint>

namespace plait::cpu {

// Whether an output could not stay cached beside the other operands, which `all_bytes` includes.
bool is_worth_streaming(int64_t output_bytes, int64_t all_bytes);

}  // namespace plait::cpu
