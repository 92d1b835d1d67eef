#include "backends/cpu/windows/stencil_lines.hpp"

#include <cmath>

#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_ops.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/windows/stencil_lines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using windows::Range;
using windows::Stencil;
using windows::StencilLine;

// Calls visit(image offset, weight offset) for each tap of a window that falls on the image.
template <class Visit>
HWY_INLINE void for_each_tap(const StencilLine& line, int64_t window, const Range& taps,
                             const Visit& visit) {
  const int64_t first = line.origin + line.width.input_at(window, taps.begin) * line.pixel_step;
  const int64_t step = line.width.dilation * line.pixel_step;
  for (int64_t plane = 0; plane < line.planes; ++plane) {
    for (int64_t row = 0; row < line.rows; ++row) {
      int64_t at = first + plane * line.plane_step + row * line.row_step;
      int64_t weight =
          plane * line.weight_plane_step + row * line.weight_row_step + taps.begin * line.tap_step;
      HWY_UNROLL(1)
      for (int64_t tap = taps.begin; tap < taps.end; ++tap, at += step, weight += line.tap_step)
        visit(at, weight);
    }
  }
}

HWY_INLINE float share_of(const StencilLine& line, int64_t window, const Range& taps) {
  const int64_t count =
      (line.counts_padding ? line.width.padded_taps_of(window) : taps).size() * line.counted_rows;
  return count == 0 ? 0.0F : 1.0F / static_cast<float>(count);
}

// A later value wins if it is greater or NaN.
HWY_INLINE hn::Mask<DF> beats(VF value, VF best) {
  return hn::Or(hn::Gt(value, best), hn::IsNaN(value));
}

// A maximum is first taken without care for NaN, which a sum of all that it reads would show.
template <Stencil kStencil, bool kCareful>
HWY_INLINE void combine(VF& result, VF value, VF weight) {
  if (kStencil == Stencil::maximum)
    result =
        kCareful ? hn::IfThenElse(beats(value, result), value, result) : hn::Max(value, result);
  if (kStencil == Stencil::average) result = hn::Add(result, value);
  if (kStencil == Stencil::weighted) result = hn::MulAdd(value, weight, result);
}

// The results of kWindows consecutive windows that use the same taps, for kVectors of channels.
template <Stencil kStencil, DType kType, int kWindows, int kVectors, bool kCareful = false>
struct Slider {
  HWY_INLINE Slider(const StencilLine& line, int64_t start) : line(line) {
    // The last vectors overlap those before them rather than pass the end of the channels.
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v)
      channels[v] = HWY_MAX(HWY_MIN(start + v * kLanes, line.channels - kLanes), 0);
    HWY_UNROLL(8)
    for (int i = 0; i < kWindows * kVectors; ++i)
      results[i] = hn::Set(DF(), kStencil == Stencil::maximum ? -INFINITY : 0.0F);
    HWY_UNROLL(4)
    for (VF& probe : probes) probe = hn::Zero(DF());
  }

  HWY_INLINE VF weight(int64_t at, int v) const {
    if constexpr (kStencil != Stencil::weighted) return hn::Zero(DF());
    const float* from = line.weights + at + channels[v];
    return line.channels >= kLanes ? hn::LoadU(DF(), from) : hn::LoadN(DF(), from, line.channels);
  }

  // Takes in kTaps neighbouring taps, loading each pixel once for all the windows that it serves.
  // With a kStride of 0, the stride is the line's. Of the first and last few pixels, only those
  // that are `inside` count.
  template <int kTaps, int kStride>
  HWY_INLINE void take(int64_t at, int64_t weight_at, const Range& inside) {
    constexpr int kApart = HWY_MAX(kStride, 1);
    const int64_t step = line.pixel_step * (kStride == 0 ? line.width.stride : 1);
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) {
      VF weights[kTaps];
      HWY_UNROLL(8)
      for (int tap = 0; tap < kTaps; ++tap)
        weights[tap] = weight(weight_at + tap * line.tap_step, v);
      constexpr int kPixels = (kWindows - 1) * kApart + kTaps;
      int64_t from = at + channels[v];
      HWY_UNROLL(32)
      for (int i = 0; i < kPixels; ++i, from += step) {
        if ((i < kTaps / 2 && i < inside.begin) || (i >= kPixels - kTaps / 2 && i >= inside.end))
          continue;
        const VF value = LoadF32<kType>(static_cast<const Storage<kType>*>(line.image) + from);
        if (kStencil == Stencil::maximum) probes[(i + v) % 4] = hn::Add(probes[(i + v) % 4], value);
        HWY_UNROLL(8)
        for (int tap = 0; tap < kTaps; ++tap) {
          const int window = (i - tap) / kApart;
          if (i >= tap && (i - tap) % kApart == 0 && window < kWindows)
            combine<kStencil, kCareful>(results[window * kVectors + v], value, weights[tap]);
        }
      }
    }
  }

  HWY_INLINE bool met_nan() const {
    const VF sum = hn::Add(hn::Add(probes[0], probes[1]), hn::Add(probes[2], probes[3]));
    return !hn::AllFalse(DF(), hn::IsNaN(sum));
  }

  template <DType kResult>
  HWY_INLINE void store(int64_t window, const float* shares) const {
    const int64_t step = line.value_step;
    auto* to = static_cast<Storage<kResult>*>(line.values) + (window - line.windows.begin) * step;
    HWY_UNROLL(8)
    for (int i = 0; i < kWindows * kVectors; ++i) {
      StoreF32<kResult>(kStencil == Stencil::average
                            ? hn::Mul(results[i], hn::Set(DF(), shares[i / kVectors]))
                            : results[i],
                        to + i / kVectors * step + channels[i % kVectors]);
    }
  }

  const StencilLine& line;
  int64_t channels[kVectors];
  VF results[kWindows * kVectors], probes[4];
};

