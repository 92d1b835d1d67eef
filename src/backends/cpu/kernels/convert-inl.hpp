// Loads and stores vectors of f32 from and to memory of each narrower type.

// Highway includes this header once for each target.
#if defined(PLAIT_CONVERT_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_CONVERT_INL_HPP
#undef PLAIT_CONVERT_INL_HPP
#else
#define PLAIT_CONVERT_INL_HPP
#endif

#include <hwy/highway.h>

#include <cstring>

#include "base/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using DF = hn::ScalableTag<float>;
using VF = hn::Vec<DF>;
using DI = hn::RebindToSigned<DF>;
using DU = hn::RebindToUnsigned<DF>;
constexpr int64_t kLanes = hn::MaxLanes(DF());

// What one element of a type is stored as. The 4-bit types have none.
template <DType kType>
using Storage = hwy::If<
    kType == DType::f32, float,
    hwy::If<kType == DType::s32, int32_t,
            hwy::If<bits_of(kType) == 16, uint16_t, hwy::If<kType == DType::s8, int8_t, uint8_t>>>>;
template <DType kType>
using StorageTag = hn::Rebind<Storage<kType>, DF>;

// `result`, but NaN in each lane where `source` is.
HWY_INLINE VF NaNWhereIn(VF source, VF result) {
  // All ones is a NaN too, and blending is slow without mask registers.
  return HWY_NATIVE_MASK ? hn::IfThenElse(hn::IsNaN(source), hn::NaN(DF()), result)
                         : hn::Or(result, hn::VecFromMask(DF(), hn::IsNaN(source)));
}

// Where Highway emulates f16, it knows no infinity and no NaN.
constexpr bool kEmulatedHalf = HWY_TARGET == HWY_SSE2;

HWY_INLINE VF HalfBitsToF32(hn::Vec<StorageTag<DType::f16>> bits) {
  const VF value = hn::PromoteTo(DF(), hn::BitCast(hn::Rebind<hwy::float16_t, DF>(), bits));
  if constexpr (!kEmulatedHalf) return value;
  const auto special = hn::Ge(hn::Abs(value), hn::Set(DF(), 65536.0f));
  return hn::Or(value, hn::IfThenElseZero(special, hn::Inf(DF())));
}

HWY_INLINE hn::Vec<StorageTag<DType::f16>> F32ToHalfBits(VF value) {
  const StorageTag<DType::f16> d16;
  const auto bits = hn::BitCast(d16, hn::DemoteTo(hn::Rebind<hwy::float16_t, DF>(), value));
  if constexpr (!kEmulatedHalf) return bits;
  const auto is_nan = hn::RebindMask(DU(), hn::IsNaN(value));
  const auto overflows = hn::RebindMask(DU(), hn::Ge(hn::Abs(value), hn::Set(DF(), 65520.0f)));
  const auto wide = hn::PromoteTo(DU(), bits);
  const auto infinity = hn::Or(hn::And(wide, hn::Set(DU(), 0x8000)), hn::Set(DU(), 0x7C00));
  return hn::TruncateTo(d16, hn::IfThenElse(is_nan, hn::Set(DU(), 0x7E00),
                                            hn::IfThenElse(overflows, infinity, wide)));
}

template <DType kType>
HWY_INLINE VF ToF32(hn::Vec<StorageTag<kType>> raw) {
  const DF d;
  [[maybe_unused]] const StorageTag<DType::f16> d16;
  if constexpr (kType == DType::f32) {
    return raw;
  } else if constexpr (kType == DType::bf16) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(DU(), raw)));
  } else if constexpr (kType == DType::f16) {
    return HalfBitsToF32(raw);
  } else if constexpr (kType == DType::f8_e5m2) {
    return HalfBitsToF32(hn::ShiftLeft<8>(hn::PromoteTo(d16, raw)));
  } else if constexpr (kType == DType::f8_e4m3) {
    // Moved into an f16's fields, the value is 256 times too small. 480 is the code of NaN.
    const auto code = hn::PromoteTo(d16, raw);
    const auto sign = hn::ShiftLeft<8>(hn::And(code, hn::Set(d16, 0x80)));
    const auto rest = hn::ShiftLeft<7>(hn::And(code, hn::Set(d16, 0x7F)));
    const VF value = hn::Mul(HalfBitsToF32(hn::Or(sign, rest)), hn::Set(d, 256.0f));
    return hn::IfThenElse(hn::Eq(hn::Abs(value), hn::Set(d, 480.0f)), hn::NaN(d), value);
  } else if constexpr (kType == DType::s32) {
    return hn::ConvertTo(d, raw);
  } else {
    const VF value = hn::ConvertTo(d, hn::PromoteTo(DI(), raw));
    return kType == DType::boolean ? hn::Min(value, hn::Set(d, 1.0f)) : value;
  }
}

