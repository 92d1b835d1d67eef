// The reducing tile ops on f32.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_ops.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_reductions.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

template <Fn kFn, Reduction::Terms kTerms>
struct Combiner {
  static HWY_INLINE VF Identity() {
    return Splat(kFn == Fn::add ? 0 : kFn == Fn::mul ? 1 : kFn == Fn::max ? -INFINITY : INFINITY);
  }
  static HWY_INLINE VF Join(VF a, VF b) { return Evaluate<kFn>(a, b, b); }

  // Lanes from `i` of the rows at `a` and `b`.
  static HWY_INLINE VF Take(VF total, const float* a, const float* b, int64_t i) {
    VF x = hn::LoadU(DF(), a + i);
    if constexpr (kTerms == Reduction::values) return Join(x, total);
    if constexpr (kTerms == Reduction::products)
      return hn::MulAdd(x, hn::LoadU(DF(), b + i), total);
    x = hn::Sub(x, Splat(*b));
    return hn::MulAdd(x, x, total);
  }
  static HWY_INLINE VF Take(VF total, const float* a, const float* b, int64_t i, int64_t count) {
    VF x = hn::LoadNOr(Identity(), DF(), a + i, count);
    if constexpr (kTerms == Reduction::values) return Join(x, total);
    if constexpr (kTerms == Reduction::products)
      return hn::MulAdd(x, hn::LoadN(DF(), b + i, count), total);
    x = hn::IfThenElseZero(hn::FirstN(DF(), count), hn::Sub(x, Splat(*b)));
    return hn::MulAdd(x, x, total);
  }

  // The first four lanes of the result join all blocks of four.
  static HWY_INLINE VF AcrossBlocks(VF v) {
    if constexpr (kLanes > 8) v = Join(v, hn::ConcatUpperUpper(DF(), v, v));
    if constexpr (kLanes > 4) v = Join(v, hn::SwapAdjacentBlocks(v));
    return v;
  }
  // Lane 0 of the result joins all lanes.
  static HWY_INLINE VF Across(VF v) {
    v = AcrossBlocks(v);
    v = Join(v, hn::Shuffle1032(v));
    return Join(v, hn::Shuffle2301(v));
  }
  // Lane u of the result joins all lanes of v[u].
  static HWY_INLINE VF AcrossFour(const VF (&v)[4]) {
    const DF d;
    const hn::Repartition<double, DF> pairs;
    const auto low = hn::BitCast(
        pairs, Join(hn::InterleaveLower(d, v[0], v[1]), hn::InterleaveUpper(d, v[0], v[1])));
    const auto high = hn::BitCast(
        pairs, Join(hn::InterleaveLower(d, v[2], v[3]), hn::InterleaveUpper(d, v[2], v[3])));
    return AcrossBlocks(Join(hn::BitCast(d, hn::InterleaveLower(pairs, low, high)),
                             hn::BitCast(d, hn::InterleaveUpper(pairs, low, high))));
  }
};

