// The reducing tile ops that are not stages of a chain.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_ops.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_reductions.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_functions-inl.hpp"
#include "backends/cpu/kernels/tile_plain-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

template <Fn kFn>
void StartTotals(const TileOp& op, const Place* places, int64_t /*rows*/, int64_t count) {
  const VF identity = Splat(static_cast<float>(identity_of(kFn).real));
  float* totals = places[op.to].row<float>(0);
  HWY_UNROLL(4)
  for (int64_t row = 0; row < count; ++row) hn::Store(identity, DF(), totals + row * kLanes);
}

// From two vectors whose blocks of four lanes go through kRows / 2 rows, one that has kRows.
template <Fn kFn, int kRows>
HWY_INLINE VF JoinBlocks(VF first, VF second) {
  const DF d;
#if HWY_MAX_BYTES >= 64
  if constexpr (kRows < kLanes)
    return Join<kFn>(hn::InterleaveEvenBlocks(d, first, second),
                     hn::InterleaveOddBlocks(d, first, second));
#endif
  return Join<kFn>(hn::ConcatLowerLower(d, second, first), hn::ConcatUpperUpper(d, second, first));
}

// The totals of kRows rows, each in kLanes / kRows lanes. Rows past `last` repeat it.
template <Fn kFn, int kRows>
HWY_INLINE VF FoldRows(const float* totals, int64_t first, int64_t last) {
  if constexpr (kRows == 4) {
    const auto row = [&](int64_t r) HWY_ATTR {
      return hn::Load(DF(), totals + HWY_MIN(first + r, last) * kLanes);
    };
    return JoinQuads<kFn>(row(0), row(1), row(2), row(3));
  } else {
    const VF low = FoldRows<kFn, kRows / 2>(totals, first, last);
    return JoinBlocks<kFn, kRows>(
        low,
        first + kRows / 2 > last ? low : FoldRows<kFn, kRows / 2>(totals, first + kRows / 2, last));
  }
}

template <Fn kFn>
void FoldTotals(const TileOp& op, const Place* places, int64_t /*rows*/, int64_t count) {
  const auto* totals = places[op.from[0]].row<const float>(0);
  float* to = places[op.to].row<float>(0);
  int64_t row = 0;
  for (; row + kLanes <= count; row += kLanes)
    hn::StoreU(FoldRows<kFn, kLanes>(totals + row * kLanes, 0, kLanes - 1), DF(), to + row);
  if (row < count)
    StoreFirst(FoldRows<kFn, kLanes>(totals, row, count - 1), DF(), to + row,
               op.has_room ? kLanes : count - row);
}

template <Fn kFn, class T>
HWY_INLINE T Combine(T a, T b) {
  if constexpr (!std::is_same_v<T, float>) {
    return Encode<T>(EvaluateInteger<kFn>(Decode(a), Decode(b), 0));
  } else if constexpr (kFn == Fn::max || kFn == Fn::min) {
    return (kFn == Fn::max ? a > b : a < b) || std::isnan(a) ? a : b;
  } else {
    return kFn == Fn::add ? a + b : a * b;
  }
}

template <Fn kFn, class T>
HWY_INLINE T CombineAll(T total, const T* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) total = Combine<kFn>(total, values[i]);
  return total;
}

template <Fn kFn, class T, Along kAlong>
void Reduce(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  auto* HWY_RESTRICT totals = places[op.to].row<T>(0);
  int64_t r = 0;
  // Four rows share each load and store of the totals.
  for (const Place from = places[op.from[0]]; kAlong == Along::rows && r + 4 <= rows; r += 4) {
    for (int64_t i = 0; i < lanes; ++i) {
      T total = totals[i];
      HWY_UNROLL(4)
      for (int64_t k = 0; k < 4; ++k) total = Combine<kFn>(total, from.row<const T>(r + k)[i]);
      totals[i] = total;
    }
  }
  for (; r < rows; ++r) {
    const auto* HWY_RESTRICT row = places[op.from[0]].row<const T>(r);
    if constexpr (kAlong == Along::lanes) {
      totals[r] = CombineAll<kFn>(totals[r], row, lanes);
    } else if constexpr (kAlong == Along::rows) {
      for (int64_t i = 0; i < lanes; ++i) totals[i] = Combine<kFn>(totals[i], row[i]);
    } else {
      for (int64_t i = 0, length = op.from_step; i < lanes; i += length)
        std::fill_n(totals + i, length, CombineAll<kFn>(row[i], row + i + 1, length - 1));
    }
  }
}

// Calls `visit` with the function as a template argument.
template <class Visit>
TileFn WithReducer(Fn fn, const Visit& visit) {
  if (fn == Fn::add) return visit.template operator()<Fn::add>();
  if (fn == Fn::mul) return visit.template operator()<Fn::mul>();
  return fn == Fn::max ? visit.template operator()<Fn::max>()
                       : visit.template operator()<Fn::min>();
}

RowTotals RowTotalsOf(Fn fn) {
  return {kLanes, WithReducer(fn, []<Fn kFn>() -> TileFn { return StartTotals<kFn>; }),
          WithReducer(fn, []<Fn kFn>() -> TileFn { return FoldTotals<kFn>; })};
}

TileFn ReductionOp(Fn fn, DType dtype, Along along) {
  const auto of_type = [=]<class T>(T /*type*/) {
    return WithReducer(fn, [=]<Fn kFn>() -> TileFn {
      // Narrow integers sum to s64.
      if constexpr (sizeof(T) < 8 && !std::is_same_v<T, float> && kFn != Fn::max &&
                    kFn != Fn::min) {
        return nullptr;
      } else {
        return along == Along::lanes  ? Reduce<kFn, T, Along::lanes>
               : along == Along::rows ? Reduce<kFn, T, Along::rows>
                                      : Reduce<kFn, T, Along::segments>;
      }
    });
  };
  return dtype == DType::f32 ? of_type(0.0f) : WithHeldType(dtype, of_type);
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

RowTotals row_totals_of(Isa isa, Fn fn) { return PLAIT_DISPATCH(isa, RowTotalsOf)(fn); }
TileFn reduction_op(Isa isa, Fn fn, DType dtype, Along along) {
  return PLAIT_DISPATCH(isa, ReductionOp)(fn, dtype, along);
}

}  // namespace plait::cpu
#endif
