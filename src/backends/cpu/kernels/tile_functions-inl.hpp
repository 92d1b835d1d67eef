// The functions of base/scalar_fn.hpp on vectors of f32.

// Highway includes this header once for each target.
#if defined(PLAIT_TILE_FUNCTIONS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_TILE_FUNCTIONS_INL_HPP
#undef PLAIT_TILE_FUNCTIONS_INL_HPP
#else
#define PLAIT_TILE_FUNCTIONS_INL_HPP
#endif

#include "backends/cpu/kernels/math-inl.hpp"
#include "base/scalar_fn.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

HWY_NOINLINE inline VF LaneByLane(Fn fn, VF a, VF b) {
  HWY_ALIGN float first[kLanes], second[kLanes];
  hn::Store(a, DF(), first);
  hn::Store(b, DF(), second);
  for (int64_t i = 0; i < kLanes; ++i) {
    first[i] = static_cast<float>(evaluate_real(fn, first[i], second[i]));
  }
  return hn::Load(DF(), first);
}

// What rounding 1 + x lost is added back.
HWY_INLINE VF Log1p(VF x) {
  const VF sum = hn::Add(x, Splat(1.0f)), lost = hn::Sub(x, hn::Sub(sum, Splat(1.0f)));
  const auto matters = hn::Lt(hn::Abs(hn::Sub(x, Splat(7.0f))), Splat(7.5f));
  const VF correction = hn::Div(lost, sum);
  return hn::Add(Log(sum), hn::IfThenElseZero(matters, correction));
}

// x tanh(softplus(x)), with one exponential. From 20 up, the factor is 1.
HWY_INLINE VF Mish(VF x) {
  const VF e = Exp(AtMost(x, 20.0f)), n = hn::Mul(e, hn::Add(e, Splat(2.0f)));
  return hn::Mul(x, hn::Div(n, hn::Add(n, Splat(2.0f))));
}

// The logarithm is only needed from 1 to 2, where one polynomial gives it.
HWY_INLINE VF SoftPlus(VF x) {
  const VF e = Exp(hn::Neg(hn::Abs(x)));
  return hn::MulAdd(e,
                    Polynomial(e, 1.0f, -0.499981803f, 0.332840625f, -0.245368576f, 0.178471828f,
                               -0.109022527f, 0.0449863563f, -0.00877887216f),
                    AtLeast(x, 0.0f));
}

// While the quotient is small, a fused multiply-add leaves the exact remainder, or that less |b|.
HWY_INLINE VF Remainder(VF a, VF b) {
  const VF size = hn::Abs(a), unit = hn::Abs(b), quotient = hn::Trunc(hn::Div(size, unit));
  if (!HWY_NATIVE_FMA || !AllWithin(hn::MulAdd(unit, Splat(0.0f), quotient), 0, 0x1p23f))
    return LaneByLane(Fn::rem, a, b);
  const VF left = hn::NegMulAdd(quotient, unit, size);
  return hn::CopySign(hn::IfThenElse(hn::Lt(left, Splat(0.0f)), hn::Add(left, unit), left), a);
}

// The product of b and log(a) is exact enough in f32 only while it is small.
HWY_INLINE VF Pow(VF a, VF b) {
  const VF exponent = hn::Mul(b, Log(a));
  return AllWithin(exponent, -16.0f, 16.0f) ? Exp(exponent) : LaneByLane(Fn::pow, a, b);
}

template <Fn kFn>
HWY_INLINE VF SineOrCosine(VF x) {
  if (HWY_UNLIKELY(!AllWithin(x, -kLargestAngle, kLargestAngle))) return LaneByLane(kFn, x, x);
  return Sine<kFn == Fn::cos>(x);
}

HWY_INLINE VF AsBoolean(hn::Mask<DF> mask) { return hn::IfThenElseZero(mask, Splat(1.0f)); }

// x86 returns the second argument if either is NaN, and Arm's Max may drop a NaN altogether.
HWY_INLINE VF KeepingNaN(VF result, VF a, VF b) {
  return NaNWhereIn(a, HWY_ARCH_X86 ? result : NaNWhereIn(b, result));
}

