#include "api/boundary.hpp"
#include "backends/cpu/executor/scratchpads.hpp"
#include "cache/cache.hpp"

using namespace plait;
using namespace plait::api;

static cache::Cache& cache_of(plait_cache which) {
  require(which == PLAIT_PROGRAM_CACHE || which == PLAIT_KERNEL_CACHE, which,
          " is not a plait_cache");
  return which == PLAIT_PROGRAM_CACHE ? cache::programs() : cache::kernels();
}

plait_status plait_cache_get_stats(plait_cache cache, plait_cache_stats* stats) {
  return produce(stats, [&] {
    const auto [hits, misses, evictions, entries, bytes, capacity] = cache_of(cache).stats();
    return plait_cache_stats{hits, misses, evictions, entries, bytes, capacity};
  });
}

plait_status plait_cache_set_capacity(plait_cache cache, int64_t bytes) {
  return guarded([&] { cache_of(cache).set_capacity(bytes); });
}

plait_status plait_cache_clear(plait_cache cache) {
  return guarded([&] {
    cache_of(cache).clear();
    cpu::release_idle_scratchpads();
  });
}
