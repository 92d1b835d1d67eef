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

  // A hint only: what does not fit is dropped.
  void add(const std::byte* start, int64_t rows, int64_t row_bytes, int64_t stride_bytes) {
    if (added_ - taken_ == kCapacity || rows <= 0) return;
    if (stride_bytes == row_bytes) row_bytes *= std::exchange(rows, 1);
    regions_[added_++ % kCapacity] = {reinterpret_cast<uintptr_t>(start),
                                      stride_bytes == 0 ? 1 : rows, row_bytes, stride_bytes};
  }
  void clear() { taken_ = added_, next_ = end_; }

  template <int kLines>
  [[gnu::always_inline]] void step() {
    if (kLines > 1) {
      if (--countdown_ > 0) return;
      countdown_ = period_;
    }
    if (next_ >= end_) [[unlikely]] {
      if (taken_ == added_) return;
      Region& region = regions_[taken_ % kCapacity];
      next_ = region.row & ~uintptr_t{63};
      end_ = region.row + region.row_bytes;
      region.row += region.stride_bytes;
      taken_ += --region.rows == 0 ? 1 : 0;
    }
    for (int i = 0; i < kLines; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside any object.
      __builtin_prefetch(reinterpret_cast<const void*>(next_ + i * uintptr_t{64}), 0, 2);
    }
    next_ += kLines * uintptr_t{64};
  }

 private:
  static constexpr uint32_t kCapacity = 64;
  struct Region {
    uintptr_t row;
    int64_t rows, row_bytes, stride_bytes;
  };

  uintptr_t next_ = 0, end_ = 0;
  uint32_t taken_ = 0, added_ = 0;
  int period_, countdown_ = 0;
  Region regions_[kCapacity];
};

}  // namespace plait::cpu::attention
