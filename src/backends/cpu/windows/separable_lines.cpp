// A line of windows in two steps: down its rows into a buffer, and then along that. Both see a row
// as one run of elements, so they fill their vectors whatever the number of channels, and the image
// is read in the order of its memory.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/windows/stencil_lines.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/windows/separable_lines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_blocks-inl.hpp"
#include "backends/cpu/kernels/tile_functions-inl.hpp"
#include "backends/cpu/windows/stencil_taps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using windows::Range;
using windows::Stencil;
using windows::StencilLine;

constexpr int kGroup = 4;  // Vectors that share the loop over rows.

template <Stencil kStencil>
HWY_INLINE VF Combine(VF a, VF b) {
  return kStencil == Stencil::maximum ? Evaluate<Fn::max>(a, b, b) : hn::Add(a, b);
}

template <Stencil kStencil>
HWY_INLINE VF Identity() {
  return Splat(kStencil == Stencil::maximum ? -INFINITY : 0.0F);
}

// For a group of vectors. One load serves several rows, which the hardware cannot follow.
template <class T>
HWY_INLINE void Prefetch(const StencilLine& line, const T* group) {
  constexpr int kAhead = 2048, kLines = HWY_MAX(kGroup * kLanes * sizeof(T) / 64, 1);
  if (line.new_rows == 0) return;
  Repeat<kLines>(PLAIT_EACH(i) {
    __builtin_prefetch(reinterpret_cast<const char*>(group) + kAhead + i * 64);
  });
}

// Combines the rows of `count` consecutive elements. Weighted, those are whole pixels, and each
// vector starts with one, so that it finds its weights in the same lanes.
template <Stencil kStencil, DType kType>
HWY_INLINE void FoldRows(const StencilLine& line, int64_t first, int64_t count,
                         const float* weights, float* to) {
  constexpr bool kWeighted = kStencil == Stencil::weighted;
  const int64_t channels = line.channels,
                advance = kWeighted && channels == 3 ? kLanes / 3 * 3 : kLanes;
  const auto lanes = hn::Iota(DI(), 0);
  const auto thirds = hn::ShiftRight<8>(hn::Mul(lanes, hn::Set(DI(), 86)));
  const auto channel_of_lane =
      hn::IndicesFromVec(DF(), channels == 3 ? hn::Sub(lanes, hn::Mul(thirds, hn::Set(DI(), 3)))
                                             : hn::And(lanes, hn::Set(DI(), channels == 2)));
  const auto fold = [&]<int kVectors>(int64_t at, const auto& load) HWY_ATTR {
    VF results[kVectors];
    Repeat<kVectors>(PLAIT_EACH(v) { results[v] = Identity<kStencil>(); });
    for (int64_t plane = 0; plane < line.planes; ++plane) {
      const auto* row =
          static_cast<const Storage<kType>*>(line.image) + (first + at + plane * line.plane_step);
      HWY_UNROLL(1)
      for (int64_t r = 0; r < line.rows; ++r, row += line.row_step) {
        if (kVectors > 1) Prefetch(line, row);
        if constexpr (kWeighted) {
          const float* pixel = weights + plane * line.weight_plane_step + r * line.weight_row_step;
          const VF weight = hn::TableLookupLanes(hn::LoadN(DF(), pixel, channels), channel_of_lane);
          Repeat<kVectors>(PLAIT_EACH(v) {
            results[v] = hn::MulAdd(load(row + v * advance), weight, results[v]);
          });
        } else {
          Repeat<kVectors>(PLAIT_EACH(v) {
            results[v] = Combine<kStencil>(load(row + v * advance), results[v]);
          });
        }
      }
    }
    Repeat<kVectors>(PLAIT_EACH(v) { hn::StoreU(results[v], DF(), to + at + v * advance); });
  };
  const auto whole = [](const void* from) HWY_ATTR { return LoadF32<kType>(from); };
  int64_t at = 0;
  for (; at + (kGroup - 1) * advance + kLanes <= count; at += kGroup * advance)
    fold.template operator()<kGroup>(at, whole);
  for (; at + kLanes <= count; at += advance) fold.template operator()<1>(at, whole);
  if (at < count) {
    fold.template operator()<1>(
        at, [&](const void* from) HWY_ATTR { return LoadF32<kType>(from, count - at); });
  }
}

// Combines kTaps vectors that are `step` apart, or if that is 0, `taps` of them.
template <Stencil kStencil, int kTaps>
HWY_INLINE VF FoldTaps(const float* from, int64_t step, int64_t taps, VF share) {
  VF result = kTaps > 0 ? hn::LoadU(DF(), from) : Identity<kStencil>();
  for (int64_t tap = kTaps > 0; tap < (kTaps > 0 ? kTaps : taps); ++tap)
    result = Combine<kStencil>(hn::LoadU(DF(), from + tap * step), result);
  return kStencil == Stencil::average ? hn::Mul(result, share) : result;
}

