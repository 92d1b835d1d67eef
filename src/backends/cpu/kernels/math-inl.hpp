// Transcendental functions on vectors of f32, within a few units in the last place over the whole
// range. NaN gives NaN, and infinities give the function's limit.

// Highway includes this header once for each target.
#if defined(PLAIT_MATH_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_MATH_INL_HPP
#undef PLAIT_MATH_INL_HPP
#else
#define PLAIT_MATH_INL_HPP
#endif

#include <cfloat>
#include <cmath>

#include "backends/cpu/kernels/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

HWY_INLINE VF Splat(float value) { return hn::Set(DF(), value); }

// c0 + x * (c1 + x * (...))
template <class... Rest>
HWY_INLINE VF Polynomial(VF x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(first);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat(first));
  }
}

// Bounds that let NaN through: x86 returns the second argument then, and Arm returns the NaN.
HWY_INLINE VF AtLeast(VF x, float bound) {
  return HWY_ARCH_X86 ? hn::Max(Splat(bound), x)
                      : hn::IfThenElse(hn::Lt(x, Splat(bound)), Splat(bound), x);
}
HWY_INLINE VF AtMost(VF x, float bound) {
  return HWY_ARCH_X86 ? hn::Min(Splat(bound), x)
                      : hn::IfThenElse(hn::Gt(x, Splat(bound)), Splat(bound), x);
}

HWY_INLINE bool AllWithin(VF x, float low, float high) {
  return hn::AllTrue(DF(), hn::And(hn::Ge(x, Splat(low)), hn::Le(x, Splat(high))));
}

// Adding this leaves a small number's nearest integer in the low bits of the sum.
constexpr float kRoundingShift = 0x1.8p23f;

// x * 2^n for n = shifted - kRoundingShift, from -125 to 129.
HWY_INLINE VF TimesPowerOfTwo(VF x, [[maybe_unused]] VF shifted, [[maybe_unused]] VF n) {
#if HWY_TARGET <= HWY_AVX3
  return hn::MulByFloorPow2(x, n);
#else
  const auto half = hn::ShiftLeft<23>(hn::Add(hn::BitCast(DU(), shifted), hn::Set(DU(), 126)));
  return hn::Mul(hn::Add(x, x), hn::BitCast(DF(), half));
#endif
}

// The same, but zero for any lower n: a subnormal result costs a hundred cycles on some processors.
HWY_INLINE VF TimesPowerOfTwoOrZero(VF x, VF shifted, VF n) {
#if HWY_TARGET <= HWY_AVX3
  (void)shifted;
  return VF{_mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(n.raw, Splat(-125.0f).raw, _CMP_NLT_UQ),
                                   x.raw, n.raw)};
#else
  return hn::IfThenZeroElse(hn::Lt(n, Splat(-125.0f)), TimesPowerOfTwo(x, shifted, n));
#endif
}

// 2^x for x up to 128, with a relative error of 2e-7, or 3e-6 if coarse. For a caller that has
// subnormal results flushed, some targets can skip the test for them.
template <bool kCoarse = false, bool kFlushed = false>
HWY_INLINE VF Exp2(VF x) {
#if HWY_TARGET <= HWY_AVX3
  // Two instructions beside the polynomial, where the portable form needs five.
  const VF fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  const VF power =
      kCoarse ? Polynomial(fraction, 1.0f, 0.693044844f, 0.241280208f, 0.0522424672f, 0.0134266886f)
              : Polynomial(fraction, 1.0f, 0.693151312f, 0.24016445f, 0.0557999139f, 0.00901702925f,
                           0.00186713057f);
  return kFlushed ? TimesPowerOfTwo(power, x, x) : TimesPowerOfTwoOrZero(power, x, x);
#else
  x = AtLeast(x, -127.0f);
  const VF shifted = hn::Add(x, Splat(kRoundingShift));
  const VF n = hn::Sub(shifted, Splat(kRoundingShift));
  return TimesPowerOfTwoOrZero(Polynomial(hn::Sub(x, n), 1.0f, 0.693146978f, 0.24022242f,
                                          0.0555073377f, 0.0096715204f, 0.00132647461f),
                               shifted, n);
#endif
}

// x as n ln 2 + r, for r within ln 2 / 2 of zero.
struct ReducedExponent {
  VF shifted, n, r;

  HWY_INLINE explicit ReducedExponent(VF x, float lowest = -88.0f) {
    x = AtMost(AtLeast(x, lowest), 89.0f);
    shifted = hn::MulAdd(x, Splat(1.44269504f), Splat(kRoundingShift));
    n = hn::Sub(shifted, Splat(kRoundingShift));
    // ln 2 in two parts, the first so short that its product with n is exact.
    r = hn::MulAdd(n, Splat(-1.42860677e-6f), hn::MulAdd(n, Splat(-0.693145752f), x));
  }
  // (exp(r) - 1) / r
  HWY_INLINE VF Slope() const {
    return Polynomial(r, 0.999999707f, 0.499991493f, 0.166676363f, 0.0418979629f, 0.00829032654f);
  }
  HWY_INLINE VF Mantissa() const { return hn::MulAdd(Slope(), r, Splat(1.0f)); }
  HWY_INLINE VF Exp() const { return TimesPowerOfTwoOrZero(Mantissa(), shifted, n); }
};

HWY_INLINE VF Exp(VF x) { return ReducedExponent(x).Exp(); }

HWY_INLINE VF Expm1(VF x) {
  const ReducedExponent reduced(x);
  return hn::IfThenElse(hn::Eq(reduced.n, Splat(0.0f)), hn::Mul(reduced.Slope(), reduced.r),
                        hn::Sub(reduced.Exp(), Splat(1.0f)));
}

