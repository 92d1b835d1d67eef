// The choices that depend on this machine's last-level cache: its size, and what fetches from it.
#pragma once

#include <cstdint>

#include "base/isa.hpp"

namespace plait::cpu {

bool fits_last_level_cache(int64_t bytes);

// Whether its own prefetchers follow streams so well that help mostly gets in their way.
bool hardware_follows_streams();

// Whether an output could not stay cached beside the other operands, which `all_bytes` includes.
// Slow arithmetic hides plain stores but not streamed ones, so a small cache does not count then.
bool is_worth_streaming(int64_t output_bytes, int64_t all_bytes, bool is_heavy = false);

// Whether light work on this many bytes is faster without prefetches. From the cache, narrow
// vectors take about as long to ask for a line as to work on it.
bool outruns_prefetching(int64_t all_bytes, Isa isa);

}  // namespace plait::cpu
