// A resize along one axis, as a banded matrix. The CPU and CUDA kernels read nothing else about the
// filter or the direction.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/window_ops.hpp"

namespace plait::ir {

// result[i] is the sum, over k below count[i], of weights[i * width + k] * source[first[i] + k].
// Neither the start nor the end of a band moves back as i grows. A band may be empty.
struct Taps {
  std::vector<int32_t> first, count;
  std::vector<float> weights;
  int64_t width = 1;

  int64_t size() const { return static_cast<int64_t>(first.size()); }
  int64_t end(int64_t i) const { return first[i] + count[i]; }
  const float* weights_of(int64_t i) const { return &weights[i * width]; }
  double mean_count() const;
  int64_t bytes() const { return size() * (width + 2) * 4; }
};

Taps identity_taps(int64_t size);

// The taps that take `from` elements to `to` along spatial axis `axis`, counted from 0.
Taps resize_taps(const Resize& op, int axis, int64_t from, int64_t to);

}  // namespace plait::ir
