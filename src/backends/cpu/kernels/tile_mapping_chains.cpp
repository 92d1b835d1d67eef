// The commonest chains without a reduction, compiled whole: activations, epilogues, and the last
// passes of norms and softmax.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_stages.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_mapping_chains.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using namespace stages;
constexpr Stage::Spec kAtLeast{.kind = bound, .fn = Fn::max, .splats = 1};
constexpr Stage::Spec kAtMost{.kind = bound, .fn = Fn::min, .splats = 1};
constexpr Stage::Spec kLeak{.kind = leak, .fn = Fn::select, .splats = 1};
constexpr Stage::Spec kLeakByLane{leak, Fn::select};
constexpr Stage::Spec kReadSplat{.kind = load, .splats = 1};
constexpr Stage::Spec kOrSplat{.kind = apply, .fn = Fn::select, .splats = 2};
constexpr Stage::Spec kOnto{.kind = multiply_add, .position = 2};
constexpr Stage::Spec kScaledOnto{.kind = multiply_add, .position = 2, .splats = 2};
template <DType kType>
constexpr Stage::Spec kRoundTo{store, Fn::round, kType};

// clang-format off
template <DType kFrom, DType kTo, Stage::Spec... kSpecs>
using Between = Compiled<kReadAs<kFrom>, kSpecs..., kWriteAs<kTo>>;

template <DType kFrom, DType kTo>
using Activations = AnyOf<
    Between<kFrom, kTo, kAtLeast>,
    Between<kFrom, kTo, kLeak>,
    Between<kFrom, kTo, Stage::Spec{apply, Fn::hard_swish}>,
    Between<kFrom, kTo, Stage::Spec{apply, Fn::sigmoid}>,
    Between<kFrom, kTo, Stage::Spec{apply, Fn::silu}>,
    Between<kFrom, kTo, Stage::Spec{apply, Fn::gelu_erf}>,
    Between<kFrom, kTo, Stage::Spec{apply, Fn::gelu_tanh}>>;

template <DType kType, Fn... kFns>
using Unary = AnyOf<Between<kType, kType, Stage::Spec{apply, kFns}>...>;

template <DType kType>
using Binary = AnyOf<
    Between<kType, kType, kRaise>,
    Between<kType, kType, Stage::Spec{apply, Fn::add, kType}>,
    Between<kType, kType, Stage::Spec{apply, Fn::mul, kType}>>;

// With a small operand that was widened beforehand, and after a sum down columns.
template <DType kType>
using OnHalves = AnyOf<
    Binary<kType>,
    Between<kType, kType, kScale>,
    Between<kType, kType, kPlus>,
    Between<kType, kType, kTimes>,
    Between<DType::f32, kType, kMinus, kTimes>>;

template <DType kTo>
using Normalising = AnyOf<
    Between<DType::f32, kTo, kScale>,
    Between<DType::f32, kTo, kScale, kTimes>,
    Between<DType::f32, kTo, kShift, kShift>,
    Between<DType::f32, kTo, kShift, kScale, kAffine>>;

// The last pass of a group or batch norm, on planar and on channels-last images.
template <DType kType>
using OnImages = AnyOf<
    Between<kType, kType, kRowAffine>,
    Between<kType, kType, kAffine>,
    Between<kType, kType, kShift, kScale, kRowAffine>,
    Between<kType, kType, kMinus, kTimes, kAffine>>;

