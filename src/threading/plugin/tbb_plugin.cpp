#include "threading/plugin/tbb_plugin.hpp"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <new>

namespace plait::threading {
namespace {

int allowed(int threads) noexcept {
  return std::min<size_t>(
      threads, tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
}

void* create_arena(int threads) noexcept {
  return new (std::nothrow) tbb::task_arena(allowed(threads));
}

void destroy_arena(void* arena) noexcept { delete static_cast<tbb::task_arena*>(arena); }

int current_concurrency() noexcept { return allowed(tbb::this_task_arena::max_concurrency()); }

bool parallel_for(void* arena, int tasks, void (*task)(void*, int), void* argument) noexcept {
  // Isolated twice over: cancelling the host's group must not skip our tasks, and while this thread
  // waits it must not start a task of the host's that executes again with the same scratchpad.
  const auto run = [&] {
    tbb::this_task_arena::isolate([&] {
      tbb::task_group_context context(tbb::task_group_context::isolated);
      tbb::parallel_for(
          0, tasks, [&](int i) { task(argument, i); }, tbb::static_partitioner(), context);
    });
  };
  try {
    arena ? static_cast<tbb::task_arena*>(arena)->execute(run) : run();
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const TbbPlugin plait_tbb_plugin = {
    create_arena, destroy_arena, current_concurrency, parallel_for};

}  // namespace plait::threading
