// Memory that will be needed soon. The products fetch it into the second cache a little at a time
// from their inner loops, so that waiting for memory overlaps with arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace plait::cpu::attention {

class Lookahead {
 public:
  // Only every `period`-th step fetches.
  explicit Lookahead(int period = 1) : period_(period) {}

  // What is added last is fetched first. It is only a hint: what does not fit is dropped.
  void add(const std::byte* start, int64_t rows, int64_t row_bytes, int64_t stride_bytes) {
    if (count_ == kCapacity || rows <= 0 || row_bytes <= 0) return;
    if (stride_bytes == row_bytes) row_bytes *= std::exchange(rows, 1);
    if (next_ < end_) regions_[count_++] = {next_, 1, static_cast<int64_t>(end_ - next_), 0};
    next_ = end_, countdown = 0;
    regions_[count_ < kCapacity ? count_++ : count_ - 1] = {
        reinterpret_cast<uintptr_t>(start), stride_bytes == 0 ? 1 : rows, row_bytes, stride_bytes};
  }
  void clear() { count_ = 0, next_ = end_; }

  // The caller keeps the countdown in a register through its loop, and then hands it back.
  int countdown = 0;

  template <int kLines>
  [[gnu::always_inline]] void step(int& steps_left) {
    if (--steps_left > 0) return;
    steps_left = period_;
    if (next_ >= end_) [[unlikely]] {
      if (count_ == 0) {
        steps_left = INT32_MAX;
        return;
      }
      Region& region = regions_[count_ - 1];
      next_ = region.row & ~uintptr_t{63};
      end_ = region.row + region.row_bytes;
      region.row += region.stride_bytes;
      count_ -= --region.rows == 0 ? 1 : 0;
    }
    for (int i = 0; i < kLines; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside any object.
      __builtin_prefetch(reinterpret_cast<const void*>(next_ + i * uintptr_t{64}), 0, 2);
    }
    next_ += kLines * uintptr_t{64};
  }

 private:
  static constexpr int kCapacity = 64;
  struct Region {
    uintptr_t row;
    int64_t rows, row_bytes, stride_bytes;
  };

  uintptr_t next_ = 0, end_ = 0;
  int count_ = 0, period_;
  Region regions_[kCapacity];
};

}  // namespace plait::cpu::attention
