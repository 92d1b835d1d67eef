// Register tiles for 8-bit integers. Sums are exact in s32 within a tile, on every target.
#include "backends/cpu/kernels/simd.hpp"
// AVX3_DL, which has VNNI, stands in for the bf16 target here: many more CPUs have it.
#if defined(HWY_COMPILE_ALL_ATTAINABLE) && !defined(PLAIT_VNNI_TARGET)
#define PLAIT_VNNI_TARGET
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (HWY_SCALAR | HWY_EMU128 | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul/integer_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/matmul/micro_kernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::matmul::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE auto as(Words words) {
  return hn::BitCast(hn::Repartition<T, DF>(), words);
}

// The odd or the even bytes, each as 16 bits.
template <bool kSigned>
HWY_INLINE Words half_of_bytes(Words words, bool odd) {
  const auto pairs = as<hwy::If<kSigned, int16_t, uint16_t>>(words);
  if (!kSigned && !odd)
    return hn::BitCast(DF(), hn::And(pairs, hn::Set(hn::DFromV<decltype(pairs)>(), 255)));
  return hn::BitCast(DF(), hn::ShiftRight<8>(odd ? pairs : hn::ShiftLeft<8>(pairs)));
}

// One factor is u8 and the other s8.
template <Spread kSpread, bool kSignedRows>
struct Bytes : WordLoads<kSpread> {
  static constexpr bool kPacksWords = true;
  static constexpr int kParts = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL ? 2 : 1;
  // Highway's own vector has 64-bit lanes underneath, and GCC would keep each sum in both forms.
  using Sum [[gnu::vector_size(kLanes * kWordBytes)]] = int32_t;
  static HWY_INLINE hn::Vec<DI> vector_of(Sum sum) {
    return hn::Vec<DI>{decltype(hn::Vec<DI>::raw)(sum)};
  }

  static HWY_INLINE Words part_of_row(Words words, int part) {
    return kParts == 1 ? words : half_of_bytes<kSignedRows>(words, part == 0);
  }
  static HWY_INLINE Words part_of_lanes(Words words, int part) {
    return kParts == 1 ? words : half_of_bytes<!kSignedRows>(words, part == 0);
  }
  static HWY_INLINE Sum add_product(Words row, Words lanes, Sum sum) {
    if constexpr (kParts > 1) {
      sum += Sum(hn::WidenMulPairwiseAdd(DI(), as<int16_t>(row), as<int16_t>(lanes)).raw);
#if HWY_ARCH_X86
      asm("" : "+v"(sum));  // Or else the products wait for each other, in more registers.
#endif
      return sum;
    } else {
      return Sum(hn::SumOfMulQuadAccumulate(DI(), as<uint8_t>(kSignedRows ? lanes : row),
                                            as<int8_t>(kSignedRows ? row : lanes), vector_of(sum))
                     .raw);
    }
  }
  static HWY_INLINE Words finish(Sum sum) { return hn::ConvertTo(DF(), vector_of(sum)); }
};

template <Spread kSpread>
using UnsignedRows = Bytes<kSpread, false>;
template <Spread kSpread>
using UnsignedLanes = Bytes<kSpread, true>;

}  // namespace

const MicroKernels& target_integer_kernels(Arithmetic arithmetic, Spread spread) {
  return arithmetic == Arithmetic::u8_rows_s8_lanes ? kernels_of<UnsignedRows>(spread)
                                                    : kernels_of<UnsignedLanes>(spread);
}

}  // namespace plait::cpu::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::matmul {

#ifdef PLAIT_VNNI_TARGET
namespace N_AVX3_ZEN4 = N_AVX3_DL;
#endif

bool has_byte_dot_products(Isa isa) {
  static const bool has_vnni = (hwy::SupportedTargets() & (HWY_AVX3_DL | HWY_AVX3_ZEN4)) != 0;
  return isa >= Isa::avx512 && has_vnni;
}

const MicroKernels& integer_kernels(Isa isa, Arithmetic arithmetic, Spread spread) {
  const Isa target = has_byte_dot_products(isa) ? Isa::avx512_bf16 : isa;
  return PLAIT_DISPATCH(target, target_integer_kernels)(arithmetic, spread);
}

}  // namespace plait::cpu::matmul
#endif