template <Stencil kStencil, DType kType, int kWindows, int kVectors, int kTaps = 1, int kStride = 0,
          bool kCareful = false>
HWY_NOINLINE void slide(const StencilLine& shared_line, int64_t window, const Range& taps) {
  // A copy, because for all the compiler knows, a store of results might change the original.
  const StencilLine line = shared_line;
  const auto taps_of = [&](int64_t at) {
    return kTaps > 1 && !line.interior.contains(at) ? line.width.taps_of(at) : taps;
  };
  float shares[kWindows] = {};
  for (int i = 0; kStencil == Stencil::average && i < kWindows; ++i)
    shares[i] = share_of(line, window + i, taps_of(window + i));
  const int64_t first = line.width.input_at(window, 0);
  const Range inside{-first, line.width.inputs - first};
  constexpr int64_t kBytes = sizeof(Storage<kType>);
  const int64_t ahead_count = kWindows * kVectors * kLanes * line.width.stride;
  Place ahead{
      reinterpret_cast<int64_t>(line.image) + (line.ahead + first * line.pixel_step) * kBytes,
      line.row_step * kBytes};
  bool met_nan = false;
  for (int64_t start = 0; start < line.channels; start += kVectors * kLanes) {
    // The channels are visited out of memory's order, which the hardware cannot foresee.
    for (int64_t row = 0; row < line.new_rows; ++row) {
      HWY_UNROLL(1)
      for (int64_t i = 0; i < ahead_count * kBytes; i += 64)
        __builtin_prefetch(ahead.row<char>(row) + i, 0, 2);
    }
    ahead.at += ahead_count * kBytes;
    Slider<kStencil, kType, kWindows, kVectors, kCareful> slider(line, start);
    for_each_tap(line, window, kTaps > 1 ? Range{0, 1} : taps,
                 [&](int64_t at, int64_t weight_at)
                     HWY_ATTR { slider.template take<kTaps, kStride>(at, weight_at, inside); });
    line.narrow_values ? slider.template store<DType::bf16>(window, shares)
                       : slider.template store<DType::f32>(window, shares);
    if constexpr (kStencil == Stencil::maximum) met_nan |= slider.met_nan();
  }
  if constexpr (kStencil == Stencil::maximum && !kCareful) {
    for (int i = 0; met_nan && i < kWindows; ++i)
      slide<kStencil, kType, 1, 1, 1, 0, true>(line, window + i, taps_of(window + i));
  }
}

// The commonest windows, if the line has such, and they hang over its ends by half at most.
template <Stencil kStencil, DType kType, int kTaps, int kStride>
bool slide_common(const StencilLine& line) {
  const windows::Axis& width = line.width;
  const auto [begin, end] = line.windows;
  if (width.kernel != kTaps || width.stride != kStride || width.dilation != 1 || end - begin < 4 ||
      width.input_at(begin, kTaps / 2) < 0 || width.input_at(end - 1, kTaps / 2) >= width.inputs) {
    return false;
  }
  // The last group overlaps the one before it.
  for (int64_t window = begin; window < end;) {
    const bool eight = end - window > 4 && end - begin >= 8;
    const int64_t first = std::min(window, end - (eight ? 8 : 4));
    (eight ? slide<kStencil, kType, 8, 1, kTaps, kStride>
           : slide<kStencil, kType, 4, 1, kTaps, kStride>)(line, first, {0, kTaps});
    window = first + (eight ? 8 : 4);
  }
  return true;
}

