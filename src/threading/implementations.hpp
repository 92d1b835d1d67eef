// What the runtimes share among themselves.
#pragma once

#include <memory>
#include <utility>

#include "threading/runtime.hpp"

namespace plait::threading {

std::unique_ptr<Runtime> make_openmp(int threads);
std::unique_ptr<Runtime> make_tbb(int threads);
std::unique_ptr<Runtime> make_ready_pool(int threads);

// How many forks lie between the process that loaded Plait and this one.
int fork_depth();

// Marks the calling thread as running tasks of `runtime`, for as long as it lives.
class TaskScope {
 public:
  explicit TaskScope(const Runtime* runtime) : outer_(std::exchange(current_, runtime)) {}
  TaskScope(const TaskScope&) = delete;
  ~TaskScope() { current_ = outer_; }

  static bool inside(const Runtime* runtime) { return current_ == runtime; }

 private:
  static inline thread_local const Runtime* current_ = nullptr;
  const Runtime* outer_;
};

// A loop in the form that C callbacks take.
struct Tasks {
  const Runtime* runtime;
  FunctionRef<void(int)> task;

  static void run_one(void* tasks, int index) {
    const auto& self = *static_cast<const Tasks*>(tasks);
    const TaskScope scope(self.runtime);
    self.task(index);
  }
};

}  // namespace plait::threading
