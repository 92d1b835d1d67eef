// A value that is made on first use, by one of any number of threads.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

namespace plait::api {

template <class Value>
class Lazy {
 public:
  template <class Make>
  const Value& get(const Make& make) const {
    if (!ready_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex_);
      if (!value_) value_.emplace(make());
      ready_.store(true, std::memory_order_release);
    }
    return *value_;
  }
  // Neither is for use while another thread may call get().
  const Value* peek() const { return value_ ? &*value_ : nullptr; }
  void reset() {
    ready_.store(false, std::memory_order_relaxed);
    value_.reset();
  }

 private:
  mutable std::atomic<bool> ready_ = false;
  mutable std::mutex mutex_;
  mutable std::optional<Value> value_;
};

}  // namespace plait::api