template <Fn kFn, Reduction::Terms kTerms>
void AlongLanes(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  using C = Combiner<kFn, kTerms>;
  const DF d;
  float* totals = places[op.to].row<float>(0);
  const Place first = places[op.from[0]], second = places[op.from[kTerms != Reduction::values]];
  const int64_t whole = lanes / kLanes * kLanes;
  int64_t r = 0;
  // Short rows are joined four at a time, which shares most of the shuffles.
  for (; lanes < 16 * kLanes && r + 4 <= rows; r += 4) {
    VF parts[4];
    HWY_UNROLL(4)
    for (int u = 0; u < 4; ++u) {
      parts[u] = C::Take(C::Identity(), first.row<const float>(r + u),
                         second.row<const float>(r + u), whole, lanes - whole);
    }
    HWY_UNROLL(1)
    for (int64_t i = 0; i < whole; i += kLanes) {
      HWY_UNROLL(4)
      for (int u = 0; u < 4; ++u) {
        parts[u] =
            C::Take(parts[u], first.row<const float>(r + u), second.row<const float>(r + u), i);
      }
    }
    const hn::Full128<float> four;
    const VF before = hn::ResizeBitCast(d, hn::LoadU(four, totals + r));
    hn::StoreU(hn::ResizeBitCast(four, C::Join(C::AcrossFour(parts), before)), four, totals + r);
  }
  for (; r < rows; ++r) {
    const float *a = first.row<const float>(r), *b = second.row<const float>(r);
    VF parts[4] = {C::Take(C::Identity(), a, b, whole, lanes - whole), C::Identity(), C::Identity(),
                   C::Identity()};
    int64_t i = 0;
    for (; i + 4 * kLanes <= whole; i += 4 * kLanes) {
      HWY_UNROLL(4)
      for (int u = 0; u < 4; ++u) parts[u] = C::Take(parts[u], a, b, i + u * kLanes);
    }
    HWY_UNROLL(1)
    for (; i < whole; i += kLanes) parts[1] = C::Take(parts[1], a, b, i);
    const VF total = C::Join(C::Join(parts[0], parts[1]), C::Join(parts[2], parts[3]));
    totals[r] = hn::GetLane(C::Join(C::Across(total), Splat(totals[r])));
  }
}

// The tile is summed before it joins the total, which keeps the error of long sums small.
template <Fn kFn, Reduction::Terms kTerms>
void AlongRows(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  using C = Combiner<kFn, kTerms>;
  const DF d;
  float* totals = places[op.to].row<float>(0);
  const Place first = places[op.from[0]], second = places[op.from[kTerms != Reduction::values]];
  int64_t i = 0;
  for (; i + 4 * kLanes <= lanes; i += 4 * kLanes) {
    VF parts[4] = {C::Identity(), C::Identity(), C::Identity(), C::Identity()};
    for (int64_t r = 0; r < rows; ++r) {
      const float *a = first.row<const float>(r) + i, *b = second.row<const float>(r) + i;
      HWY_UNROLL(4)
      for (int u = 0; u < 4; ++u) parts[u] = C::Take(parts[u], a, b, u * kLanes);
    }
    HWY_UNROLL(4)
    for (int u = 0; u < 4; ++u) {
      float* total = totals + i + u * kLanes;
      hn::StoreU(C::Join(parts[u], hn::LoadU(d, total)), d, total);
    }
  }
  for (; i < lanes; i += kLanes) {
    VF part = C::Identity();
    for (int64_t r = 0; r < rows; ++r) {
      part = C::Take(part, first.row<const float>(r), second.row<const float>(r), i, lanes - i);
    }
    hn::StoreN(C::Join(part, hn::LoadN(d, totals + i, lanes - i)), d, totals + i, lanes - i);
  }
}

template <Fn kFn, Reduction::Terms kTerms = Reduction::values>
TileFn Direction(Reduction reduction) {
  return reduction.along_lanes ? AlongLanes<kFn, kTerms> : AlongRows<kFn, kTerms>;
}

TileFn ReductionOp(Reduction reduction) {
  if (reduction.terms == Reduction::products)
    return Direction<Fn::add, Reduction::products>(reduction);
  if (reduction.terms == Reduction::squared_distances)
    return AlongLanes<Fn::add, Reduction::squared_distances>;
  switch (reduction.fn) {
    case Fn::add:
      return Direction<Fn::add>(reduction);
    case Fn::mul:
      return Direction<Fn::mul>(reduction);
    case Fn::max:
      return Direction<Fn::max>(reduction);
    default:
      return Direction<Fn::min>(reduction);
  }
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

TileFn reduction_op(Isa isa, Reduction reduction) {
  return PLAIT_DISPATCH(isa, ReductionOp)(reduction);
}

}  // namespace plait::cpu
#endif
