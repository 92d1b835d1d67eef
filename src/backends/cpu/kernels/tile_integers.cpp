// The tile ops on s64: plain loops from the table of functions, which the compiler vectorises for
// each target.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_ops.hpp"

// An op may write over its own argument, element for element, which a check for overlap would
// reject.
#if defined(__clang__)
#define PLAIT_INDEPENDENT_ITERATIONS \
  _Pragma("clang loop vectorize(assume_safety) interleave_count(1)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define PLAIT_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_integers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using U = uint64_t;
constexpr int NONE = 0;

// NOLINTBEGIN(bugprone-branch-clone): the cases come from the table.
template <Fn kFn>
HWY_INLINE int64_t Evaluate([[maybe_unused]] int64_t a, [[maybe_unused]] int64_t b,
                            [[maybe_unused]] int64_t c) {
#define PLAIT_CASE(name, arity, result, real, integer) \
  if constexpr (kFn == Fn::name) return static_cast<int64_t>(integer);
  PLAIT_SCALAR_FNS(PLAIT_CASE)
#undef PLAIT_CASE
}
// NOLINTEND(bugprone-branch-clone)

template <Fn kFn, int kArity, class Result>
void Map(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  using First = hwy::If<kFn == Fn::select, float, int64_t>;
  for (int64_t r = 0; r < rows; ++r) {
    const auto* a = places[op.from[0]].row<const First>(r);
    const auto* b = places[op.from[kArity > 1]].row<const int64_t>(r);
    const auto* c = places[op.from[kArity - 1]].row<const int64_t>(r);
    auto* out = places[op.to].row<Result>(r);
    PLAIT_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < lanes; ++i) {
      const int64_t first = kFn == Fn::select ? a[i] != 0 : static_cast<int64_t>(a[i]);
      const int64_t value = Evaluate<kFn>(first, b[i], c[i]);
      out[i] =
          hwy::IsFloat<Result>() ? static_cast<Result>(value != 0) : static_cast<Result>(value);
    }
  }
}

TileFn IntegerOp(Fn fn) {
#define PLAIT_CASE(name, arity, result, real, integer)                        \
  if constexpr (std::string_view(#integer) != "NONE") {                       \
    using Result = hwy::If<FnFacts::result == FnFacts::test, float, int64_t>; \
    if (fn == Fn::name) return Map<Fn::name, arity, Result>;                  \
  }
  PLAIT_SCALAR_FNS(PLAIT_CASE)
#undef PLAIT_CASE
  return nullptr;
}

template <Fn kFn, bool kAlongLanes>
void Reduce(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  auto* HWY_RESTRICT totals = places[op.to].row<int64_t>(0);
  for (int64_t r = 0; r < rows; ++r) {
    const auto* HWY_RESTRICT a = places[op.from[0]].row<const int64_t>(r);
    if constexpr (kAlongLanes) {
      int64_t total = totals[r];
      for (int64_t i = 0; i < lanes; ++i) total = Evaluate<kFn>(total, a[i], 0);
      totals[r] = total;
    } else {
      for (int64_t i = 0; i < lanes; ++i) totals[i] = Evaluate<kFn>(totals[i], a[i], 0);
    }
  }
}

template <Fn kFn>
TileFn Direction(Reduction reduction) {
  return reduction.along_lanes ? Reduce<kFn, true> : Reduce<kFn, false>;
}

TileFn ReductionOp(Reduction reduction) {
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

template <class From, class To, auto kConvert>
void Convert(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  for (int64_t r = 0; r < rows; ++r) {
    const auto* from = places[op.from[0]].row<const From>(r);
    auto* to = places[op.to].row<To>(r);
    PLAIT_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < lanes; ++i) to[i] = static_cast<To>(kConvert(from[i]));
  }
}

HWY_INLINE int64_t Same(int64_t value) { return value; }

template <int kBits, bool kSigned>
HWY_INLINE int64_t Wrap(int64_t value) {
  return static_cast<hwy::If<kSigned, int64_t, U>>(U(value) << (64 - kBits)) >> (64 - kBits);
}

template <int64_t kHighest>
HWY_INLINE int64_t Saturate(float value) {
  constexpr double kHigh = kHighest, kLow = kHighest == INT32_MAX ? INT32_MIN : INT64_MIN;
  const double wide = value;
  return wide != wide ? 0 : static_cast<int64_t>(HWY_MAX(kLow, HWY_MIN(wide, kHigh)));
}

TileFn WrappingOp(DType dtype) {
  switch (dtype) {
    case DType::s32:
      return Convert<int64_t, int64_t, Wrap<32, true>>;
    case DType::s8:
      return Convert<int64_t, int64_t, Wrap<8, true>>;
    case DType::u8:
      return Convert<int64_t, int64_t, Wrap<8, false>>;
    case DType::s4:
      return Convert<int64_t, int64_t, Wrap<4, true>>;
    case DType::u4:
      return Convert<int64_t, int64_t, Wrap<4, false>>;
    default:
      return nullptr;
  }
}

constexpr TileFn kToReal = Convert<int64_t, float, Same>;
constexpr TileFn kToS32 = Convert<float, int64_t, Saturate<INT32_MAX>>;
constexpr TileFn kToS64 = Convert<float, int64_t, Saturate<INT64_MAX - 1023>>;
constexpr TileFn kWiden = Convert<int32_t, int64_t, Same>;
constexpr TileFn kNarrow = Convert<int64_t, int32_t, Same>;

void Index(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  const Place from = places[op.from[0]];
  const int64_t step = op.from_step;
  for (int64_t r = 0; r < rows; ++r) {
    auto* to = places[op.to].row<int64_t>(r);
    int64_t value = from.at + r * from.row_step;
    for (int64_t i = 0; i < lanes; ++i, value += step) to[i] = value;
  }
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

TileFn integer_op(Isa isa, Fn fn) { return PLAIT_DISPATCH(isa, IntegerOp)(fn); }
TileFn integer_reduction_op(Isa isa, Reduction reduction) {
  return PLAIT_DISPATCH(isa, ReductionOp)(reduction);
}
TileFn wrapping_op(Isa isa, DType dtype) { return PLAIT_DISPATCH(isa, WrappingOp)(dtype); }
TileFn integer_to_real_op(Isa isa) { return *PLAIT_DISPATCH(isa, kToReal); }
TileFn real_to_integer_op(Isa isa, DType dtype) {
  return dtype == DType::s64 ? *PLAIT_DISPATCH(isa, kToS64) : *PLAIT_DISPATCH(isa, kToS32);
}
TileFn widen_s32_op(Isa isa) { return *PLAIT_DISPATCH(isa, kWiden); }
TileFn narrow_s32_op(Isa isa) { return *PLAIT_DISPATCH(isa, kNarrow); }
TileFn index_op(Isa isa) { return PLAIT_DISPATCH(isa, Index); }

}  // namespace plait::cpu
#endif
