// Register tiles for f32, bf16 and f16. All of them sum in f32.
#include "backends/cpu/kernels/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul/real_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/convert-inl.hpp"
#include "backends/cpu/matmul/micro_kernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::matmul::HWY_NAMESPACE {
namespace {

template <Spread kSpread>
struct Singles : WordLoads<kSpread> {
  using Sum = Words;
  static HWY_INLINE Sum add_product(Words row, Words lanes, Sum sum) {
    return hn::MulAdd(row, lanes, sum);
  }
  static HWY_INLINE Words finish(Sum sum) { return sum; }
};

using Halves = hn::Repartition<hwy::bfloat16_t, DF>;

HWY_INLINE Words half_of_pairs(Words pairs, bool odd) {
  const auto halves = hn::BitCast(Halves(), pairs);
  return odd ? hn::PromoteOddTo(DF(), halves) : hn::PromoteEvenTo(DF(), halves);
}

template <Spread kSpread>
struct Pairs : Singles<kSpread> {
  static constexpr bool kPacksWords = true;
  static constexpr int kParts = HWY_NATIVE_DOT_BF16 ? 1 : 2;
  static HWY_INLINE Words part_of_row(Words words, int part) {
    return kParts == 1 ? words : half_of_pairs(words, part == 0);
  }
  static HWY_INLINE Words part_of_lanes(Words words, int part) { return part_of_row(words, part); }
  static HWY_INLINE Words add_product(Words row, Words lanes, Words sum) {
    if constexpr (kParts > 1) return hn::MulAdd(row, lanes, sum);
    Words unused = hn::Zero(DF());
    sum = hn::ReorderWidenMulAccumulate(DF(), hn::BitCast(Halves(), row),
                                        hn::BitCast(Halves(), lanes), sum, unused);
    return hn::RearrangeToOddPlusEven(sum, unused);
  }
};

template <DType kHalf>
struct HalfLanes : Singles<Spread::one> {
  static constexpr int kLaneBytes = sizeof(uint16_t);
  static HWY_INLINE Words load_lanes(const std::byte* at, int) { return LoadF32<kHalf>(at); }
};

struct PairLanes : Singles<Spread::one> {
  static constexpr int kStepsPerLoad = 2;
  static HWY_INLINE Words load_lanes(const std::byte* at, int step) {
    return half_of_pairs(Singles::load_lanes(at), step == 1);
  }
};

template <DType kHalf>
struct HalfRows : Singles<Spread::vector> {
  static constexpr int kRowStepBytes = kLanes * sizeof(uint16_t);
  static HWY_INLINE Words load_row(const std::byte* at) { return LoadF32<kHalf>(at); }
};

}  // namespace

Registers target_registers() { return {kLanes, kTileVectors}; }

const MicroKernels& target_real_kernels(Arithmetic arithmetic, Spread spread) {
  switch (arithmetic) {
    case Arithmetic::bf16_pairs:
      return kernels_of<Pairs>(spread);
    case Arithmetic::f16_lanes:
      return kernels_of<HalfLanes<DType::f16>>();
    case Arithmetic::bf16_lanes:
      return kernels_of<HalfLanes<DType::bf16>>();
    case Arithmetic::bf16_pair_lanes:
      return kernels_of<PairLanes>();
    case Arithmetic::f16_rows:
      return kernels_of<HalfRows<DType::f16>>();
    case Arithmetic::bf16_rows:
      return kernels_of<HalfRows<DType::bf16>>();
    default:
      return kernels_of<Singles>(spread);
  }
}

}  // namespace plait::cpu::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::matmul {

Registers registers_of(Isa isa) { return PLAIT_DISPATCH(isa, target_registers)(); }

const MicroKernels& real_kernels(Isa isa, Arithmetic arithmetic, Spread spread) {
  return PLAIT_DISPATCH(isa, target_real_kernels)(arithmetic, spread);
}

}  // namespace plait::cpu::matmul
#endif
