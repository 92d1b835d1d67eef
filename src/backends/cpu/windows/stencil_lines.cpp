#include "backends/cpu/windows/stencil_lines.hpp"

#include <cmath>

#include "backends/cpu/kernels/simd.hpp"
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

HWY_INLINE VF share_of(const StencilLine& line, int64_t window, const Range& taps) {
  const int64_t count =
      (line.counts_padding ? line.width.padded_taps_of(window) : taps).size() * line.counted_rows;
  return hn::Set(DF(), count == 0 ? 0.0F : 1.0F / static_cast<float>(count));
}

// A later value wins if it is greater or NaN.
HWY_INLINE hn::Mask<DF> beats(VF value, VF best) {
  return hn::Or(hn::Gt(value, best), hn::IsNaN(value));
}

template <Stencil kStencil>
HWY_INLINE void combine(VF& result, VF value, VF weight) {
  if (kStencil == Stencil::maximum) result = hn::IfThenElse(beats(value, result), value, result);
  if (kStencil == Stencil::average) result = hn::Add(result, value);
  if (kStencil == Stencil::weighted) result = hn::MulAdd(value, weight, result);
}

// kWindows consecutive windows that use the same taps.
template <Stencil kStencil, int kWindows>
HWY_INLINE void slide(const StencilLine& line, int64_t window, const Range& taps) {
  const DF d;
  const int64_t window_step = line.width.stride * line.pixel_step;
  const int64_t last_vector = std::max<int64_t>(line.channels - kLanes, 0);
  for (int64_t start = 0; start < line.channels; start += kLanes) {
    // The last vector overlaps the one before it rather than pass the end of the channels.
    const int64_t channel = std::min(start, last_vector);
    VF results[kWindows];
    HWY_UNROLL(8)
    for (int i = 0; i < kWindows; ++i)
      results[i] = hn::Set(d, kStencil == Stencil::maximum ? -INFINITY : 0.0F);
    const int64_t left = line.channels - channel;
    const auto weight_of = [&]([[maybe_unused]] int64_t at) HWY_ATTR {
      if constexpr (kStencil != Stencil::weighted) return hn::Zero(d);
      const float* from = line.weights + at + channel;
      return left >= kLanes ? hn::LoadU(d, from) : hn::LoadN(d, from, left);
    };
    if (kWindows > 1 && line.width.kernel == 3 && line.width.stride * line.width.dilation == 1) {
      // The commonest window, in which each pixel that is loaded serves three results.
      for_each_tap(line, window, {0, 1}, [&](int64_t at, int64_t weight_at) HWY_ATTR {
        const VF weights[] = {weight_of(weight_at), weight_of(weight_at + line.tap_step),
                              weight_of(weight_at + 2 * line.tap_step)};
        const float* from = line.image + (at + channel);
        HWY_UNROLL(10)
        for (int i = 0; i < kWindows + 2; ++i, from += window_step) {
          const VF value = hn::LoadU(d, from);
          HWY_UNROLL(3)
          for (int tap = 0; tap < 3; ++tap) {
            if (i >= tap && i - tap < kWindows)
              combine<kStencil>(results[i - tap], value, weights[tap]);
          }
        }
      });
    } else {
      for_each_tap(line, window, taps, [&](int64_t at, int64_t weight_at) HWY_ATTR {
        const VF weight = weight_of(weight_at);
        const float* from = line.image + (at + channel);
        HWY_UNROLL(8)
        for (int i = 0; i < kWindows; ++i)
          combine<kStencil>(results[i], hn::LoadU(d, from + i * window_step), weight);
      });
    }
    float* to = line.values + (window - line.windows.begin) * line.value_step + channel;
    HWY_UNROLL(8)
    for (int i = 0; i < kWindows; ++i) {
      if constexpr (kStencil == Stencil::average)
        results[i] = hn::Mul(results[i], share_of(line, window, taps));
      hn::StoreU(results[i], d, to + i * line.value_step);
    }
  }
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
    const float* from = line.values + (window - line.windows.begin) * line.value_step + channel;
    HWY_UNROLL(8)
    for (int i = 0; i < kWindows; ++i) {
      gradients[i] = hn::LoadU(d, from + i * line.value_step);
      if constexpr (kStencil == Stencil::average_backward)
        gradients[i] = hn::Mul(gradients[i], share_of(line, window, taps));
      best[i] = hn::Set(d, -INFINITY), winners[i] = tap;
    }
    if constexpr (kStencil == Stencil::maximum_backward) {
      for_each_tap(line, window, taps, [&](int64_t at, int64_t) HWY_ATTR {
        HWY_UNROLL(8)
        for (int i = 0; i < kWindows; ++i) {
          const VF value = hn::LoadU(d, line.image + (at + channel + i * window_step));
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

template <Stencil kStencil, int kWindows>
void run_windows(const StencilLine& line, int64_t window, const Range& taps) {
  if constexpr (kStencil == Stencil::maximum_backward || kStencil == Stencil::average_backward) {
    scatter<kStencil, std::min(kWindows, 4)>(line, window, taps);
    if constexpr (kWindows > 4) scatter<kStencil, 4>(line, window + 4, taps);
  } else {
    slide<kStencil, kWindows>(line, window, taps);
  }
}

template <Stencil kStencil>
void run_line(const StencilLine& line) {
  const Range inside = line.interior.within(line.windows), all_taps{0, line.width.kernel};
  for (int64_t window = line.windows.begin; window < line.windows.end;) {
    const int64_t alike = inside.contains(window) ? inside.end - window : 0;
    if (alike >= 8) {
      run_windows<kStencil, 8>(line, window, all_taps);
      window += 8;
    } else if (alike >= 4) {
      run_windows<kStencil, 4>(line, window, all_taps);
      window += 4;
    } else if (alike > 0 && kStencil < Stencil::maximum_backward && inside.size() >= 4) {
      run_windows<kStencil, 4>(line, inside.end - 4, all_taps);  // Some for a second time.
      window = inside.end;
    } else {
      run_windows<kStencil, 1>(line, window, line.width.taps_of(window));
      ++window;
    }
  }
}

}  // namespace

windows::RunStencilLine stencil_line(Stencil stencil) {
  constexpr windows::RunStencilLine kLines[] = {
      run_line<Stencil::maximum>, run_line<Stencil::average>, run_line<Stencil::weighted>,
      run_line<Stencil::maximum_backward>, run_line<Stencil::average_backward>};
  return kLines[static_cast<int>(stencil)];
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

windows::RunStencilLine windows::stencil_line_of(Stencil stencil, Isa isa) {
  return PLAIT_DISPATCH(isa, stencil_line)(stencil);
}

}  // namespace plait::cpu
#endif
