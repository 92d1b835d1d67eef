#include "backends/cpu/resize/routines.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/resize/routines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using resize::Blend;
using resize::OnePass;

// Where a blend reads and writes: the input to f32, f32 to the result, or f32 to f32.
enum class Role : uint8_t { load, store, hold };

// Halves round up, as they do in Pillow and ATen.
template <DType kType>
HWY_INLINE VF RoundedFor(VF value) {
  if constexpr (is_real(kType)) {
    return value;
  } else {
    const DF d;
    return hn::Clamp(hn::Floor(hn::Add(value, hn::Set(d, 0.5F))),
                     hn::Set(d, hwy::LowestValue<Storage<kType>>()),
                     hn::Set(d, hwy::HighestValue<Storage<kType>>()));
  }
}

// Blends kVectors whole vectors at element `i`, or with kVectors of 0 all of a shorter row.
template <Role kRole, DType kType, int kVectors>
HWY_INLINE void BlendVectors(const Blend& job, int64_t i) {
  constexpr DType kFrom = kRole == Role::load ? kType : DType::f32;
  constexpr DType kTo = kRole == Role::store ? kType : DType::f32;
  constexpr int kSums = std::max(kVectors, 1);
  const DF d;
  const auto* from = reinterpret_cast<const Storage<kFrom>*>(job.from) + i;
  auto* to = reinterpret_cast<Storage<kTo>*>(job.to) + i;
  const auto load = [&](int v) HWY_ATTR {
    return kVectors == 0 ? LoadF32<kFrom>(from, job.size) : LoadF32<kFrom>(from + v * kLanes);
  };
  const auto prefetch = [&](const void* address) {
    for (size_t line = 0; line < kVectors * kLanes * sizeof(Storage<kType>); line += 64) {
      const uintptr_t later = reinterpret_cast<uintptr_t>(address) + job.prefetch + line;
      __builtin_prefetch(reinterpret_cast<const void*>(later), 0, 3);  // NOLINT(*-int-to-ptr)
    }
  };

  VF sums[kSums];
  // -0 is the sum that leaves a single tap's value exactly as it is.
  for (VF& sum : sums) sum = hn::Set(d, job.rows > 0 ? -0.0F : 0.0F);
  HWY_UNROLL(1)
  for (int64_t k = 0; k < job.rows; ++k, from += job.row_stride) {
    const VF weight = hn::Set(d, job.weights[k]);
    for (int v = 0; v < kSums; ++v) sums[v] = hn::MulAdd(weight, load(v), sums[v]);
    if constexpr (kRole == Role::load) prefetch(from);
  }
  if constexpr (kRole == Role::store) prefetch(to);

  HWY_UNROLL(4)
  for (int v = 0; v < kSums; ++v) {
    if constexpr (kRole == Role::load) {
      if (job.scale != 1) sums[v] = hn::Mul(sums[v], hn::Set(d, job.scale));
      if (job.accumulate) sums[v] = hn::Add(sums[v], hn::LoadU(d, to + v * kLanes));
    } else {
      sums[v] = RoundedFor<kType>(sums[v]);
    }
    if (kVectors == 0 && kRole == Role::store) {
      StoreF32<kTo>(sums[v], to, job.size);
    } else {
      StoreF32<kTo>(sums[v], to + v * kLanes);
    }
  }
}

// Rows of f32 are padded, so only the tensor itself is read or written in part of a vector.
template <Role kRole, DType kType>
void BlendRows(const Blend& whole) {
  Blend job = whole;  // A copy, which no store can alias.
  int64_t i = 0;
  for (; i + 4 * kLanes <= job.size; i += 4 * kLanes) BlendVectors<kRole, kType, 4>(job, i);
  if (i + 2 * kLanes <= job.size) BlendVectors<kRole, kType, 2>(job, i), i += 2 * kLanes;
  if (i + kLanes <= job.size) BlendVectors<kRole, kType, 1>(job, i), i += kLanes;
  job.size -= i;
  if (job.size > 0) BlendVectors<kRole, kType, 0>(job, i);
}

// Packs a few vectors of each row at a time, and blends those.
template <DType kType>
void GatherRows(const Blend& job) {
  constexpr int64_t kRun = 4 * kLanes;
  const auto* from = reinterpret_cast<const Storage<kType>*>(job.from);
  Storage<kType> packed[kRun];
  Blend run = job;
  run.from = reinterpret_cast<const std::byte*>(packed);
  run.rows = std::min<int64_t>(job.rows, 1);
  for (int64_t i = 0; i < job.size; i += kRun) {
    run.to = job.to + i * sizeof(float);
    run.size = std::min(kRun, job.size - i);
    for (int64_t k = 0; k < std::max<int64_t>(job.rows, 1); ++k) {
      for (int64_t j = 0; j < run.size * run.rows; ++j) {
        packed[j] = from[k * job.row_stride + (i + j) * job.step];
      }
      run.weights = job.weights + k;
      run.accumulate = job.accumulate || k > 0;
      BlendRows<Role::load, kType>(run);
    }
  }
}

