// The pool for hosts that have none. A caller offers its tasks to whichever workers are idle, works
// itself, and takes back what has not started. So it waits only for tasks that are running, and
// concurrent and nested callers share the workers.
#include <system_error>
#include <vector>

#include "base/blob.hpp"
#include "base/error.hpp"
#include "threading/cores.hpp"
#include "threading/implementations.hpp"
#include "threading/runtimes.hpp"
#include "threading/signal.hpp"

namespace plait::threading {
namespace {

// One call. It lives on the caller's stack.
struct alignas(kCacheLine) Job {
  FunctionRef<void(int)> task;
  int tasks;
  int core;  // The caller's, if the workers have others to go to; or else negative.
  std::atomic<int> next = 1;  // Task 0 is the caller's.

  bool has_unclaimed() const { return next.load(std::memory_order_relaxed) < tasks; }
  int claim() { return has_unclaimed() ? next.fetch_add(1, std::memory_order_relaxed) : tasks; }
  void run_from(int first) {
    for (int i = first; i < tasks; i = claim()) task(i);
  }
};

class alignas(2 * kCacheLine) Worker {
 public:
  Worker() : thread_([this] { serve(); }) {}
  ~Worker() {
    publish(kStopping);
    thread_.join();
  }

  // Hands over the job's next task, if this worker is idle.
  void offer(Job& job) {
    if (!change(kIdle, kReserved)) return;
    job_ = &job;
    callers_core_.store(job.core, std::memory_order_relaxed);
    first_task_ = job.claim();
    publish(offered(job));
  }

  // Runs on the calling thread what this worker was offered and has not started.
  void take_back(Job& job) {
    if (state_.load() != offered(job) || !change(offered(job), kReserved)) return;
    const int first = first_task_;
    publish(kIdle);
    job.run_from(first);
  }

  void wait_for(const Job& job) {
    finished_.wait_until([&] { return state_.load() != running(offered(job)); });
  }

 private:
  // Any other state is a job's address, with the low bit set once the worker has started on it.
  enum : uintptr_t { kIdle, kReserved, kStopping };
  static uintptr_t offered(const Job& job) { return reinterpret_cast<uintptr_t>(&job); }
  static uintptr_t running(uintptr_t offer) { return offer | 1; }

  bool change(uintptr_t from, uintptr_t to) { return state_.compare_exchange_strong(from, to); }
  void publish(uintptr_t state) {
    state_.store(state);
    if (state != kIdle) called_.notify();
  }

  // In a virtual machine, Linux often wakes a thread on its waker's core although another is idle,
  // and can leave both there for a tenth of a second.
  void avoid_callers_core() {
    constexpr std::chrono::milliseconds kLeastStay{2};
    const int core = callers_core_.load(std::memory_order_relaxed);
    if (core < 0 || core != current_core()) return;
    const auto now = std::chrono::steady_clock::now();
    if (now - last_move_ < kLeastStay) return;
    last_move_ = now;
    leave_core(core);
  }

  void serve() {
    while (true) {
      uintptr_t state = kIdle;
      called_.wait_until([&] {
        avoid_callers_core();
        return (state = state_.load()) > kReserved;
      });
      if (state == kStopping) return;
      if (!change(state, running(state))) continue;
      job_->run_from(first_task_);
      publish(kIdle);
      finished_.notify();
    }
  }

  std::atomic<uintptr_t> state_ = kIdle;
  Job* job_ = nullptr;
  int first_task_ = 0;
  std::atomic<int> callers_core_ = -1;
  alignas(kCacheLine) Signal called_;
  Signal finished_;
  std::chrono::steady_clock::time_point last_move_;
  std::thread thread_;
};

// The workers of one process.
struct Crew {
  explicit Crew(int size) try : workers(size) {
  } catch (const std::system_error& error) {
    fail(ErrorKind::runtime, "cannot start ", size, " worker threads: ", error.what());
  }

  std::vector<Worker> workers;
  int depth = fork_depth();
  // The crew of the parent process. Its threads do not exist here, so it cannot be destroyed.
  const Crew* inherited = nullptr;
};

class ReadyPool final : public Runtime {
 public:
  explicit ReadyPool(int threads)
      : threads_(threads),
        has_cores_(threads <= default_thread_count()),
        crew_(new Crew(threads - 1)) {}
  ~ReadyPool() override {
    if (const Crew* crew = crew_.load(); crew->depth == fork_depth()) delete crew;
  }

  int thread_count() const override { return threads_; }

  void parallel_for(int tasks, FunctionRef<void(int)> task) override {
    Job job{task, tasks, has_cores_ ? current_core() : -1};
    std::vector<Worker>& workers = crew().workers;
    // With all workers idle, task i goes to worker i - 1 on every call, and finds its cache warm.
    size_t asked = 0;
    while (asked < workers.size() && job.has_unclaimed()) workers[asked++].offer(job);
    job.run_from(0);
    for (size_t i = 0; i < asked; ++i) workers[i].take_back(job);
    for (size_t i = 0; i < asked; ++i) workers[i].wait_for(job);
  }

 private:
  Crew& crew() {
    Crew* crew = crew_.load();
    if (crew->depth == fork_depth()) return *crew;
    auto fresh = std::make_unique<Crew>(threads_ - 1);
    fresh->inherited = crew;
    return crew_.compare_exchange_strong(crew, fresh.get()) ? *fresh.release() : *crew;
  }

  int threads_;
  bool has_cores_;  // One for each thread.
  std::atomic<Crew*> crew_;
};

}  // namespace

std::unique_ptr<Runtime> make_ready_pool(int threads) {
  return std::make_unique<ReadyPool>(threads);
}

}  // namespace plait::threading
