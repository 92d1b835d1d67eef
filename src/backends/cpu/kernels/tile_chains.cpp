// Runs chains: an interpreter whose running value is eight vector registers, which is enough work
// for each stage to hide the jump to the next.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_stages.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_chains.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

// The eight vectors follow each other in a row, in its ragged end, or lie in eight rows. What is
// left goes one by one.
enum Cover : uint8_t { kAlong, kRagged, kAcross, kSingle };
constexpr int kVectors = 8;
constexpr int64_t kStretch = kVectors * kLanes;
constexpr bool kMasksAreFree = HWY_TARGET <= HWY_AVX3;

// Where the vectors that are being worked on start, and how many of their lanes count.
struct Cursor {
  const Place* places;
  int64_t row, lane, count;
};

// One of a stage's places, at the vectors that are being worked on.
template <Cover kCover, DType kType, bool kSplat>
class Access {
 public:
  HWY_INLINE Access(const Cursor& at, int place)
      : vectors_{at.places[place].at + at.row * at.places[place].row_step + at.lane * kLaneBytes,
                 kCover == kAcross ? at.places[place].row_step : kLanes * kLaneBytes},
        count_(at.count) {}

  HWY_INLINE VF Load(int v) const {
    const auto* from = vectors_.row<const Storage<kType>>(v);
    if constexpr (kSplat) {
      return Splat(*from);
    } else if constexpr (!kMasked) {
      return LoadF32<kType>(from);
    } else if constexpr (kType == DType::f32) {
      // The spare lanes hold 1, which no function sends down its slow path.
      return hn::LoadNOr(Splat(1.0f), DF(), from, Count(v));
    } else {
      return LoadF32<kType>(from, Count(v));
    }
  }

  HWY_INLINE void Store(VF value, int v) const {
    void* to = vectors_.row<void>(v);
    kMasked ? StoreF32<kType>(value, to, Count(v)) : StoreF32<kType>(value, to);
  }

 private:
  HWY_INLINE int64_t Count(int v) const {
    return kCover == kRagged ? HWY_MAX(count_ - v * kLanes, 0) : count_;
  }

  static constexpr int64_t kLaneBytes = kSplat ? 0 : sizeof(Storage<kType>);
  static constexpr bool kMasked = kCover == kAcross ? kMasksAreFree : kCover != kAlong;
  Place vectors_;  // Steps from one vector to the next.
  int64_t count_;
};

template <DType kType>
HWY_INLINE VF Narrowed(VF x) {
  if constexpr (!is_integer(kType)) {
    return ToF32<kType>(FromF32<kType>(x));
  } else {
    constexpr bool kSigned = kType == DType::s8 || kType == DType::s4;
    constexpr float kCodes = 1 << bits_of(kType), kLow = kSigned ? -kCodes / 2 : 0;
    return hn::Trunc(
        hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(x), x), Splat(kLow), Splat(kLow + kCodes - 1)));
  }
}

// Costly functions are called, not repeated eight times.
template <Fn kFn>
HWY_NOINLINE VF Called(VF a, VF b) {
  return Evaluate<kFn>(a, b, b);
}

template <Stage::Spec kSpec, class First, class Second>
HWY_INLINE VF Step(VF running, int v, const First& first, const Second& second) {
  using Kind = Stage::Kind;
  if constexpr (kSpec.kind == Kind::load) {
    return first.Load(v);
  } else if constexpr (kSpec.kind == Kind::store) {
    first.Store(running, v);
    return running;
  } else if constexpr (kSpec.kind == Kind::narrow) {
    return Narrowed<kSpec.dtype>(running);
  } else {
    constexpr int kPlaces = places_of(kSpec);
    const VF x = kPlaces > 0 ? first.Load(v) : running, y = kPlaces > 1 ? second.Load(v) : running;
    const VF a = kSpec.position == 0 ? running : x, c = kSpec.position == 2 ? running : y;
    const VF b = kSpec.position == 0 ? x : kSpec.position == 1 ? running : y;
    constexpr Fn kFn = kSpec.fn;
    if constexpr (kSpec.kind == Kind::multiply_add) {
      return hn::MulAdd(a, b, c);
    } else if constexpr ((kFn == Fn::max || kFn == Fn::min) && kSpec.splats != 0) {
      // This way round, the test for NaN is on the number that all the vectors share.
      return Evaluate<kFn>(b, a, c);
    } else if constexpr (kFn == Fn::pow || kFn == Fn::rem || kFn == Fn::sin || kFn == Fn::cos ||
                         kFn == Fn::log1p) {
      return Called<kFn>(a, b);
    } else {
      return Evaluate<kFn>(a, b, c);
    }
  }
}

