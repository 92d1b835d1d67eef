#include "backends/cpu/rewrites/narrow_reductions.hpp"

#include "backends/cpu/rewrites/facts.hpp"
#include "ir/partial_reductions.hpp"
#include "ir/rewrite.hpp"

namespace plait::cpu {
namespace {

using ir::Expr;

constexpr int64_t kVector = 8, kMostPixels = 32;

// The axis that comes next in memory: that of a row-major tensor, or of a channels-last image.
int axis_around(const Dims& shape, int inner) {
  for (int axis = static_cast<int>(shape.size()); axis-- > 0;) {
    if (axis != inner && shape[axis] > 1) return axis;
  }
  return -1;
}

ir::Rewritten widened(Expr reduction, AxisSet axes, Facts& facts) {
  constexpr int64_t kLeastReduced = 512, kWorthAStep = 1 << 13;
  const Dims shape = reduction.arg(0).shape();
  const int64_t total = element_count(shape);
  if (total < kWorthAStep || total < kLeastReduced * element_count(reduction.shape()) ||
      shape.size() >= kMaxRank) {
    return std::nullopt;
  }
  const int inner = facts.inner_axis(reduction.arg(0)), axis = axis_around(shape, inner);
  if (axis < 0 || contains(axes, inner) || !contains(axes, axis) || shape[inner] < 2 ||
      shape[inner] >= kVector || shape[axis] < 2 * kVector) {
    return std::nullopt;
  }
  int64_t pixels = kMostPixels;
  while (pixels >= kVector && shape[axis] % pixels != 0) --pixels;
  return reduce_in_parts(reduction, axis, pixels >= kVector ? pixels : 2 * kVector,
                         ir::Parts::interleaved);
}

}  // namespace

void widen_narrow_reductions(ir::Graph& graph) {
  Facts facts;
  rewrite(graph, [&](Expr x) {
    const auto* op = x.node().as<ir::Reduce>();
    return op ? widened(x, op->axes, facts) : std::nullopt;
  });
}

}  // namespace plait::cpu