// kLanes sums stay in registers from their first tap until they have been transposed back.
void ResizeAcrossRows(const resize::AcrossRows& whole) {
  const resize::AcrossRows job = whole;
  const DF d;
  VF block[kLanes];
  hn::Store(hn::Zero(d), d, job.transposed);
  for (int64_t i = 0; i < job.from_size; i += kLanes) {
    HWY_UNROLL(16)
    for (int r = 0; r < kLanes; ++r) block[r] = hn::LoadU(d, job.from + r * job.from_stride + i);
    TransposeBlock(block);
    HWY_UNROLL(16)
    for (int r = 0; r < kLanes; ++r) hn::Store(block[r], d, job.transposed + (1 + i + r) * kLanes);
  }

  const auto* base = reinterpret_cast<const std::byte*>(job.transposed);
  const resize::AcrossRows::Tap* taps = job.taps;
  for (int64_t b = 0; b < job.blocks; ++b) {
    HWY_UNROLL(16)
    for (VF& sum : block) sum = hn::Set(d, -0.0F);
    HWY_UNROLL(1)
    for (int k = job.widths[b]; k > 0; --k, taps += kLanes) {
      HWY_UNROLL(16)
      for (int r = 0; r < kLanes; ++r) {
        const VF column = hn::Load(d, reinterpret_cast<const float*>(base + taps[r].offset));
        block[r] = hn::MulAdd(hn::Set(d, taps[r].weight), column, block[r]);
      }
    }
    TransposeBlock(block);
    HWY_UNROLL(16)
    for (int r = 0; r < kLanes; ++r)
      hn::StoreU(block[r], d, job.to + r * job.to_stride + b * kLanes);
  }
}

void ResizeAcrossChannels(const resize::AcrossChannels& whole) {
  const resize::AcrossChannels job = whole;
  for (int64_t x = 0; x < job.pixels; ++x) {
    const float* from = job.from + (job.first[x] - job.origin) * job.pixel_stride;
    const float* weights = job.weights + x * job.weight_stride;
    float* to = job.to + x * job.channels;
    const int64_t count = job.count[x];
    if (job.channel_stride == 1 && job.channels > 1) {
      // A pixel's last vector spills into the next pixel, which is written after it.
      const Blend blend{reinterpret_cast<const std::byte*>(from), job.pixel_stride, count, weights,
                        reinterpret_cast<std::byte*>(to)};
      int64_t c = 0;
      for (; c + 4 * kLanes <= job.channels; c += 4 * kLanes) {
        BlendVectors<Role::hold, DType::f32, 4>(blend, c);
      }
      for (; c < job.channels; c += kLanes) BlendVectors<Role::hold, DType::f32, 1>(blend, c);
      continue;
    }
    for (int64_t c = 0; c < job.channels; ++c, from += job.channel_stride) {
      float sum = count > 0 ? -0.0F : 0.0F;
      int64_t k = 0;
      if (job.pixel_stride == 1 && count >= kLanes) {
        const DF d;
        VF sums = hn::Zero(d);
        for (; k + kLanes <= count; k += kLanes) {
          sums = hn::MulAdd(hn::LoadU(d, weights + k), hn::LoadU(d, from + k), sums);
        }
        sum = hn::ReduceSum(d, sums);
      }
      HWY_UNROLL(1)
      for (; k < count; ++k) sum += weights[k] * from[k * job.pixel_stride];
      to[c] = sum;
    }
  }
}

// With kPart, these touch only `count` elements.
template <DType kType, bool kPart>
HWY_INLINE VF LoadSome(const Storage<kType>* from, int64_t count) {
  return kPart ? LoadF32<kType>(from, count) : LoadF32<kType>(from);
}
template <DType kType, bool kPart>
HWY_INLINE void StoreSome(VF value, Storage<kType>* to, int64_t count) {
  value = RoundedFor<kType>(value);
  kPart ? StoreF32<kType>(value, to, count) : StoreF32<kType>(value, to);
}

template <DType kType, bool kPicks, bool kPart>
HWY_INLINE VF LoadBlended(const Storage<kType>* from, const OnePass::Pair& rows, int64_t count) {
  const VF upper = LoadSome<kType, kPart>(from + rows.offsets[0], count);
  if (kPicks) return upper;
  return hn::MulAdd(hn::Set(DF(), rows.weights[1]),
                    LoadSome<kType, kPart>(from + rows.offsets[1], count),
                    hn::Mul(hn::Set(DF(), rows.weights[0]), upper));
}

