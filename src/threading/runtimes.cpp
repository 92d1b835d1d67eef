#include "threading/runtimes.hpp"

#include <pthread.h>

#include <array>
#include <atomic>

#include "base/error.hpp"
#include "threading/implementations.hpp"

namespace plait::threading {
namespace {

constexpr std::array<std::string_view, 4> kNames = {"omp", "tbb", "threadpool", "seq"};
constexpr int kMaxPoolSize = 4096;

std::atomic<int> forks = 0;
[[maybe_unused]] const int kCountForks = pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

int fork_depth() { return forks.load(std::memory_order_relaxed); }

std::string_view name_of(Kind kind) { return kNames[static_cast<int>(kind)]; }

std::optional<Kind> parse_kind(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<Kind>(i);
  }
  return std::nullopt;
}

std::unique_ptr<Runtime> make_runtime(Kind kind, int threads) {
  require(threads >= 0 && threads <= kMaxPoolSize, "a runtime has from 1 to ", kMaxPoolSize,
          " threads, or 0 for the default, but got ", threads);
  if (kind == Kind::omp) return make_openmp(threads);
  if (kind == Kind::tbb) return make_tbb(threads);
  if (kind == Kind::seq) return make_ready_pool(1);
  return make_ready_pool(threads > 0 ? threads : default_thread_count());
}

Runtime& shared_runtime(Kind kind) {
  if (kind == Kind::seq) return sequential();
  // No lock, which a fork could leave held: threads that race each build one, and the first wins.
  static std::array<std::atomic<Runtime*>, kNames.size()> runtimes;
  auto& place = runtimes[static_cast<int>(kind)];
  Runtime* existing = place.load();
  if (existing) return *existing;
  auto fresh = make_runtime(kind);
  return place.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

}  // namespace plait::threading