// Stores `count` elements, of which `compute` gives the vector at any position.
template <DType kResult, class Compute>
HWY_INLINE void StoreRun(Storage<kResult>* to, int64_t count, const Compute& compute) {
  if (count < kLanes) return StoreF32<kResult>(compute(0), to, count);
  HWY_UNROLL(1)
  for (int64_t i = 0; i < count - kLanes; i += kLanes) StoreF32<kResult>(compute(i), to + i);
  StoreF32<kResult>(compute(count - kLanes), to + count - kLanes);
}

// Finishes `windows`, which all have the `taps`. `from` is at the first of those in the first
// window.
template <Stencil kStencil, DType kResult, int kTaps>
HWY_INLINE void FoldWindows(const StencilLine& line, const Range& windows, const Range& taps,
                            const float* from, int64_t step) {
  const int64_t channels = line.channels, stride = line.width.stride, count = taps.size();
  const int64_t value_step = line.value_step, size = windows.size();
  const VF share = Splat(kStencil == Stencil::average ? line.share_of(windows.begin, taps) : 1);
  auto* to = static_cast<Storage<kResult>*>(line.values) +
             (windows.begin - line.windows.begin) * value_step;
  const auto fold = [&](int64_t i) HWY_ATTR {
    return FoldTaps<kStencil, kTaps>(from + i, step, count, share);
  };
  if (stride == 1 && value_step == channels) return StoreRun<kResult>(to, size * channels, fold);
  if (stride == 2 && channels == 1 && value_step == 1) {
    return StoreRun<kResult>(to, size, [&](int64_t i) HWY_ATTR {
      return hn::ConcatEven(DF(), fold(2 * i + kLanes), fold(2 * i));
    });
  }
  for (int64_t i = 0; i < size; ++i, from += stride * channels, to += value_step)
    StoreRun<kResult>(to, channels, fold);
}

template <Stencil kStencil, DType kResult>
void FinishWindows(const StencilLine& HWY_RESTRICT line, const Range& windows, int64_t first_column,
                   int64_t step) {
  const windows::Axis& width = line.width;
  const Range inside = line.interior.within(windows);
  const auto from = [&](int64_t window, int64_t tap) {
    return line.buffer + ((width.input_at(window, 0) - first_column) * line.channels + tap * step);
  };
  for (int64_t window = windows.begin; window < windows.end;) {
    if (inside.contains(window)) {
      const Range taps{0, width.kernel};
      if (width.kernel == 2) {
        FoldWindows<kStencil, kResult, 2>(line, inside, taps, from(window, 0), step);
      } else if (width.kernel == 3) {
        FoldWindows<kStencil, kResult, 3>(line, inside, taps, from(window, 0), step);
      } else {
        FoldWindows<kStencil, kResult, 0>(line, inside, taps, from(window, 0), step);
      }
      window = inside.end;
    } else {
      const Range taps = width.taps_of(window);
      FoldWindows<kStencil, kResult, 0>(line, {window, window + 1}, taps,
                                        taps.size() > 0 ? from(window, taps.begin) : line.buffer,
                                        step);
      ++window;
    }
  }
}

