// Runs any chain, by interpreting its stages.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_stages.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_chains.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_covers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

// Cases cannot come from a template, so there are simply enough of them.
// clang-format off
#define PLAIT_TEN(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7) X(n##8) X(n##9)
#define PLAIT_EACH_CODE(X)                                                                        \
  PLAIT_TEN(X, ) PLAIT_TEN(X, 1) PLAIT_TEN(X, 2) PLAIT_TEN(X, 3) PLAIT_TEN(X, 4) PLAIT_TEN(X, 5)  \
  PLAIT_TEN(X, 6) PLAIT_TEN(X, 7) PLAIT_TEN(X, 8) PLAIT_TEN(X, 9) PLAIT_TEN(X, 10)                \
  PLAIT_TEN(X, 11) PLAIT_TEN(X, 12) PLAIT_TEN(X, 13) PLAIT_TEN(X, 14)
// clang-format on
static_assert(kStageCount <= 150);

class Interpreted {
 public:
  Interpreted(const TileOp& op, const Place* places)
      : first_(op.stages.data()),
        end_(first_ + op.stages.size()),
        places_(places),
        lookahead_(op, places) {}

  template <Cover kCover>
  HWY_INLINE void Run(const Cursor& at, VF (&running)[kCover.size()]) const {
    const Stage* stage = first_;
    do {
      switch (stage->code) {
#define PLAIT_CASE(code)                                                                        \
  case code:                                                                                    \
    if constexpr ((code) < kStageCount) RunOne<kStageSpecs[code], kCover>(*stage, at, running); \
    break;
        PLAIT_EACH_CODE(PLAIT_CASE)  // NOLINT(bugprone-branch-clone)
#undef PLAIT_CASE
        default:
          __builtin_unreachable();
      }
    } while (++stage != end_);
  }

 private:
  template <Stage::Spec kSpec, Cover kCover>
  HWY_INLINE void RunOne(const Stage& stage, const Cursor& at, VF (&running)[kCover.size()]) const {
    if constexpr (kSpec.kind != Stage::Kind::prefetch) {
      RunStage<kSpec, kCover>(Arguments(stage, places_), at, running);
    } else if constexpr (kCover.rows >= kPrefetchParts) {
      constexpr Cover kPart{kCover.rows / kPrefetchParts, kCover.vectors, false};
      lookahead_.Fetch<kPart>(at.row + int64_t{kSpec.position} * kPart.rows, at.lane);
    } else if constexpr (kCover.vectors >= 2 * kPrefetchParts) {
      constexpr Cover kPart{1, kCover.vectors / kPrefetchParts, false};
      lookahead_.Fetch<kPart>(at.row, at.lane + kSpec.position * kPart.lanes());
    } else if constexpr (kSpec.position == 0) {
      lookahead_.Fetch<kCover>(at.row, at.lane);
    }
  }

  const Stage *first_, *end_;
  const Place* places_;
  Lookahead lookahead_;
};

constexpr TileFn kInterpreter = Chain<Interpreted>;

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

void choose_chain(Isa isa, TileOp& op) {
  const bool has_total = std::ranges::any_of(
      op.stages, [](const Stage& stage) { return reduces(kStageSpecs[stage.code]); });
  op.run = (has_total ? reducing_chain_op : mapping_chain_op)(isa, op.stages);
  op.is_interpreted = op.run == nullptr;
  if (op.is_interpreted) op.run = *PLAIT_DISPATCH(isa, kInterpreter);
}

}  // namespace plait::cpu
#endif