template <DType kType, bool kPicks, bool kPart, bool kStreams = false>
HWY_INLINE void ResizePixels(const OnePass job) {
  const auto* from = reinterpret_cast<const Storage<kType>*>(job.from);
  auto* row = reinterpret_cast<Storage<kType>*>(job.to);
  const int64_t last = kPart ? 0 : job.channels - kLanes;
  for (const OnePass::Pair rows : job.rows) {
    Storage<kType>* to = std::exchange(row, row + job.to_stride);
    for (const OnePass::Pair pixel : job.pixels) {
      const auto resize = [&](int64_t c) HWY_ATTR __attribute__((always_inline)) {
        const auto tap = [&](int k) HWY_ATTR {
          return LoadBlended<kType, kPicks, kPart>(from + pixel.offsets[k] + c, rows, job.channels);
        };
        const VF result = kPicks ? tap(0)
                                 : hn::MulAdd(hn::Set(DF(), pixel.weights[1]), tap(1),
                                              hn::Mul(hn::Set(DF(), pixel.weights[0]), tap(0)));
        if constexpr (kStreams) {
          hn::Stream(result, DF(), to + c);
        } else {
          StoreSome<kType, kPart>(result, to + c, job.channels);
        }
      };
      int64_t c = 0;
      for (; c + 3 * kLanes < last; c += 4 * kLanes)
        resize(c), resize(c + kLanes), resize(c + 2 * kLanes), resize(c + 3 * kLanes);
      for (; c < last; c += kLanes) resize(c);
      resize(last);
      to += job.channels;
    }
  }
}

template <DType kType, bool kPicks>
void ResizeByPixels(const OnePass& job) {
  if constexpr (kType == DType::f32) {
    if (job.streams) return ResizePixels<kType, kPicks, false, true>(job);
  }
  job.channels < kLanes ? ResizePixels<kType, kPicks, true>(job)
                        : ResizePixels<kType, kPicks, false>(job);
}

template <DType kType, bool kPicks, bool kPart>
HWY_INLINE void ShuffleRows(const OnePass job, int64_t to_size) {
  static_assert(kLanes <= OnePass::Shuffle::kMostLanes);
  const DF d;
  const auto* from = reinterpret_cast<const Storage<kType>*>(job.from);
  auto* to = reinterpret_cast<Storage<kType>*>(job.to);
  const int64_t from_size = std::min<int64_t>(job.from_size, kLanes);
  for (const OnePass::Pair rows : job.rows) {
    for (const OnePass::Shuffle& shuffle : job.shuffles) {
      const VF source = LoadBlended<kType, kPicks, kPart>(from + shuffle.from, rows, from_size);
      const auto tap = [&](int k) HWY_ATTR {
        return hn::TableLookupLanes(source, hn::SetTableIndices(d, shuffle.lanes[k]));
      };
      const VF result = kPicks ? tap(0)
                               : hn::MulAdd(hn::Load(d, shuffle.weights[1]), tap(1),
                                            hn::Mul(hn::Load(d, shuffle.weights[0]), tap(0)));
      StoreSome<kType, kPart>(result, to + shuffle.to, to_size);
    }
    to += job.to_stride;
  }
}

template <DType kType, bool kPicks>
void ResizeShuffled(const OnePass& job) {
  const int64_t to_size = std::min<int64_t>(std::ssize(job.pixels) * job.channels, kLanes);
  std::min(to_size, job.from_size) < kLanes ? ShuffleRows<kType, kPicks, true>(job, to_size)
                                            : ShuffleRows<kType, kPicks, false>(job, to_size);
}

template <class T>
void ResizePicked(const OnePass& whole) {
  const OnePass job = whole;
  auto* row = reinterpret_cast<T*>(job.to);
  for (const OnePass::Pair rows : job.rows) {
    const T* from = reinterpret_cast<const T*>(job.from) + rows.offsets[0];
    T* to = std::exchange(row, row + job.to_stride);
    HWY_UNROLL(4)
    for (const int32_t pick : job.picks) *to++ = from[pick];
  }
}

void ClampRow(float* data, int64_t size, float lowest, float highest) {
  const DF d;
  for (int64_t i = 0; i < size; i += kLanes) {
    hn::StoreU(hn::Clamp(hn::LoadU(d, data + i), hn::Set(d, lowest), hn::Set(d, highest)), d,
               data + i);
  }
}

template <DType kType>
void Choose(DType input, DType result, resize::Routines& routines) {
  if (input == kType) {
    routines.load = BlendRows<Role::load, kType>;
    routines.gather = GatherRows<kType>;
    routines.by_pixels = {ResizeByPixels<kType, false>, ResizeByPixels<kType, true>};
    routines.picked = ResizePicked<Storage<kType>>;
    routines.shuffled = {ResizeShuffled<kType, false>, ResizeShuffled<kType, true>};
  }
  if (result == kType) {
    routines.store = BlendRows<Role::store, kType>;
    routines.hold = BlendRows < Role::hold, is_real(kType) ? DType::f32 : kType > ;
  }
}

}  // namespace

resize::Routines ResizeRoutines(DType input, DType result) {
  resize::Routines routines{.lanes = kLanes,
                            .across_rows = ResizeAcrossRows,
                            .across_channels = ResizeAcrossChannels,
                            .clamp = ClampRow};
  Choose<DType::f32>(input, result, routines);
  Choose<DType::bf16>(input, result, routines);
  Choose<DType::f16>(input, result, routines);
  Choose<DType::u8>(input, result, routines);
  Choose<DType::s8>(input, result, routines);
  return routines;
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::resize {

Routines routines_for(DType input, DType result, Isa isa) {
  return PLAIT_DISPATCH(isa, ResizeRoutines)(input, result);
}

}  // namespace plait::cpu::resize
#endif
