// Runs a chain whose stages are known when Plait is compiled. With no jumps to hide, its blocks are
// four vectors, and what a strip of rows shares stays in registers: its splats and its totals.

// Highway includes this header once for each target.
#if defined(PLAIT_TILE_STRIPS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_TILE_STRIPS_INL_HPP
#undef PLAIT_TILE_STRIPS_INL_HPP
#else
#define PLAIT_TILE_STRIPS_INL_HPP
#endif

#include <utility>

#include "backends/cpu/kernels/tile_steps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// A splat argument, for each row of a strip.
template <int kRows>
struct HeldSplats {
  VF rows[kRows];
  HWY_INLINE VF Load(int v) const { return rows[kRows == 1 ? 0 : v]; }
};

// One stage on its way along a strip. kDown strips go down, kRows at a time.
template <Stage::Spec kSpec, int kRows, bool kDown>
class Link {
 public:
  HWY_INLINE Link(const Arguments& arguments, int64_t row) : arguments_(arguments) {
    const Cursor at{};
    Repeat<4>(
        PLAIT_EACH(v) { totals_[v] = Splat(static_cast<float>(identity_of(kSpec.fn).real)); });
    Repeat<2>(PLAIT_EACH(i) {
      arguments_.places[i].at += row * arguments_.places[i].row_step;
      if (!Holds(i)) return;
      const Access<kStrip, DType::f32, true> splats(at, arguments_.places[i]);
      Repeat<kRows>(PLAIT_EACH(r) { splats_[i].rows[r] = splats.Load(r); });
    });
  }

  template <Cover kCover>
  HWY_INLINE void Run(const Cursor& at, VF (&running)[kCover.size()]) {
    if constexpr (kHoldsTotals) {
      Repeat<kCover.size()>(PLAIT_EACH(v) {
        const VF next = Evaluate<kSpec.fn>(running[v], totals_[v], totals_[v]);
        totals_[v] = kCover.masked && !kDown ? hn::IfThenElse(at.masks[0], next, totals_[v]) : next;
      });
    } else if constexpr (reduces(kSpec)) {
      RunStage<kSpec, kCover>(arguments_, at, running);
    } else {
      const auto first = ArgumentAt<kCover, 0>(at);
      const auto second = ArgumentAt<kCover, 1>(at);
      Repeat<kCover.size()>(
          PLAIT_EACH(v) { running[v] = Step<kSpec>(running[v], v, first, second); });
    }
  }

  HWY_INLINE void Finish(const Cursor& at) const {
    constexpr Cover kTotals{kRows, 4 / kRows, false};
    if constexpr (kHoldsTotals && kDown) {
      ReduceRows<kSpec.fn, kTotals>(totals_, at, arguments_.places[0]);
    } else if constexpr (kHoldsTotals) {
      ReduceLanes<kSpec.fn, kTotals>(totals_, at, arguments_.places[0]);
    }
  }

 private:
  static constexpr Cover kStrip{kRows, 1, false};
  static constexpr bool kHoldsTotals =
      kSpec.kind == (kDown ? Stage::Kind::reduce_rows : Stage::Kind::reduce_lanes);
  static constexpr bool Holds(int argument) { return !kDown && (kSpec.splats >> argument & 1); }

  template <Cover kCover, int kIndex>
  HWY_INLINE auto ArgumentAt(const Cursor& at) const {
    if constexpr (Holds(kIndex)) {
      return splats_[kIndex];
    } else {
      return Argument<kSpec, kCover, kIndex>(arguments_.places[kIndex], at, arguments_.has_room);
    }
  }

  Arguments arguments_;  // From the first row of the strip.
  HeldSplats<kRows> splats_[2];
  VF totals_[4];
};

template <Stage::Spec... kSpecs>
class Compiled {
 public:
  static TileFn Find([[maybe_unused]] const std::vector<Stage>& stages) {
    [[maybe_unused]] static constexpr int kCodes[] = {code_of(kSpecs)...};
    constexpr bool kRoundsToBf16 =
        ((kSpecs.kind == Stage::Kind::store && kSpecs.dtype == DType::bf16) || ...);
    // The target with bf16 instructions takes all other chains from plain AVX-512.
    if constexpr (HWY_TARGET == HWY_AVX3_ZEN4 && !kRoundsToBf16) {
      return nullptr;
    } else {
      return std::ranges::equal(stages, kCodes, {}, &Stage::code) ? Run : nullptr;
    }
  }

  static void Run(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
    if constexpr (!kReduces) JoinRows(op, places, rows, lanes);
    Compiled chain(op, places);
    // The work that starts and ends a row is worth sharing while rows are short, but memory is
    // written fastest in order.
    constexpr int64_t kLongRow = kReduces ? 512 : (kSpecs.splats || ...) ? 128 : 64;
    if constexpr (kReducesRows) {
      if (lanes <= kNarrowTile) return chain.DescendAll(rows, lanes);
    }
    int64_t row = 0;
    if (kReducesRows || lanes < kLongRow) {
      for (; row + 4 <= rows; row += 4) chain.Cross<4>(row, lanes, kIndices);
    }
    for (; row < rows; ++row) chain.Cross<1>(row, lanes, kIndices);
  }

 private:
  static constexpr bool kReduces = (reduces(kSpecs) || ...);
  static constexpr bool kReducesRows = ((kSpecs.kind == Stage::Kind::reduce_rows) || ...);
  static constexpr int64_t kNarrowTile = 64;
  static constexpr std::make_index_sequence<sizeof...(kSpecs)> kIndices{};

