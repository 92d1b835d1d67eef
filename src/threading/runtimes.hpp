// Creates the threading runtimes. Any number of threads may call one at once, also from inside its
// tasks, and a forked child may go on using it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "threading/runtime.hpp"

namespace plait::threading {

enum class Kind : uint8_t { omp, tbb, threadpool, seq };

std::string_view name_of(Kind kind);
std::optional<Kind> parse_kind(std::string_view name);

// The smaller of the calling thread's CPU affinity and the process's CPU quota.
int default_thread_count();

// With `threads` of 0, OpenMP follows omp_get_max_threads, oneTBB runs in the caller's arena, and
// the ready pool has default_thread_count() threads, the caller included. Throws an unsupported
// Error if the library is missing.
std::unique_ptr<Runtime> make_runtime(Kind kind, int threads = 0);

// One runtime of each kind, of the default size, created on first use and never destroyed.
Runtime& shared_runtime(Kind kind);

// The host's own pool. It gives `thread_count`, and either `submit` or `parallel_for`. Those two
// return 0 on success.
struct HostPool {
  void* context = nullptr;
  int (*thread_count)(void* context) = nullptr;
  // Queues job(argument), which must run once, at any later time. Plait works on the calling thread
  // and never waits for a job that has not started, so a busy pool cannot deadlock it.
  int (*submit)(void* context, void (*job)(void* argument), void* argument) = nullptr;
  // Calls task(argument, i) for each i below `tasks`. No call outlasts it, even if it fails.
  int (*parallel_for)(void* context, int tasks, void (*task)(void* argument, int index),
                      void* argument) = nullptr;
  // Optional: whether the calling thread is one of the pool's. There, Plait runs its tasks itself
  // and does not call `parallel_for`.
  int (*in_parallel)(void* context) = nullptr;
};
std::unique_ptr<Runtime> make_runtime(const HostPool& pool);

}  // namespace plait::threading
