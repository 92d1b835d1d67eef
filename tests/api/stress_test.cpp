// PLAIT_TEST_SCALE=50 makes these a million executions.
#include <atomic>
#include <random>
#include <thread>

#include "api/fixtures.hpp"

namespace plait::fixtures {
namespace {

void stress(const std::vector<const char*>& kinds) {
  constexpr int kThreads = 8, kShapes = 24;
  const Plan model = compile(attention("queries", "keys"), Options().nthr(3));
  const auto bind = [&](int shape) { return model.bind({shape % 8 ? 1 : 24, 24 + 3 * shape}); };
  std::vector<Runtime> runtimes;
  runtimes.reserve(kinds.size());
  for (const char* kind : kinds) runtimes.emplace_back(kind, 2);
  std::vector<Bits> expected(kShapes);
  clear_cache();
  for (int shape = 0; shape < kShapes; ++shape) expected[shape] = run(bind(shape), Runtime("seq"));
  const plait_cache_stats full = cache_stats();
  set_cache_capacity(PLAIT_PROGRAM_CACHE, full.bytes * 3 / 4);

  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads(kThreads);
  for (int seed = 0; std::jthread& thread : threads) {
    thread = std::jthread([&, random = std::mt19937(seed++)]() mutable {
      std::vector<Call> calls;
      calls.reserve(kShapes);
      for (int shape = 0; shape < kShapes; ++shape) calls.emplace_back(bind(shape));
      for (int i = testing::case_count(20'000 / kThreads); i > 0; --i) {
        const int shape = random() % kShapes;
        wrong +=
            calls[shape].run(bind(shape), runtimes[random() % runtimes.size()]) != expected[shape];
      }
    });
  }
  threads.clear();
  CHECK(wrong == 0);
  CHECK(cache_stats().evictions > kShapes);
  set_cache_capacity(PLAIT_PROGRAM_CACHE, full.capacity_bytes);
}

TEST_CASE("Eight threads get the right bits from a thread pool while plans are evicted") {
  stress({"threadpool", "seq"});
}

TEST_CASE("Eight threads get the right bits from mixed runtimes while plans are evicted",
          "[uninstrumented]") {
  stress({"omp", "tbb", "threadpool", "seq"});
}

}  // namespace
}  // namespace plait::fixtures