using Chains = AnyOf<
    OnImages<DType::f32>, OnImages<DType::bf16>,
    Activations<DType::f32, DType::f32>, Activations<DType::bf16, DType::bf16>,
    Activations<DType::f32, DType::bf16>,
    Unary<DType::f32, Fn::abs, Fn::neg, Fn::sign, Fn::mish, Fn::softplus, Fn::sqrt, Fn::rsqrt, Fn::exp, Fn::log, Fn::log1p, Fn::tanh, Fn::erf>,
    Unary<DType::bf16, Fn::rsqrt, Fn::exp, Fn::tanh>,
    Unary<DType::f16, Fn::rsqrt, Fn::hard_swish>,
    Binary<DType::f32>, OnHalves<DType::bf16>, OnHalves<DType::f16>,
    Normalising<DType::f32>, Normalising<DType::bf16>, Normalising<DType::f16>,
    Compiled<kRead, kMinus, kWrite>,
    Compiled<kRead, Stage::Spec{apply, Fn::div}, kWrite>,
    Between<DType::boolean, DType::f32, Stage::Spec{apply, Fn::select}>,
    // The gradients of abs, ReLU and GELU.
    Compiled<kRead, Stage::Spec{apply, Fn::sign}, kTimes, kWrite>,
    Compiled<kReadSplat, Stage::Spec{apply, Fn::lt}, kOrSplat, kWrite>,
    Compiled<kRead, kIsAtMost, kSplatOr, kWrite>,
    Compiled<kRead, kSquared, kScale, kExp, kScale, kWrite,
             kRead, kScale, Stage::Spec{apply, Fn::erf}, kRowAffine, kOnto, kTimes, kWrite>,
    Between<DType::u8, DType::f32>,
    Between<DType::f32, DType::s32>,
    Between<DType::f32, DType::bf16>,
    Between<DType::bf16, DType::f32>,
    Between<DType::f32, DType::bf16, kPlus>,
    Compiled<kRead, kPlus, kAtLeast, kWrite>,
    Compiled<kRead, kRaise, kAtLeast, kWrite>,
    Compiled<kRead, kLeakByLane, kWrite>,
    Compiled<kRead, kPlus, kLeak, kWrite>,
    Compiled<kRead, kRaise, kLeak, kWrite>,
    // The epilogues of mobile networks, whose depthwise convolutions leave their bias to them.
    Compiled<kRead, kAtLeast, kAtMost, kWrite>,
    Compiled<kRead, kPlus, kAtLeast, kAtMost, kWrite>,
    Compiled<kRead, kPlus, Stage::Spec{apply, Fn::silu}, kWrite>,
    Compiled<kRead, kPlus, Stage::Spec{apply, Fn::gelu_erf}, kWrite>,
    // A batch norm and what follows it, where no convolution can take it into its weights.
    Compiled<kRead, kAffine, kAtLeast, kWrite>,
    Compiled<kRead, kRowAffine, kAtLeast, kWrite>,
    Compiled<kRead, kRowAffine, kPlus, kWrite>,
    Compiled<kRead, kScale, kRowAffine, kAtLeast, kWrite>,
    Compiled<kRead, kShift, kScale, kWrite>,
    Compiled<kRead, kShift, kExp, kScale, kWrite>,
    Compiled<kRead, kMinus, kExp, kTimes, kWrite>,
    Compiled<kRead, kMinus, kMinus, kWrite>,
    // Quantising, dequantising, and a batch norm and ReLU between the two.
    Compiled<kRead, kScale, kRoundTo<DType::s8>>,
    Compiled<kRead, kRowAffine, kRoundTo<DType::u8>>,
    Compiled<kRead, kScale, kRoundTo<DType::u8>>,
    Compiled<kRead, kTimes, kRoundTo<DType::s8>>,
    Between<DType::s8, DType::f32, kScale>,
    Between<DType::u8, DType::f32, kScale>,
    Between<DType::u8, DType::f32, kShift, kScale>,
    Compiled<kReadAs<DType::s8>, kScale, kAffine, kAtLeast, kScale, kRoundTo<DType::s8>>,
    // The epilogues of a quantised convolution with a ReLU, without a bias and with one.
    Compiled<kRead, kTimes, kAtLeast, kScale, kRoundTo<DType::u8>>,
    Compiled<kRead, kAffine, kAtLeast, kScale, kRoundTo<DType::u8>>,
    // The gradients of softmax, and of layer and batch norms.
    Compiled<kRead, kShift, kTimes, kWrite>,
    Compiled<kRead, kMinus, kTimes, kWrite>,
    Compiled<kRead, kShift, kRowAffine, kScaledOnto, kWrite>,
    Compiled<kRead, kMinus, kAffine, kOnto, kWrite>,
    Compiled<kRead, kShift, kScale, Stage::Spec{.kind = apply, .fn = Fn::sub, .position = 1}, kShift, kScale, kWrite>>;
// clang-format on

TileFn MappingChain(const std::vector<Stage>& stages) { return Find<Chains>(stages); }

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

TileFn mapping_chain_op(Isa isa, const std::vector<Stage>& stages) {
  return PLAIT_DISPATCH(isa, MappingChain)(stages);
}

}  // namespace plait::cpu
#endif
