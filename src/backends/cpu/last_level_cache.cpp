#include "backends/cpu/last_level_cache.hpp"

#include <algorithm>
#include <fstream>

namespace plait::cpu {
namespace {

// A larger cache is shared by many cores.
constexpr int64_t kLargestCache = 32 << 20;

// sysconf() would count all of an AMD socket's.
int64_t usable_cache_bytes() {
  static const int64_t bytes = [] {
    int64_t kibibytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
    return kibibytes > 0 ? std::min(kibibytes << 10, kLargestCache) : kLargestCache;
  }();
  return bytes;
}

}  // namespace

bool fits_last_level_cache(int64_t bytes) { return bytes <= usable_cache_bytes(); }

bool hardware_follows_streams() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

bool is_worth_streaming(int64_t output_bytes, int64_t all_bytes, bool is_heavy) {
  constexpr int64_t kAlwaysCached = 1 << 20;  // Small plans need not read the size from a file.
  if (output_bytes < kAlwaysCached) return false;
  const int64_t cache = is_heavy ? kLargestCache : usable_cache_bytes();
  return output_bytes >= cache / 16 * 15 && all_bytes >= cache / 2 * 3;
}

bool outruns_prefetching(int64_t all_bytes, Isa isa) {
  return isa < Isa::avx512 && fits_last_level_cache(all_bytes);
}

}  // namespace plait::cpu
