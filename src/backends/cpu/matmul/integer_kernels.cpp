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

template <Spread kSpread>
struct UnsignedRows : WordLoads<kSpread> {
  static constexpr bool kPacksWords = true;
  using Integers = hn::RebindToSigned<Floats>;
  // Highway's own vector has 64-bit lanes underneath, and GCC would keep each sum in both forms.
  using Sum [[gnu::vector_size(kLanes * kWordBytes)]] = int32_t;
  using Raw = decltype(hn::Vec<Integers>::raw);

  static HWY_INLINE Sum zero() { return Sum{}; }
  static HWY_INLINE Sum add_product(Words row, Words lanes, Sum sum) {
    return Sum(hn::SumOfMulQuadAccumulate(Integers(),
                                          hn::BitCast(hn::Repartition<uint8_t, Floats>(), row),
                                          hn::BitCast(hn::Repartition<int8_t, Floats>(), lanes),
                                          hn::Vec<Integers>{Raw(sum)})
                   .raw);
  }
  static HWY_INLINE Words finish(Sum sum) {
    return hn::ConvertTo(Floats(), hn::Vec<Integers>{Raw(sum)});
  }
};

template <Spread kSpread>
struct UnsignedLanes : UnsignedRows<kSpread> {
  using Sum = typename UnsignedRows<kSpread>::Sum;
  static HWY_INLINE Sum add_product(Words row, Words lanes, Sum sum) {
    return UnsignedRows<kSpread>::add_product(lanes, row, sum);
  }
};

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
