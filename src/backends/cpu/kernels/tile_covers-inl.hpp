// Covers a tile with blocks, and runs a chain's stages on each. A block is half of the vector
// registers, which is enough work for a stage to hide the jump to the next.

// Highway includes this header once for each target.
#if defined(PLAIT_TILE_COVERS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_TILE_COVERS_INL_HPP
#undef PLAIT_TILE_COVERS_INL_HPP
#else
#define PLAIT_TILE_COVERS_INL_HPP
#endif

#include "backends/cpu/kernels/tile_steps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

constexpr int kVectors = kMasksAreFree || HWY_ARCH_ARM_A64 ? 16 : 8;
constexpr Cover kLong{1, kVectors, false}, kSquare{4, kVectors / 4, kMasksAreFree},
    kTall{8, kVectors / 8, kMasksAreFree}, kSmall{1, kMaskedVectors, true};

// Rows [top, bottom) and lanes [left, right) of a tile.
struct Area {
  int64_t top, bottom, left, right;
};

template <class Stages, Cover kCover>
HWY_NOINLINE void Sweep(const TileOp& op, const Place* places, const Area& area) {
  const auto [top, bottom, left, right] = area;
  const Stages stages(op, places);
  Cursor at{};
  for (at.row = top; at.row < bottom; at.row += kCover.rows) {
    for (at.lane = left; at.lane < right; at.lane += kCover.lanes()) {
      const int64_t count =
          kCover.masked ? HWY_MIN(kCover.lanes(), right - at.lane) : kCover.lanes();
      if (kCover.masked && count != at.count) {
        for (int v = 0; v < kMaskedVectors; ++v)
          at.masks[v] = hn::FirstN(DF(), HWY_MAX(count - v * kLanes, 0));
      }
      at.count = count;
      VF running[kCover.size()];
      for (VF& vector : running) vector = hn::Undefined(DF());
      stages.template Run<kCover>(at, running);
    }
  }
}

template <class Stages, Cover kCover>
HWY_INLINE void SweepIfAny(const TileOp& op, const Place* places, const Area& area) {
  if (area.top < area.bottom && area.left < area.right) Sweep<Stages, kCover>(op, places, area);
}

HWY_INLINE int64_t RoundDown(int64_t value, int64_t unit) { return value / unit * unit; }

// Takes the largest blocks that fit.
template <class Stages>
void Chain(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  if (op.has_room && lanes <= 2 * kLanes)
    return Sweep<Stages, Cover{1, 1, false}>(op, places, {0, 1, 0, lanes});
  if (lanes % kLong.lanes() != 0) JoinRows(op, places, rows, lanes);
  const int64_t fours = RoundDown(rows, kSquare.rows), tall = RoundDown(rows, kTall.rows);
  int64_t left = RoundDown(lanes, kLong.lanes());
  // Going back for the ends of rows confuses the prefetchers, and totals take four rows at once.
  const bool square = op.reduces_rows || (left < lanes && lanes < 2 * kLong.lanes());
  SweepIfAny<Stages, kLong>(op, places, {square ? fours : 0, rows, 0, left});
  SweepIfAny<Stages, kSmall>(op, places, {fours, rows, left, lanes});
  if (fours == 0) return;

  if (square) left = 0;
  const int64_t whole = RoundDown(lanes, kSquare.lanes());
  if constexpr (kMasksAreFree) {
    const bool thin_end = tall > 0 && lanes - whole <= kTall.lanes() && whole <= kLong.lanes();
    SweepIfAny<Stages, kSquare>(op, places, {0, fours, left, thin_end ? whole : lanes});
    if (!thin_end) return;
    SweepIfAny<Stages, kTall>(op, places, {0, tall, whole, lanes});
    SweepIfAny<Stages, kSquare>(op, places, {tall, fours, whole, lanes});
  } else {
    constexpr Cover kEdge{4, 1, true};
    const int64_t vectors = RoundDown(lanes, kTall.lanes());
    SweepIfAny<Stages, kSquare>(op, places, {0, fours, left, whole});
    SweepIfAny<Stages, kTall>(op, places, {0, tall, whole, vectors});
    SweepIfAny<Stages, kEdge>(op, places, {0, tall, vectors, lanes});
    SweepIfAny<Stages, kEdge>(op, places, {tall, fours, whole, lanes});
  }
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