// Adds the gradients of kWindows consecutive windows to the pixels that they came from.
template <Stencil kStencil, int kWindows>
HWY_INLINE void scatter(const StencilLine& line, int64_t window, const Range& taps) {
  const DF d;
  const DI di;
  const int64_t window_step = line.width.stride * line.pixel_step;
  for (int64_t channel = 0; channel < line.channels; channel += kLanes) {
    VF gradients[kWindows], best[kWindows];
    hn::Vec<DI> winners[kWindows], tap = hn::Zero(di);
    const float* from = static_cast<const float*>(line.values) +
                        (window - line.windows.begin) * line.value_step + channel;
    HWY_UNROLL(8)
    for (int i = 0; i < kWindows; ++i) {
      gradients[i] = hn::LoadU(d, from + i * line.value_step);
      if constexpr (kStencil == Stencil::average_backward)
        gradients[i] = hn::Mul(gradients[i], hn::Set(d, share_of(line, window, taps)));
      best[i] = hn::Set(d, -INFINITY), winners[i] = tap;
    }
    if constexpr (kStencil == Stencil::maximum_backward) {
      for_each_tap(line, window, taps, [&](int64_t at, int64_t) HWY_ATTR {
        HWY_UNROLL(8)
        for (int i = 0; i < kWindows; ++i) {
          const VF value = hn::LoadU(
              d, static_cast<const float*>(line.image) + (at + channel + i * window_step));
          const auto wins = beats(value, best[i]);
          best[i] = hn::IfThenElse(wins, value, best[i]);
          winners[i] = hn::IfThenElse(hn::RebindMask(di, wins), tap, winners[i]);
        }
        tap = hn::Add(tap, hn::Set(di, 1));
      });
      tap = hn::Zero(di);
    }
    float* gradient = line.gradient + channel;
    for_each_tap(line, window, taps, [&](int64_t at, int64_t) HWY_ATTR {
      HWY_UNROLL(8)
      for (int i = 0; i < kWindows; ++i) {
        float* to = gradient + (at + i * window_step);
        VF share = gradients[i];
        if constexpr (kStencil == Stencil::maximum_backward) {
          share = hn::IfThenElseZero(hn::RebindMask(d, hn::Eq(winners[i], tap)), share);
        }
        hn::StoreU(hn::Add(hn::LoadU(d, to), share), d, to);
      }
      tap = hn::Add(tap, hn::Set(di, 1));
    });
  }
}

template <Stencil kStencil, DType kType, int kWindows>
void run_windows(const StencilLine& line, int64_t window, const Range& taps) {
  if constexpr (kStencil == Stencil::maximum_backward || kStencil == Stencil::average_backward) {
    scatter<kStencil, std::min(kWindows, 4)>(line, window, taps);
    if constexpr (kWindows > 4) scatter<kStencil, 4>(line, window + 4, taps);
  } else if (kWindows < 4 && line.channels > 2 * kLanes) {
    // Few windows take several vectors of channels at once, to have as many results under way.
    slide<kStencil, kType, kWindows, (kWindows < 4 ? 4 : 1)>(line, window, taps);
  } else {
    slide<kStencil, kType, kWindows, 1>(line, window, taps);
  }
}

template <Stencil kStencil, DType kType = DType::f32>
void run_line(const StencilLine& line) {
  if constexpr (kStencil < Stencil::maximum_backward) {
    if (slide_common<kStencil, kType, 3, 1>(line) || slide_common<kStencil, kType, 3, 2>(line))
      return;
  }
  if constexpr (kStencil == Stencil::weighted) {
    if (slide_common<kStencil, kType, 5, 1>(line) || slide_common<kStencil, kType, 5, 2>(line) ||
        slide_common<kStencil, kType, 7, 1>(line)) {
      return;
    }
  }
  const Range inside = line.interior.within(line.windows), all_taps{0, line.width.kernel};
  for (int64_t window = line.windows.begin; window < line.windows.end;) {
    const int64_t alike = inside.contains(window) ? inside.end - window : 0;
    if (alike >= 8) {
      run_windows<kStencil, kType, 8>(line, window, all_taps);
      window += 8;
    } else if (alike >= 4) {
      run_windows<kStencil, kType, 4>(line, window, all_taps);
      window += 4;
    } else if (alike == 3 && kStencil < Stencil::maximum_backward && inside.size() >= 4) {
      run_windows<kStencil, kType, 4>(line, inside.end - 4, all_taps);  // Some for a second time.
      window = inside.end;
    } else if (alike >= 2) {
      run_windows<kStencil, kType, 2>(line, window, all_taps);
      window += 2;
    } else {
      run_windows<kStencil, kType, 1>(line, window, line.width.taps_of(window));
      ++window;
    }
  }
}

}  // namespace

windows::RunStencilLine stencil_line(Stencil stencil, DType image) {
  if (image == DType::bf16) {
    return stencil == Stencil::weighted  ? run_line<Stencil::weighted, DType::bf16>
           : stencil == Stencil::maximum ? run_line<Stencil::maximum, DType::bf16>
                                         : run_line<Stencil::average, DType::bf16>;
  }
  constexpr windows::RunStencilLine kLines[] = {
      run_line<Stencil::maximum>, run_line<Stencil::average>, run_line<Stencil::weighted>,
      run_line<Stencil::maximum_backward>, run_line<Stencil::average_backward>};
  return kLines[static_cast<int>(stencil)];
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

windows::RunStencilLine windows::stencil_line_of(Stencil stencil, DType image, Isa isa) {
  return PLAIT_DISPATCH(isa, stencil_line)(stencil, image);
}

}  // namespace plait::cpu
#endif
