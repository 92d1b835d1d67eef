// The chains that reductions, dot products, norms and softmax come down to, compiled whole. They do
// so little work that interpreting them would take as long again.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_stages.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_reducing_chains.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using namespace stages;
constexpr Stage::Spec kSum{reduce_lanes, Fn::add}, kMaximum{reduce_lanes, Fn::max};
constexpr Stage::Spec kColumnSum{reduce_rows, Fn::add}, kColumnMaximum{reduce_rows, Fn::max};

// clang-format off
template <DType kType>
using OnReals = AnyOf<
    Compiled<kReadAs<kType>, kSum>,
    Compiled<kReadAs<kType>, kMaximum>,
    Compiled<kReadAs<kType>, kColumnSum>,
    Compiled<kReadAs<kType>, kColumnMaximum>,
    Compiled<kReadAs<kType>, kSquared, kSum>,
    Compiled<kReadAs<kType>, kSquared, kColumnSum>,
    Compiled<kReadAs<kType>, Stage::Spec{apply, Fn::mul, kType}, kSum>>;

// These keep the widened row for the passes that follow.
template <DType kType>
using OnHalves = AnyOf<
    OnReals<kType>,
    Compiled<kReadAs<kType>, kTimes, kSum>,
    Compiled<kReadAs<kType>, kWrite, kSum>,
    Compiled<kReadAs<kType>, kWrite, kMaximum>,
    Compiled<kReadAs<kType>, kWrite, kSquared, kSum>,
    Compiled<kReadAs<kType>, kWrite, kReadAs<kType>, kWrite, kTimes, kColumnSum>>;

template <DType kType>
using Deviations = AnyOf<
    Compiled<kReadAs<kType>, kShift, kSquared, kSum>,
    Compiled<kReadAs<kType>, kMinus, kSquared, kColumnSum>>;

using Chains = AnyOf<
    OnReals<DType::f32>, OnHalves<DType::bf16>, OnHalves<DType::f16>,
    Compiled<kRead, Stage::Spec{reduce_lanes, Fn::min}>,
    Compiled<kRead, Stage::Spec{reduce_rows, Fn::min}>,
    // Norms.
    Deviations<DType::f32>, Deviations<DType::bf16>,
    Compiled<kRead, kPlus, kWrite, kSum>,
    Compiled<kRead, kPlus, kWrite, kSquared, kSum>,
    Compiled<kRead, kPlus, kPlus, kWrite, kSum>,
    Compiled<kRead, kRaise, kWrite, kSum>,
    Compiled<kRead, kShift, kWrite, kSquared, kSum>,
    // Softmax and its gradient.
    Compiled<kRead, kShift, kExp, kSum>,
    Compiled<kRead, kShift, kExp, kWrite, kSum>,
    Compiled<kRead, kMinus, kExp, kColumnSum>,
    Compiled<kRead, kMinus, kExp, kWrite, kColumnSum>,
    Compiled<kRead, kTimes, kColumnSum>,
    // The gradients of layer and batch norms.
    Compiled<kRead, kTimes, kWrite, kSum, kRead, kShift, kTimes, kSum>,
    Compiled<kRead, kShift, kScale, kTimes, kColumnSum, kRead, kColumnSum>,
    Compiled<kRead, kSum, kRead, kShift, kTimes, kSum>,
    Compiled<kRead, kTimes, kWrite, kSum, kRead, kShift, kScale, kWrite, kTimes, kSum>,
    Compiled<kRead, kIsAtMost, kSplatOr, kWrite, kSum, kRead, kShift, kTimes, kSum>,
    Compiled<kRead, kColumnSum, kRead, kMinus, kTimes, kColumnSum>>;
// clang-format on

TileFn ReducingChain(const std::vector<Stage>& stages) { return Find<Chains>(stages); }

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

TileFn reducing_chain_op(Isa isa, const std::vector<Stage>& stages) {
  return PLAIT_DISPATCH(isa, ReducingChain)(stages);
}

}  // namespace plait::cpu
#endif