// log(x) - lost * ln 2 for a normal x > 0, which is m 2^e with m within a factor of sqrt(2) of 1.
HWY_INLINE VF LogOfNormal(VF x, VF lost) {
  const DF d;
  const auto bits = hn::BitCast(DI(), x);
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(DI(), 0x3F3504F3)));
  const VF f = hn::Sub(hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(exponent))), Splat(1.0f));
  const VF curve = Polynomial(f, -0.5f, 0.333339108f, -0.250013371f, 0.199630632f, -0.16577584f,
                              0.149147746f, -0.14267494f, 0.0870042373f);
  return hn::MulAdd(hn::Sub(hn::ConvertTo(d, exponent), lost), Splat(0.693147181f),
                    hn::MulAdd(hn::Mul(f, f), curve, f));
}

HWY_INLINE VF Log(VF x) {
  if (HWY_LIKELY(AllWithin(x, FLT_MIN, FLT_MAX))) return LogOfNormal(x, Splat(0.0f));
  const auto subnormal = hn::Lt(x, Splat(FLT_MIN));
  const VF value = LogOfNormal(hn::IfThenElse(subnormal, hn::Mul(x, Splat(0x1p23f)), x),
                               hn::IfThenElseZero(subnormal, Splat(23.0f)));
  const VF edge = hn::IfThenElse(hn::Eq(x, Splat(0.0f)), Splat(-INFINITY), Splat(NAN));
  return hn::IfThenElse(hn::Gt(x, Splat(0.0f)),
                        hn::IfThenElse(hn::Eq(x, Splat(INFINITY)), x, value), edge);
}

// Sine() holds up to here. Without a fused multiply-add, products with parts of pi must be exact.
constexpr float kLargestAngle = HWY_NATIVE_FMA ? 1e5f : 8192.0f;

// sin(x), or cos(x), from the sine of what is left within a quarter turn of one of its zeros.
template <bool kCosine>
HWY_INLINE VF Sine(VF x) {
  constexpr float kInversePi = 0.318309886f;
  const VF shifted =
      kCosine ? hn::Add(hn::MulAdd(x, Splat(kInversePi), Splat(0.5f)), Splat(kRoundingShift))
              : hn::MulAdd(x, Splat(kInversePi), Splat(kRoundingShift));
  VF n = hn::Sub(shifted, Splat(kRoundingShift));
  if (kCosine) n = hn::Sub(n, Splat(0.5f));
  // Every part of pi is positive, so that the sine of -0 is -0.
  VF r = hn::NegMulAdd(n, Splat(HWY_NATIVE_FMA ? 0x1.921fb4p+1f : 3.140625f), x);
  r = hn::NegMulAdd(n, Splat(HWY_NATIVE_FMA ? 0x1.4442dp-23f : 0x1.fb4p-11f), r);
  r = hn::NegMulAdd(n, Splat(HWY_NATIVE_FMA ? 0x1.846988p-47f : 0x1.4442d2p-23f), r);
  r = hn::Xor(r, hn::BitCast(DF(), hn::ShiftLeft<31>(hn::BitCast(DU(), shifted))));
  return hn::Mul(r, Polynomial(hn::Mul(r, r), 1.0f, -0.166666593f, 0.00833305799f, -0.00019808959f,
                               2.6042819e-06f));
}

HWY_INLINE VF TimesSigmoid(VF factor, VF x) {
  const ReducedExponent reduced(hn::Neg(x), -80.0f);
  const VF exp = TimesPowerOfTwo(reduced.Mantissa(), reduced.shifted, reduced.n);
  return hn::Div(factor, hn::Add(exp, Splat(1.0f)));
}

// A ratio of two polynomials. By 10 it has passed 1, so large arguments give exactly 1.
HWY_INLINE VF Tanh(VF x) {
  const VF a = AtMost(hn::Abs(x), 10.0f), square = hn::Mul(a, a);
  const VF above = hn::Mul(
      a, Polynomial(square, 1.0f, 0.133839752f, 0.00349899006f, 2.0661163e-05f, 1.34196827e-08f));
  const VF below =
      Polynomial(square, 1.0f, 0.467172967f, 0.0258901835f, 0.000329102851f, 7.80467268e-07f);
  return hn::CopySignToAbs(AtMost(hn::Div(above, below), 1.0f), x);
}

// The normal distribution's tail past |x| is 2 to a polynomial, with an absolute error under 1e-7.
HWY_INLINE VF GeluErf(VF x) {
  const VF a = AtMost(hn::Abs(x), 14.0f);
  const VF tail =
      Exp2(Polynomial(a, -1.0f, -1.15111614f, -0.459089775f, -0.0529049613f, 0.00769472567f,
                      -0.000628783053f, 1.19883685e-05f, 6.56375529e-07f));
  return hn::MulAdd(hn::Min(hn::Neg(a), x), tail, AtLeast(x, 0.0f));
}

HWY_INLINE VF GeluTanh(VF x) {
  return TimesSigmoid(x, hn::Mul(x, Polynomial(hn::Mul(x, x), 1.59576912f, 0.0713548163f)));
}

// As Tanh. The ratio has passed 1 by 4.25.
HWY_INLINE VF Erf(VF x) {
  const VF a = AtMost(hn::Abs(x), 4.25f), square = hn::Mul(a, a);
  const VF above = hn::Mul(a, Polynomial(square, 1.12837911f, 0.193545282f, 0.053101778f,
                                         0.0038833546f, 0.00028456634f, 1.98678322e-06f));
  const VF below = Polynomial(square, 1.0f, 0.5048576f, 0.115350097f, 0.015207272f, 0.0011855741f,
                              3.74202064e-05f);
  return hn::CopySignToAbs(AtMost(hn::Div(above, below), 1.0f), x);
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