// clang-format off
template <Fn kFn>
HWY_INLINE VF Evaluate(VF a, [[maybe_unused]] VF b, [[maybe_unused]] VF c) {
  [[maybe_unused]] const DF d;
  if constexpr (kFn == Fn::neg) return hn::Neg(a);
  else if constexpr (kFn == Fn::abs) return hn::Abs(a);
  else if constexpr (kFn == Fn::floor) return hn::Floor(a);
  else if constexpr (kFn == Fn::round) return hn::Round(a);
  else if constexpr (kFn == Fn::trunc) return hn::Trunc(a);
  else if constexpr (kFn == Fn::sign) return hn::IfThenElseZero(hn::Gt(hn::Abs(a), hn::Zero(d)), hn::CopySignToAbs(Splat(1.0f), a));
  else if constexpr (kFn == Fn::hard_swish) return hn::Mul(a, hn::Clamp(hn::MulAdd(a, Splat(1.0f / 6), Splat(0.5f)), hn::Zero(d), Splat(1.0f)));
  else if constexpr (kFn == Fn::sqrt) return hn::Sqrt(a);
  else if constexpr (kFn == Fn::rsqrt) return hn::Div(Splat(1.0f), hn::Sqrt(a));
  else if constexpr (kFn == Fn::exp) return Exp(a);
  else if constexpr (kFn == Fn::expm1) return Expm1(a);
  else if constexpr (kFn == Fn::log) return Log(a);
  else if constexpr (kFn == Fn::log1p) return Log1p(a);
  else if constexpr (kFn == Fn::sin || kFn == Fn::cos) return SineOrCosine<kFn>(a);
  else if constexpr (kFn == Fn::tanh) return Tanh(a);
  else if constexpr (kFn == Fn::erf) return Erf(a);
  else if constexpr (kFn == Fn::sigmoid) return TimesSigmoid(Splat(1.0f), a);
  else if constexpr (kFn == Fn::silu) return TimesSigmoid(a, a);
  else if constexpr (kFn == Fn::mish) return Mish(a);
  else if constexpr (kFn == Fn::softplus) return SoftPlus(a);
  else if constexpr (kFn == Fn::gelu_erf) return GeluErf(a);
  else if constexpr (kFn == Fn::gelu_tanh) return GeluTanh(a);
  else if constexpr (kFn == Fn::add) return hn::Add(a, b);
  else if constexpr (kFn == Fn::sub) return hn::Sub(a, b);
  else if constexpr (kFn == Fn::mul) return hn::Mul(a, b);
  else if constexpr (kFn == Fn::div) return hn::Div(a, b);
  else if constexpr (kFn == Fn::rem) return Remainder(a, b);
  else if constexpr (kFn == Fn::max) return KeepingNaN(hn::Max(a, b), a, b);
  else if constexpr (kFn == Fn::min) return KeepingNaN(hn::Min(a, b), a, b);
  else if constexpr (kFn == Fn::pow) return Pow(a, b);
  else if constexpr (kFn == Fn::eq) return AsBoolean(hn::Eq(a, b));
  else if constexpr (kFn == Fn::ne) return AsBoolean(hn::Not(hn::Eq(a, b)));
  else if constexpr (kFn == Fn::lt) return AsBoolean(hn::Lt(a, b));
  else if constexpr (kFn == Fn::le) return AsBoolean(hn::Le(a, b));
  else if constexpr (kFn == Fn::select) return hn::IfThenElse(hn::Eq(a, hn::Zero(d)), c, b);
  else return LaneByLane(kFn, a, b);
}
// clang-format on

template <Fn kFn>
HWY_INLINE VF Join(VF first, VF second) {
  return Evaluate<kFn>(first, second, second);
}

// Joins `count` vectors by halves, which keeps the chains of dependent operations short.
template <Fn kFn, int kCount, int kStep = 1>
HWY_INLINE VF Join(const VF* values) {
  if constexpr (kCount == 1) {
    return *values;
  } else {
    const VF second = Join<kFn, kCount / 2, kStep>(values + kCount / 2 * kStep);
    return Join<kFn>(Join<kFn, kCount / 2, kStep>(values), second);
  }
}

// In each block of four lanes, lane i joins the same block of the i-th argument.
template <Fn kFn>
HWY_INLINE VF JoinQuads(VF a, VF b, VF c, VF e) {
  const DF d;
  const hn::Repartition<double, DF> pairs;
  const auto ab =
      hn::BitCast(pairs, Join<kFn>(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b)));
  const auto ce =
      hn::BitCast(pairs, Join<kFn>(hn::InterleaveLower(d, c, e), hn::InterleaveUpper(d, c, e)));
  return Join<kFn>(hn::BitCast(d, hn::InterleaveLower(pairs, ab, ce)),
                   hn::BitCast(d, hn::InterleaveUpper(pairs, ab, ce)));
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
