// When a kernel writes past the caches.
#pragma once

#include <cstdint>

namespace plait::cpu {

// Whether an output could not stay cached beside the other operands, which `all_bytes` includes.
// Slow arithmetic hides plain stores but not streamed ones, so a small cache does not count then.
bool is_worth_streaming(int64_t output_bytes, int64_t all_bytes, bool is_slow = false);

}  // namespace plait::cpu