// The code of the nearest f8, saturating.
template <int kMantissaBits, int kBias>
HWY_INLINE hn::Vec<DU> F8Code(VF value, float highest) {
  const DF d;
  const DU du;
  constexpr int kDropped = 23 - kMantissaBits;
  const VF magnitude = hn::Min(hn::Abs(value), hn::Set(d, highest));
  const auto bits = hn::BitCast(du, magnitude);
  const auto odd = hn::And(hn::ShiftRight<kDropped>(bits), hn::Set(du, 1));
  const auto rounded = hn::Add(hn::Add(bits, odd), hn::Set(du, (1U << (kDropped - 1)) - 1));
  const auto normal =
      hn::Sub(hn::ShiftRight<kDropped>(rounded), hn::Set(du, (127U - kBias) << kMantissaBits));
  const auto subnormal = hn::BitCast(
      du, hn::NearestInt(hn::Mul(magnitude, hn::Set(d, float{1 << (kBias - 1 + kMantissaBits)}))));
  const auto small = hn::Lt(magnitude, hn::Set(d, 1.0f / (1 << (kBias - 1))));
  const auto sign = hn::And(hn::ShiftRight<24>(hn::BitCast(du, value)), hn::Set(du, 0x80));
  const auto code = hn::Or(hn::IfThenElse(hn::RebindMask(du, small), subnormal, normal), sign);
  return hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(value)), hn::Set(du, 0x7F), code);
}

HWY_INLINE hn::Vec<DI> SaturatedInteger(VF value) {
  if constexpr (!HWY_ARCH_X86 || HWY_NATIVE_MASK) return hn::ConvertTo(DI(), value);
  // x86 gives the lowest integer for whatever is out of range, and its complement is the highest.
  const auto too_high = hn::RebindMask(DI(), hn::Ge(value, hn::Set(DF(), 0x1p31f)));
  return hn::Xor(hn::ConvertInRangeTo(DI(), value), hn::VecFromMask(DI(), too_high));
}

// Converts as store_real does.
template <DType kType>
HWY_INLINE hn::Vec<StorageTag<kType>> FromF32(VF value) {
  const StorageTag<kType> to;
  [[maybe_unused]] const DF d;
  if constexpr (kType == DType::f32) {
    return value;
  } else if constexpr (kType == DType::bf16 && HWY_NATIVE_DOT_BF16) {
    return hn::BitCast(to, hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, DF>(), value));
  } else if constexpr (kType == DType::bf16) {
    const auto bits = hn::BitCast(DU(), value);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(DU(), 1));
    const VF rounded = hn::BitCast(d, hn::Add(hn::Add(bits, hn::Set(DU(), 0x7FFF)), odd));
    return hn::TruncateTo(to, hn::ShiftRight<16>(hn::BitCast(DU(), NaNWhereIn(value, rounded))));
  } else if constexpr (kType == DType::f16) {
    return F32ToHalfBits(value);
  } else if constexpr (kType == DType::f8_e4m3) {
    return hn::TruncateTo(to, F8Code<3, 7>(value, 448));
  } else if constexpr (kType == DType::f8_e5m2) {
    return hn::TruncateTo(to, F8Code<2, 15>(value, 57344));
  } else if constexpr (kType == DType::boolean) {
    const auto zero = hn::RebindMask(DU(), hn::Eq(value, hn::Zero(d)));
    return hn::TruncateTo(to, hn::IfThenZeroElse(zero, hn::Set(DU(), 1)));
  } else {
    const auto whole = SaturatedInteger(hn::IfThenZeroElse(hn::IsNaN(value), value));
    if constexpr (kType == DType::s32) {
      return whole;
    } else {
      return hn::DemoteTo(to, whole);
    }
  }
}