  HWY_INLINE Compiled(const TileOp& op, const Place* places) : lookahead_(op, places) {
    Repeat<sizeof...(kSpecs)>(PLAIT_EACH(i) { arguments_[i] = Arguments(op.stages[i], places); });
  }

  template <Cover kCover, bool kDown = false, class... Links>
  HWY_INLINE void Block(const Cursor& at, int64_t first_row, Links&... links) const {
    // Narrow vectors fetch for several blocks at a time.
    constexpr int kFetchedLanes = kCover.vectors == 1 ? 16 : kDown ? kCover.lanes() : 64;
    constexpr Cover kFetched{kCover.rows, kFetchedLanes / kLanes, false};
    if (kFetched.vectors == kCover.vectors || at.lane % kFetched.lanes() == 0)
      lookahead_.Fetch<kFetched>(first_row + at.row, at.lane);
    VF running[kCover.size()];
    Repeat<kCover.size()>(PLAIT_EACH(v) { running[v] = hn::Undefined(DF()); });
    (links.template Run<kCover>(at, running), ...);
  }

  static HWY_INLINE void MaskUpTo(Cursor& at, int64_t lanes) {
    at.count = HWY_MIN(lanes - at.lane, kLanes);
    at.masks[0] = hn::FirstN(DF(), at.count);
  }

  template <int kRows, size_t... kIndex>
  HWY_INLINE void Cross(int64_t row, int64_t lanes, std::index_sequence<kIndex...>) const {
    constexpr Cover kWhole{kRows, 4 / kRows, false}, kEnd{kRows, 1, true};
    Cursor at{};
    [&](auto... links) HWY_ATTR __attribute__((always_inline)) {
      HWY_UNROLL(1)
      for (; at.lane + kWhole.lanes() <= lanes; at.lane += kWhole.lanes())
        Block<kWhole>(at, row, links...);
      HWY_UNROLL(1)
      for (; at.lane < lanes; at.lane += kLanes) {
        MaskUpTo(at, lanes);
        Block<kEnd>(at, row, links...);
      }
      (links.Finish(at), ...);
    }(Link<kSpecs, kRows, false>(arguments_[kIndex], row)...);
  }

  template <Cover kCover, size_t... kIndex>
  HWY_INLINE void Descend(Cursor& at, int64_t rows, std::index_sequence<kIndex...>) const {
    [&](auto... links) HWY_ATTR __attribute__((always_inline)) {
      HWY_UNROLL(1)
      for (at.row = 0; at.row + kCover.rows <= rows; at.row += kCover.rows)
        Block<kCover, true>(at, 0, links...);
      HWY_UNROLL(1)
      for (; kCover.rows > 1 && at.row < rows; ++at.row)
        Block<Cover{1, kCover.vectors, kCover.masked}, true>(at, 0, links...);
      (links.Finish(at), ...);
    }(Link<kSpecs, kCover.rows, true>(arguments_[kIndex], 0)...);
    at.lane += kCover.lanes();
  }

  // Wide strips read memory more nearly in order.
  HWY_INLINE void DescendAll(int64_t rows, int64_t lanes) const {
    Cursor at{};
    while (at.lane + 4 * kLanes <= lanes) Descend<Cover{1, 4, false}>(at, rows, kIndices);
    if (at.lane + 2 * kLanes <= lanes) Descend<Cover{2, 2, false}>(at, rows, kIndices);
    while (at.lane < lanes) {
      MaskUpTo(at, lanes);
      Descend<Cover{4, 1, true}>(at, rows, kIndices);
    }
  }

  Arguments arguments_[sizeof...(kSpecs)];
  Lookahead lookahead_;
};

template <class... Chains>
struct AnyOf {
  static TileFn Find(const std::vector<Stage>& stages) {
    TileFn found = nullptr;
    ((found = found ? found : Chains::Find(stages)), ...);
    return found;
  }
};

template <class Chains>
TileFn Find([[maybe_unused]] const std::vector<Stage>& stages) {
  // Without AVX2, they are not worth their time to compile.
  if constexpr (HWY_TARGET == HWY_SSE2) {
    return nullptr;
  } else {
    return Chains::Find(stages);
  }
}

// Names for lists of chains.
namespace stages {
using enum Stage::Kind;
template <DType kType>
constexpr Stage::Spec kReadAs{.kind = load, .dtype = kType};
template <DType kType>
constexpr Stage::Spec kWriteAs{.kind = store, .dtype = kType};
constexpr Stage::Spec kRead{load}, kWrite{store};
constexpr Stage::Spec kPlus{apply, Fn::add}, kMinus{apply, Fn::sub}, kTimes{apply, Fn::mul};
constexpr Stage::Spec kAffine{multiply_add}, kSquared{square}, kExp{apply, Fn::exp};
// These take one number for each row.
constexpr Stage::Spec kRaise{.kind = apply, .fn = Fn::add, .splats = 1};
constexpr Stage::Spec kShift{.kind = apply, .fn = Fn::sub, .splats = 1};
constexpr Stage::Spec kScale{.kind = apply, .fn = Fn::mul, .splats = 1};
constexpr Stage::Spec kRowAffine{.kind = multiply_add, .splats = 3};
// PyTorch's gradient of ReLU.
constexpr Stage::Spec kIsAtMost{.kind = apply, .fn = Fn::le, .splats = 1};
constexpr Stage::Spec kSplatOr{.kind = apply, .fn = Fn::select, .splats = 1};
}  // namespace stages

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
