// Lets a thread wait for an atomic to change: a short spin, then sleep.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace plait::threading {

// The atomics that a condition reads must be sequentially consistent.
class Signal {
 public:
  template <class Condition>
  void wait_until(const Condition& condition) {
    // A thread that wakes too late for one change spins afresh, and so is in time for the next.
    while (!spin_until(condition)) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (!condition()) changed_.wait(lock);
      --sleepers_;
    }
  }

  // Called after each change. It costs one load while nobody sleeps.
  void notify() {
    if (sleepers_.load() == 0) return;
    // A sleeper that has tested its condition is inside wait() once the lock can be taken.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  // The spin bridges the gap between two calls. Most of it yields, in case cores are scarce.
  static constexpr std::chrono::microseconds kBusyTime{30}, kSpinTime{500};

  template <class Condition>
  static bool spin_until(const Condition& condition) {
    if (condition()) return true;
    const auto start = std::chrono::steady_clock::now();
    while (true) {
      for (int i = 0; i < 32; ++i) {
        if (condition()) return true;
        relax();
      }
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > kSpinTime) return false;
      if (waited > kBusyTime) std::this_thread::yield();
    }
  }

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace plait::threading
