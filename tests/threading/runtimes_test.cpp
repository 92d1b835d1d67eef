// Cases tagged [uninstrumented] enter OpenMP or oneTBB, or start threads after a fork, which
// ThreadSanitizer cannot follow.
#include "threading/runtimes.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <latch>
#include <mutex>
#include <thread>

#include "base/plugin.hpp"
#include "support/scale.hpp"
#include "threading/cores.hpp"
#include "threading/cpu_quota.hpp"

namespace plait::threading {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace std::chrono_literals;

// The counts are plain integers, so that a sanitizer also checks the ordering that a call promises.
bool runs_each_task_once(Runtime& runtime, int tasks) {
  std::vector<int> runs(tasks, 0);
  runtime.parallel_for(tasks, [&](int i) { ++runs[i]; });
  return std::ranges::count(runs, 1) == tasks;
}

// Whether two tasks ever run side by side: each waits for the other to start.
bool runs_side_by_side(Runtime& runtime) {
  std::atomic<int> started = 0, met = 0;
  runtime.parallel_for(2, [&](int) {
    ++started;
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    while (started < 2 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    met += started == 2;
  });
  return met == 2;
}

void check_contract(Runtime& runtime) {
  for (int tasks : {0, 1, 2, 3, 16, 17, 1000}) CHECK(runs_each_task_once(runtime, tasks));

  std::atomic<int> failures = 0;
  runtime.parallel_for(5, [&](int) { failures += !runs_each_task_once(runtime, 7); });
  {
    std::vector<std::jthread> callers;
    callers.reserve(4);
    for (int caller = 0; caller < 4; ++caller) {
      callers.emplace_back([&] {
        for (int call = 0; call < testing::case_count(40); ++call) {
          failures += !runs_each_task_once(runtime, 1 + call % 9);
        }
      });
    }
  }
  CHECK(failures == 0);
}

bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(100);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// A host's pool of the plainest kind: one queue, and callers that only wait.
class QueuePool {
 public:
  explicit QueuePool(int threads) {
    for (int i = 0; i < threads; ++i) {
      workers_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
    }
  }

  void push(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    pushed_.notify_one();
  }

  HostPool callbacks(bool blocking) {
    HostPool pool{.context = this};
    pool.thread_count = [](void* self) -> int { return of(self).workers_.size(); };
    if (blocking) {
      pool.in_parallel = [](void* self) -> int { return owner_ == self; };
      pool.parallel_for = [](void* self, int tasks, void (*task)(void*, int), void* argument) {
        const auto done = std::make_shared<std::latch>(tasks);
        for (int i = 0; i < tasks; ++i)
          of(self).push([=] { task(argument, i), done->count_down(); });
        // wait() synchronises inside libstdc++, where ThreadSanitizer cannot see it.
        while (!done->try_wait()) std::this_thread::yield();
        return 0;
      };
    } else {
      pool.submit = [](void* self, void (*job)(void*), void* argument) {
        of(self).push([=] { job(argument); });
        return 0;
      };
    }
    return pool;
  }

 private:
  static QueuePool& of(void* context) { return *static_cast<QueuePool*>(context); }

  void serve(const std::stop_token& stop) {
    owner_ = this;
    std::unique_lock lock(mutex_);
    while (pushed_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
      const auto job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
      lock.lock();
    }
  }

  static inline thread_local const QueuePool* owner_ = nullptr;
  std::mutex mutex_;
  std::condition_variable_any pushed_;
  std::deque<std::function<void()>> jobs_;
  std::vector<std::jthread> workers_;
};

TEST_CASE("the ready pool runs each task once, for nested and concurrent callers too") {
  const int threads = GENERATE(1, 2, 16);
  const auto runtime = make_runtime(Kind::threadpool, threads);
  CHECK(runtime->thread_count() == threads);
  check_contract(*runtime);
}

TEST_CASE("OpenMP and oneTBB run each task once, for nested and concurrent callers too",
          "[uninstrumented]") {
  const Kind kind = GENERATE(Kind::omp, Kind::tbb);
  const int threads = GENERATE(0, 1, 2, 5);
  const auto runtime = make_runtime(kind, threads);
  if (threads > 0) CHECK(runtime->thread_count() == threads);
  check_contract(*runtime);
  if (threads == 2 && default_thread_count() > 1) CHECK(runs_side_by_side(*runtime));
}

TEST_CASE("a host's pool runs each task once, for nested and concurrent callers too") {
  QueuePool pool(GENERATE(1, 2, 16));
  check_contract(*make_runtime(pool.callbacks(GENERATE(false, true))));
}

TEST_CASE("a call on every worker of the host's pool at once does not deadlock") {
  constexpr int kWorkers = 3;
  std::latch all_inside(kWorkers), all_done(kWorkers);
  std::atomic<int> failures = 0;
  QueuePool pool(kWorkers);
  const auto runtime = make_runtime(pool.callbacks(GENERATE(false, true)));
  for (int i = 0; i < kWorkers; ++i) {
    pool.push([&] {
      all_inside.arrive_and_wait();
      // Enough calls for their jobs, which cannot start, to use up the runtime's records.
      for (int call = 0; call < 200; ++call) failures += !runs_each_task_once(*runtime, 4);
      all_done.count_down();
    });
  }
  all_done.wait();
  CHECK(failures == 0);
}

TEST_CASE("a failure of the host's pool reaches the caller, and the runtime stays usable") {
  int status = 7;
  HostPool pool{.context = &status, .thread_count = [](void*) { return 4; }};
  if (GENERATE(false, true)) {
    pool.submit = [](void* result, void (*job)(void*), void* argument) {
      if (*static_cast<int*>(result) == 0) job(argument);
      return *static_cast<int*>(result);
    };
  } else {
    pool.parallel_for = [](void* result, int tasks, void (*task)(void*, int), void* argument) {
      while (tasks-- > 0) task(argument, tasks);
      return *static_cast<int*>(result);
    };
  }
  const auto runtime = make_runtime(pool);
  CHECK_THROWS_WITH(runs_each_task_once(*runtime, 4), ContainsSubstring("status 7"));
  status = 0;
  CHECK(runs_each_task_once(*runtime, 4));
}

TEST_CASE("a runtime that cannot be made is refused with the cause") {
  CHECK_THROWS_WITH(make_runtime(Kind::threadpool, -1), ContainsSubstring("got -1"));
  CHECK_THROWS_WITH(make_runtime(Kind::omp, 1 << 20), ContainsSubstring("4096"));
  CHECK_THROWS_WITH(make_runtime(HostPool{}), ContainsSubstring("thread_count"));
  CHECK_THROWS_WITH(make_runtime(HostPool{.thread_count = [](void*) { return 1; }}),
                    ContainsSubstring("submit"));
  CHECK_THROWS_WITH(load_plugin("absent", "the feature"), ContainsSubstring("libplait_absent.so"));
  CHECK(parse_kind("tbb") == Kind::tbb);
  CHECK_FALSE(parse_kind("fibers"));
}

TEST_CASE("an idle ready pool sleeps, is not pinned, and wakes for the next call") {
  const auto runtime = make_runtime(Kind::threadpool, 4);
  std::atomic<int> pinned = 0;
  const int cpus = default_thread_count();
  runtime->parallel_for(64, [&](int) { pinned += default_thread_count() != cpus; });
  CHECK(pinned == 0);

  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<clockid_t> worker_clock = 0;
  runtime->parallel_for(2, [&](int) {
    clockid_t clock = 0;
    pthread_getcpuclockid(pthread_self(), &clock);
    if (std::this_thread::get_id() != caller) worker_clock = clock;
    while (worker_clock == 0) std::this_thread::yield();
  });
  const auto worker_seconds = [&] {
    timespec time{};
    clock_gettime(worker_clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
  };
  const double before = worker_seconds();
  std::this_thread::sleep_for(200ms);
  CHECK(worker_seconds() - before < 0.02);
  CHECK(runs_side_by_side(*runtime));
}

TEST_CASE("a child forked after a parallel region still computes in parallel", "[uninstrumented]") {
  auto runtime = make_runtime(GENERATE(Kind::omp, Kind::tbb, Kind::threadpool), 2);
  REQUIRE(runs_each_task_once(*runtime, 8));
  CHECK(holds_in_child([&] {
    const bool right = runs_each_task_once(*runtime, 8) &&
                       (default_thread_count() == 1 || runs_side_by_side(*runtime));
    runtime.reset();
    return right;
  }));
  CHECK(runs_each_task_once(*runtime, 8));
}

TEST_CASE("OpenMP shares the host's library and follows its thread count", "[uninstrumented]") {
  void* library = dlopen("libgomp.so.1", RTLD_NOW | RTLD_LOCAL);
  REQUIRE(library);
  const auto set_threads = reinterpret_cast<void (*)(int)>(dlsym(library, "omp_set_num_threads"));
  const auto team_size = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_threads"));
  const auto runtime = make_runtime(Kind::omp);
  const int before = runtime->thread_count();
  const int wanted = static_cast<int>(std::thread::hardware_concurrency()) + 1;
  set_threads(wanted);
  CHECK(runtime->thread_count() == wanted);
  std::atomic<int> seen = 0;
  runtime->parallel_for(2, [&](int) { seen = team_size(); });
  CHECK(seen == wanted);
  set_threads(before);
}

TEST_CASE("the default thread count follows a narrow affinity") {
  int count = 0;
  std::jthread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    count = default_thread_count();
  }).join();
  CHECK(count == 1);
}

TEST_CASE("a thread can leave its core, and keeps the cores that it may use") {
  std::thread([] {
    cpu_set_t before, after;
    sched_getaffinity(0, sizeof before, &before);
    CHECK(leave_core(current_core()) == (CPU_COUNT(&before) > 1));
    sched_getaffinity(0, sizeof after, &after);
    CHECK(CPU_EQUAL(&before, &after));
  }).join();
}

TEST_CASE("the CPU quota is the tightest on the way up the control groups") {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("plait-quota-" + std::to_string(getpid()));
  const auto write = [&](const char* name, const char* contents) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << contents;
  };
  CHECK_FALSE(cpu_quota(root));

  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  CHECK_FALSE(cpu_quota(root));
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  CHECK(cpu_quota(root) == 3);

  write("proc/self/cgroup", "5:cpuset:/pod\n4:cpu,cpuacct:/hidden/from/the/container\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK_FALSE(cpu_quota(root));
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  CHECK(cpu_quota(root) == 1);
  fs::remove_all(root);
}

}  // namespace
}  // namespace plait::threading
