// Packs two vectors of floats into one of bf16 pairs, the form that the dot product takes.

// Highway includes this header once for each target.
#if defined(PLAIT_ATTENTION_PAIRS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_ATTENTION_PAIRS_INL_HPP
#undef PLAIT_ATTENTION_PAIRS_INL_HPP
#else
#define PLAIT_ATTENTION_PAIRS_INL_HPP
#endif

#include "backends/cpu/kernels/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// Lane i of the result holds first[i] in its low half and second[i] in its high half.
HWY_INLINE VF PairUp(VF first, VF second) {
  const hn::Repartition<hwy::bfloat16_t, DF> halves;
  const hn::Repartition<uint16_t, DF> d16;
  const auto both = hn::BitCast(d16, hn::OrderedDemote2To(halves, first, second));
  const auto upper = hn::ConcatUpperUpper(d16, both, both);
  return hn::BitCast(DF(), hn::InterleaveWholeLower(d16, both, upper));
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