// Windows that hardly overlap gain nothing from the buffer, once their channels fill some vectors.
template <Stencil kStencil, DType kType, DType kResult, int kVectors>
void PoolDirectly(const StencilLine& HWY_RESTRICT line) {
  const auto* image = static_cast<const Storage<kType>*>(line.image);
  const int64_t step = line.width.dilation * line.pixel_step;
  const VF usual_share = Splat(line.share_of(line.interior.begin, {0, line.width.kernel}));
  auto* to = static_cast<Storage<kResult>*>(line.values);
  for (int64_t window = line.windows.begin; window < line.windows.end;
       ++window, to += line.value_step) {
    const bool is_usual = line.interior.contains(window);
    const Range taps = is_usual ? Range{0, line.width.kernel} : line.width.taps_of(window);
    const VF share = is_usual ? usual_share : Splat(line.share_of(window, taps));
    const int64_t corner = line.origin + line.width.input_at(window, taps.begin) * line.pixel_step;
    const auto pool = [&]<int kCount, int kTaps>(
                          int64_t first) HWY_ATTR __attribute__((always_inline)) {
      VF results[kCount];
      Repeat<kCount>(PLAIT_EACH(v) { results[v] = Identity<kStencil>(); });
      // The last vector overlaps the one before it.
      const int64_t last = std::min((kCount - 1) * kLanes, line.channels - kLanes - first);
      const auto offset = PLAIT_EACH(v) { return v < kCount - 1 ? v * kLanes : last; };
      const auto take = [&](const Storage<kType>* from) HWY_ATTR __attribute__((always_inline)) {
        Prefetch(line, from);
        Repeat<kCount>(PLAIT_EACH(v) {
          results[v] = Combine<kStencil>(LoadF32<kType>(from + offset(v)), results[v]);
        });
      };
      if constexpr (kTaps > 0) {
        const auto* row = image + (corner + first);
        HWY_UNROLL(1)
        for (int64_t r = 0; r < line.rows; ++r, row += line.row_step)
          Repeat<kTaps>(PLAIT_EACH(tap) { take(row + tap * step); });
      } else {
        for_each_tap(line, window, taps,
                     [&](int64_t at, int64_t) HWY_ATTR { take(image + (at + first)); });
      }
      Repeat<kCount>(PLAIT_EACH(v) {
        StoreF32<kResult>(kStencil == Stencil::average ? hn::Mul(results[v], share) : results[v],
                          to + first + offset(v));
      });
    };
    const auto pool_all = [&]<int kTaps>() HWY_ATTR __attribute__((always_inline)) {
      int64_t first = 0;
      for (; first + kVectors * kLanes < line.channels; first += kGroup * kLanes)
        pool.template operator()<kGroup, kTaps>(first);
      pool.template operator()<kVectors, kTaps>(first);
    };
    const int64_t flat_taps = line.planes == 1 ? taps.size() : 0;
    flat_taps == 3   ? pool_all.template operator()<3>()
    : flat_taps == 2 ? pool_all.template operator()<2>()
                     : pool_all.template operator()<0>();
  }
}

// Weighted, each tap along the width has a part of the buffer to itself.
template <Stencil kStencil, DType kType>
void RunLine(const StencilLine& HWY_RESTRICT line) {
  constexpr bool kWeighted = kStencil == Stencil::weighted;
  const int64_t channels = line.channels;
  if constexpr (!kWeighted) {
    constexpr DType kNarrow = kType == DType::bf16 ? kType : DType::f32;
    constexpr int64_t kFewChannels = 32;
    if (channels > kFewChannels && line.width.stride > 1 &&
        line.width.reach() <= line.width.stride + 1 &&
        line.narrow_values == (kType == DType::bf16)) {
      // The last group has 2 to 5 vectors.
      constexpr windows::RunStencilLine kByLastGroup[] = {
          PoolDirectly<kStencil, kType, kNarrow, 2>, PoolDirectly<kStencil, kType, kNarrow, 3>,
          PoolDirectly<kStencil, kType, kNarrow, 4>, PoolDirectly<kStencil, kType, kNarrow, 5>};
      return kByLastGroup[(ceil_div(channels, kLanes) - 2) % kGroup](line);
    }
  }
  for (int64_t begin = line.windows.begin; begin < line.windows.end;
       begin += line.buffered_windows) {
    const Range windows{begin, std::min(line.windows.end, begin + line.buffered_windows)};
    const Range columns = line.width.inputs_under(windows);
    const int64_t part = kWeighted ? columns.size() * channels + kLanes : 0;
    const bool is_dense = line.pixel_step == channels;
    for (int64_t tap = 0; tap < (kWeighted ? line.width.kernel : 1); ++tap) {
      for (int64_t run = 0; run < (is_dense ? 1 : columns.size()); ++run) {
        FoldRows<kStencil, kType>(line, line.origin + (columns.begin + run) * line.pixel_step,
                                  is_dense ? columns.size() * channels : channels,
                                  line.weights + tap * line.tap_step,
                                  line.buffer + tap * part + run * channels);
      }
    }
    (line.narrow_values
         ? FinishWindows<kStencil, DType::bf16>
         : FinishWindows<kStencil, DType::f32>)(line, windows, columns.begin,
                                                part + line.width.dilation * channels);
  }
}

template <DType kType>
windows::RunStencilLine LineOf(Stencil stencil) {
  return stencil == Stencil::weighted  ? RunLine<Stencil::weighted, kType>
         : stencil == Stencil::maximum ? RunLine<Stencil::maximum, kType>
                                       : RunLine<Stencil::average, kType>;
}

windows::RunStencilLine SeparableLine(Stencil stencil, DType image) {
  return image == DType::f16    ? LineOf<DType::f16>(stencil)
         : image == DType::bf16 ? LineOf<DType::bf16>(stencil)
                                : LineOf<DType::f32>(stencil);
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

windows::RunStencilLine windows::separable_line_of(Stencil stencil, DType image, Isa isa) {
  return PLAIT_DISPATCH(isa, SeparableLine)(stencil, image);
}

}  // namespace plait::cpu
#endif
