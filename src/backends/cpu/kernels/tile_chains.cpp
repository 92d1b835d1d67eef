// Runs any chain, by covering its tile with blocks and interpreting its stages on each.
#include <utility>

#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_stages.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_chains.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_steps-inl.hpp"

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

// A block is half of the vector registers, which is enough work for a stage to hide the jump to the
// next.
constexpr int kVectors = kMasksAreFree || HWY_ARCH_ARM_A64 ? 16 : 8;
constexpr Cover kLong{1, kVectors, false}, kSquare{4, kVectors / 4, kMasksAreFree},
    kTall{8, kVectors / 8, kMasksAreFree}, kSmall{1, kMaskedVectors, true};

// Rows [top, bottom) and lanes [left, right) of a tile.
struct Area {
  int64_t top, bottom, left, right;
};

template <Stage::Spec kSpec, Cover kCover>
HWY_INLINE void RunOrPrefetch(const Stage& stage, const Place* places, const Lookahead& lookahead,
                              const Cursor& at, VF (&running)[kCover.size()]) {
  constexpr int kParts = prefetch_parts(kLanes);
  if constexpr (kSpec.kind != Stage::Kind::prefetch) {
    RunStage<kSpec, kCover>(Arguments(stage, places), at, running);
  } else if constexpr (kCover.rows >= kParts) {
    constexpr Cover kPart{kCover.rows / kParts, kCover.vectors, false};
    lookahead.Fetch<kPart>(at.row + int64_t{kSpec.position} * kPart.rows, at.lane);
  } else if constexpr (kCover.vectors >= 2 * kParts) {
    constexpr Cover kPart{1, kCover.vectors / kParts, false};
    lookahead.Fetch<kPart>(at.row, at.lane + kSpec.position * kPart.lanes());
  } else if constexpr (kSpec.position == 0) {
    lookahead.Fetch<kCover>(at.row, at.lane);
  }
}

template <Cover kCover>
HWY_INLINE void RunStages(const Stage* stage, const Stage* end, const Place* places,
                          const Lookahead& lookahead, const Cursor& at,
                          VF (&running)[kCover.size()]) {
  do {
    switch (stage->code) {
#define PLAIT_CASE(code)                                                                \
  case code:                                                                            \
    if constexpr ((code) < kStageCount)                                                 \
      RunOrPrefetch<kStageSpecs[code], kCover>(*stage, places, lookahead, at, running); \
    break;
      PLAIT_EACH_CODE(PLAIT_CASE)  // NOLINT(bugprone-branch-clone)
#undef PLAIT_CASE
      default:
        std::unreachable();
    }
  } while (++stage != end);
}

template <Cover kCover>
HWY_NOINLINE void Sweep(const TileOp& op, const Place* places, const Area& area) {
  const auto [top, bottom, left, right] = area;
  const Stage *const first = op.stages.data(), *const end = first + op.stages.size();
  const Lookahead lookahead(op, places);
  Cursor at{};
  for (at.row = top; at.row < bottom; at.row += kCover.rows) {
    for (at.lane = left; at.lane < right; at.lane += kCover.lanes()) {
      const int64_t count =
          kCover.masked ? HWY_MIN(kCover.lanes(), right - at.lane) : kCover.lanes();
      if (kCover.masked && count != at.count) {
        Repeat<kMaskedVectors>(
            PLAIT_EACH(v) { at.masks[v] = hn::FirstN(DF(), HWY_MAX(count - v * kLanes, 0)); });
      }
      at.count = count;
      VF running[kCover.size()];
      Repeat<kCover.size()>(PLAIT_EACH(v) { running[v] = hn::Undefined(DF()); });
      RunStages<kCover>(first, end, places, lookahead, at, running);
    }
  }
}

template <Cover kCover>
HWY_INLINE void SweepIfAny(const TileOp& op, const Place* places, const Area& area) {
  if (area.top < area.bottom && area.left < area.right) Sweep<kCover>(op, places, area);
}

HWY_INLINE int64_t RoundDown(int64_t value, int64_t unit) { return value / unit * unit; }

// Takes the largest blocks that fit.
void Interpret(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  if (rows == 1 && lanes <= kLanes) return Sweep<Cover{1, 1, true}>(op, places, {0, 1, 0, lanes});
  if (lanes % kLong.lanes() != 0) JoinRows(op, places, rows, lanes);
  const int64_t fours = RoundDown(rows, kSquare.rows), tall = RoundDown(rows, kTall.rows);
  int64_t left = RoundDown(lanes, kLong.lanes());
  // Going back for the ends of rows confuses the prefetchers, and totals take four rows at once.
  const bool square = op.reduces_rows || (left < lanes && lanes < 2 * kLong.lanes());
  SweepIfAny<kLong>(op, places, {square ? fours : 0, rows, 0, left});
  SweepIfAny<kSmall>(op, places, {fours, rows, left, lanes});
  if (fours == 0) return;

  if (square) left = 0;
  const int64_t whole = RoundDown(lanes, kSquare.lanes());
  if constexpr (kMasksAreFree) {
    const bool thin_end = tall > 0 && lanes - whole <= kTall.lanes() && whole <= kLong.lanes();
    SweepIfAny<kSquare>(op, places, {0, fours, left, thin_end ? whole : lanes});
    if (!thin_end) return;
    SweepIfAny<kTall>(op, places, {0, tall, whole, lanes});
    SweepIfAny<kSquare>(op, places, {tall, fours, whole, lanes});
  } else {
    constexpr Cover kEdge{4, 1, true};
    const int64_t vectors = RoundDown(lanes, kTall.lanes());
    SweepIfAny<kSquare>(op, places, {0, fours, left, whole});
    SweepIfAny<kTall>(op, places, {0, tall, whole, vectors});
    SweepIfAny<kEdge>(op, places, {0, tall, vectors, lanes});
    SweepIfAny<kEdge>(op, places, {tall, fours, whole, lanes});
  }
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

void choose_chain(Isa isa, TileOp& op) {
  const bool has_total = std::ranges::any_of(
      op.stages, [](const Stage& stage) { return reduces(kStageSpecs[stage.code]); });
  const auto find_compiled = has_total ? reducing_chain_op : mapping_chain_op;
  op.run = find_compiled(isa, op.stages);
  if (!op.run && isa == Isa::avx512_bf16) op.run = find_compiled(Isa::avx512, op.stages);
  op.is_compiled = op.run != nullptr;
  if (!op.is_compiled) op.run = PLAIT_DISPATCH(isa, Interpret);
}

}  // namespace plait::cpu
#endif
