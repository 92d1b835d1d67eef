// Matrix multiplication in the core IR.
#pragma once

namespace plait::ir {

// (a[..., M, K], b[..., K, N]) -> [..., M, N]. Both have the result's rank and batch dimensions:
// transposes and broadcasts are views. Sums are taken in f32.
struct MatMul {
  bool operator==(const MatMul&) const = default;
};

}  // namespace plait::ir