template <Stage::Spec kSpec, Cover kCover, int kCount>
HWY_INLINE bool Run(const Stage& stage, const Cursor& at, VF (&running)[kCount]) {
  constexpr DType kType = kSpec.kind == Stage::Kind::narrow ? DType::f32 : kSpec.dtype;
  const Access<kCover, kType, (kSpec.splats & 1) != 0> first(
      at, places_of(kSpec) > 0 ? stage.places[0] : 0);
  const Access<kCover, kType, (kSpec.splats & 2) != 0> second(
      at, places_of(kSpec) > 1 ? stage.places[1] : 0);
  HWY_UNROLL(8)
  for (int v = 0; v < kCount; ++v) running[v] = Step<kSpec>(running[v], v, first, second);
  return true;
}

// Compilers turn the comparisons into one table of jumps.
template <Cover kCover, size_t... kCodes>
HWY_INLINE void Interpret(const Stage* stage, const Cursor& at,
                          std::index_sequence<0, kCodes...> /*codes*/) {
  VF running[kCover == kSingle ? 1 : kVectors] = {};
  for (;; ++stage) {
    const size_t code = stage->code;
    if (!((code == kCodes && Run<kStageSpecs[kCodes], kCover>(*stage, at, running)) || ...)) return;
  }
}

template <Cover kCover>
HWY_INLINE void Prefetch(const TileOp& op, const Cursor& at) {
  for (const auto& [place, lane_bytes, ahead] : op.prefetches) {
    const Place& tile = at.places[place];
    const Place lines{tile.at + at.row * tile.row_step + at.lane * lane_bytes + ahead,
                      kCover == kAcross ? tile.row_step : 64};
    const int64_t count = kCover == kAcross   ? kVectors
                          : kCover == kSingle ? 1
                                              : kStretch * lane_bytes / 64;
    for (int64_t line = 0; line < count; ++line) __builtin_prefetch(lines.row<char>(line), 0, 2);
  }
}

// Covers rows [top, bottom) and lanes [left, right).
template <Cover kCover>
HWY_NOINLINE void Sweep(const TileOp& op, const Place* places, int64_t top, int64_t bottom,
                        int64_t left, int64_t right) {
  constexpr int64_t kWidth = kCover == kAlong || kCover == kRagged ? kStretch : kLanes;
  for (int64_t row = top; row < bottom; row += kCover == kAcross ? kVectors : 1) {
    for (int64_t lane = left; lane < right; lane += kWidth) {
      const Cursor at{places, row, lane, HWY_MIN(kWidth, right - lane)};
      Prefetch<kCover>(op, at);
      Interpret<kCover>(op.stages.data(), at, std::make_index_sequence<kStageCount>());
    }
  }
}

bool RowsFollowEachOther(const TileOp& op, const Place* places, int64_t lanes) {
  for (const Stage& stage : op.stages) {
    for (int i = 0; i < 2 && stage.places[i] >= 0; ++i) {
      if (places[stage.places[i]].row_step != lanes * stage.lane_bytes[i]) return false;
    }
  }
  return true;
}

void Chain(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  if (rows > 1 && lanes % kStretch != 0 && RowsFollowEachOther(op, places, lanes)) {
    lanes *= rows;
    rows = 1;
  }
  const int64_t stretched = lanes / kStretch * kStretch;
  if (stretched > 0) Sweep<kAlong>(op, places, 0, rows, 0, stretched);
  if (stretched == lanes) return;

  const int64_t grouped = rows / kVectors * kVectors;
  const int64_t right = kMasksAreFree ? lanes : lanes / kLanes * kLanes;
  if (grouped > 0) Sweep<kAcross>(op, places, 0, grouped, stretched, right);
  if (grouped > 0 && right < lanes) Sweep<kSingle>(op, places, 0, grouped, right, lanes);
  if constexpr (kMasksAreFree) {
    if (grouped < rows && lanes - stretched > 3 * kLanes)
      return Sweep<kRagged>(op, places, grouped, rows, stretched, lanes);
  }
  if (grouped < rows) Sweep<kSingle>(op, places, grouped, rows, stretched, lanes);
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

TileFn chain_op(Isa isa) { return PLAIT_DISPATCH(isa, Chain); }

}  // namespace plait::cpu
#endif
