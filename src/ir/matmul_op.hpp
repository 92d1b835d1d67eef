// Matrix multiplication in the core IR.
#pragma once

#include <cstdint>

namespace plait::ir {

// (a[..., M, K], b[..., K, N]) -> [..., M, N]. Both have the result's rank and batch dimensions:
// transposes and broadcasts are views. Sums are taken in f32.
//
// Only the CPU back end's own rewrites set the fields, so nothing else needs to know them.
struct MatMul {
  // If not 0, b is packed: [..., N / 64, (K / packed_group) * 64 * packed_group], rounded up.
  int packed_group = 0;
  // a has 8 bits and b is s8, and they are multiplied as integers. An s8 a counts as a + 128.
  bool in_integers = false;
  // If not 0, there are two more arguments, [..., K / depth_group, N / column_group], and b stands
  // for (b - zero_points) * scales: (a, b, scales, zero_points).
  int64_t depth_group = 0, column_group = 0;

  bool operator==(const MatMul&) const = default;
};

}  // namespace plait::ir
