// The gradient of pooling, over one line of windows.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/windows/stencil_lines.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/windows/backward_lines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_blocks-inl.hpp"
#include "backends/cpu/windows/stencil_taps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using windows::Range;
using windows::Stencil;
using windows::StencilLine;

// A later value wins if it is greater or NaN.
HWY_INLINE hn::Mask<DF> beats(VF value, VF best) {
  return hn::Or(hn::Gt(value, best), hn::IsNaN(value));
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
        gradients[i] = hn::Mul(gradients[i], hn::Set(d, line.share_of(window, taps)));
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

template <Stencil kStencil>
void run_line(const StencilLine& line) {
  const Range inside = line.interior.within(line.windows), all_taps{0, line.width.kernel};
  for (int64_t window = line.windows.begin; window < line.windows.end;) {
    const int64_t alike = inside.contains(window) ? inside.end - window : 0;
    if (alike >= 4) {
      scatter<kStencil, 4>(line, window, all_taps);
      window += 4;
    } else if (alike >= 2) {
      scatter<kStencil, 2>(line, window, all_taps);
      window += 2;
    } else {
      scatter<kStencil, 1>(line, window, line.width.taps_of(window));
      ++window;
    }
  }
}

windows::RunStencilLine backward_line(Stencil stencil) {
  return stencil == Stencil::maximum_backward ? run_line<Stencil::maximum_backward>
                                              : run_line<Stencil::average_backward>;
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

windows::RunStencilLine windows::backward_line_of(Stencil stencil, Isa isa) {
  return PLAIT_DISPATCH(isa, backward_line)(stencil);
}

}  // namespace plait::cpu
#endif
