// The blocks of vectors in which a chain goes through a tile.

// Highway includes this header once for each target.
#if defined(PLAIT_TILE_BLOCKS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_TILE_BLOCKS_INL_HPP
#undef PLAIT_TILE_BLOCKS_INL_HPP
#else
#define PLAIT_TILE_BLOCKS_INL_HPP
#endif

#include "backends/cpu/kernels/convert-inl.hpp"
#include "backends/cpu/kernels/tile_ops.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

constexpr bool kMasksAreFree = HWY_TARGET <= HWY_AVX3;
constexpr int kMaskedVectors = kMasksAreFree ? 4 : 1;

// Calls `body` with 0 to kCount - 1. The running vectors stay in registers only if each index is a
// constant.
template <int kCount, class Body>
HWY_INLINE void Repeat(const Body& body) {
  if constexpr (kCount > 1) Repeat<kCount - 1>(body);
  body(kCount - 1);
}
#define PLAIT_EACH(v) [&](int v) HWY_ATTR __attribute__((always_inline))

// The shape of a block. A masked one may have any number of lanes up to its width.
struct Cover {
  int rows, vectors;
  bool masked;

  constexpr int size() const { return rows * vectors; }
  constexpr int64_t lanes() const { return vectors * kLanes; }
};

// Where a block starts, and how many of its lanes count.
struct Cursor {
  int64_t row, lane, count;
  hn::Mask<DF> masks[kMaskedVectors];  // For each vector of a row, in a masked block.
};

// Makes one row of a tile whose rows follow each other in every place of the chain.
HWY_INLINE void JoinRows(const TileOp& op, const Place* places, int64_t& rows, int64_t& lanes) {
  if (rows == 1) return;
  for (const Stage& stage : op.stages) {
    for (int i = 0; i < stage.place_count; ++i) {
      if (places[stage.places[i]].row_step != lanes * stage.lane_bytes[i]) return;
    }
  }
  lanes *= rows;
  rows = 1;
}

// An op's prefetches, a block at a time.
class Lookahead {
 public:
  HWY_INLINE Lookahead(const TileOp& op, const Place* places) : to_l1_(op.prefetches_to_l1) {
    for (const auto& [place, lane_bytes, ahead] : op.prefetches)
      streams_[count_++] = {{places[place].at + ahead, places[place].row_step}, lane_bytes};
  }

  template <Cover kCover>
  HWY_INLINE void Fetch(int64_t row, int64_t lane) const {
    constexpr int kLines = HWY_MAX(kCover.lanes() / 16, 1);  // Of f32.
    HWY_UNROLL(1)
    for (int i = 0; i < count_; ++i) {
      const auto& [place, lane_bytes] = streams_[i];
      const char* first = place.row<char>(row) + lane * lane_bytes;
      if (lane_bytes == 4 || kLines == 1) {
        FetchLines<kCover.rows, kLines>(first, place.row_step, 64);
      } else if (lane_bytes < 4) {
        FetchLines<kCover.rows, HWY_MAX(kLines / 2, 1)>(first, place.row_step, 32 * lane_bytes);
      } else {
        FetchLines<kCover.rows, kLines>(first, place.row_step, 16 * lane_bytes);
      }
    }
  }

 private:
  template <int kRows, int kLines>
  HWY_INLINE void FetchLines(const char* first, int64_t row_step, int64_t step) const {
    const auto line = PLAIT_EACH(i) { return first + i / kLines * row_step + i % kLines * step; };
    if (HWY_LIKELY(to_l1_)) {
      Repeat<kRows * kLines>(PLAIT_EACH(i) { __builtin_prefetch(line(i), 0, 3); });
    } else {
      Repeat<kRows * kLines>(PLAIT_EACH(i) { __builtin_prefetch(line(i), 0, 2); });
    }
  }

  struct Stream {
    Place place;
    int64_t lane_bytes;
  };
  Stream streams_[TileOp::kMostPrefetches];
  int count_ = 0;
  bool to_l1_;
};

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