// Stores the first `count` lanes, or all. AVX2's masked store is slower than a few plain ones on
// AMD.
template <class D>
HWY_INLINE void StoreFirst(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t count) {
  constexpr int64_t kAll = hn::MaxLanes(D());
  if (count >= kAll) {
    hn::StoreU(value, d, to);
  } else if constexpr (HWY_TARGET != HWY_AVX2) {
    hn::StoreN(value, d, to, count);
  } else if constexpr (kAll > 1) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, value);
    if (count >= kAll / 2) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, value), to += kAll / 2, count -= kAll / 2;
    }
    StoreFirst(rest, half, to, count);
  }
}

template <DType kType>
HWY_INLINE VF LoadF32(const void* from) {
  return ToF32<kType>(hn::LoadU(StorageTag<kType>(), static_cast<const Storage<kType>*>(from)));
}

// Touches only `count` elements; the other lanes are zero.
template <DType kType>
HWY_INLINE VF LoadF32(const void* from, int64_t count) {
  return ToF32<kType>(
      hn::LoadN(StorageTag<kType>(), static_cast<const Storage<kType>*>(from), count));
}

template <DType kType>
HWY_INLINE void StoreF32(VF value, void* to) {
  hn::StoreU(FromF32<kType>(value), StorageTag<kType>(), static_cast<Storage<kType>*>(to));
}

template <DType kType>
HWY_INLINE void StoreF32(VF value, void* to, int64_t count) {
  StoreFirst(FromF32<kType>(value), StorageTag<kType>(), static_cast<Storage<kType>*>(to), count);
}

// The kLanes 4-bit elements in the kLanes / 2 bytes at `from`.
template <DType kType>
HWY_INLINE VF LoadNibblesF32(const void* from) {
  const StorageTag<DType::u8> d8;
  const DI di;
  const auto pairs =
      hn::ResizeBitCast(d8, hn::LoadU(hn::Half<decltype(d8)>(), static_cast<const uint8_t*>(from)));
  const auto twice = hn::PromoteTo(di, hn::InterleaveLower(d8, pairs, pairs));
  const auto top = hn::Shl(twice, hn::OddEven(hn::Set(di, 24), hn::Set(di, 28)));
  if constexpr (kType == DType::s4) {
    return hn::ConvertTo(DF(), hn::ShiftRight<28>(top));
  } else {
    return hn::ConvertTo(DF(), hn::BitCast(di, hn::ShiftRight<28>(hn::BitCast(DU(), top))));
  }
}

// Transposes a kLanes x kLanes block held in registers.
HWY_INLINE void TransposeBlock(VF (&rows)[kLanes]) {
  const DF d;
  const hn::Repartition<double, DF> pairs;
  // First each 4 x 4 block within 128 bits, then the blocks themselves.
  HWY_UNROLL(4)
  for (int64_t r = 0; r < kLanes; r += 4) {
    const auto a = hn::BitCast(pairs, hn::InterleaveLower(d, rows[r], rows[r + 1]));
    const auto b = hn::BitCast(pairs, hn::InterleaveUpper(d, rows[r], rows[r + 1]));
    const auto c = hn::BitCast(pairs, hn::InterleaveLower(d, rows[r + 2], rows[r + 3]));
    const auto e = hn::BitCast(pairs, hn::InterleaveUpper(d, rows[r + 2], rows[r + 3]));
    rows[r] = hn::BitCast(d, hn::InterleaveLower(pairs, a, c));
    rows[r + 1] = hn::BitCast(d, hn::InterleaveUpper(pairs, a, c));
    rows[r + 2] = hn::BitCast(d, hn::InterleaveLower(pairs, b, e));
    rows[r + 3] = hn::BitCast(d, hn::InterleaveUpper(pairs, b, e));
  }
#if HWY_MAX_BYTES >= 64
  HWY_UNROLL(8)
  for (int64_t i = 0; i < 8; ++i) {
    const int64_t r = i / 4 * 8 + i % 4;
    const VF even = hn::InterleaveEvenBlocks(d, rows[r], rows[r + 4]);
    rows[r + 4] = hn::InterleaveOddBlocks(d, rows[r], rows[r + 4]);
    rows[r] = even;
  }
#endif
#if HWY_MAX_BYTES >= 32
  HWY_UNROLL(8)
  for (int64_t r = 0; r < kLanes / 2; ++r) {
    const VF lower = hn::ConcatLowerLower(d, rows[r + kLanes / 2], rows[r]);
    rows[r + kLanes / 2] = hn::ConcatUpperUpper(d, rows[r + kLanes / 2], rows[r]);
    rows[r] = lower;
  }
#endif
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
