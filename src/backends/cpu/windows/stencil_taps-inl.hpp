// The loop over a window's taps. GCC inlines a target's code only into more of the same.

// Highway includes this header once for each target.
#if defined(PLAIT_STENCIL_TAPS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_STENCIL_TAPS_INL_HPP
#undef PLAIT_STENCIL_TAPS_INL_HPP
#else
#define PLAIT_STENCIL_TAPS_INL_HPP
#endif

#include <hwy/highway.h>

#include "backends/cpu/windows/stencil_lines.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// Calls visit(image offset, weight offset) for each tap of a window that falls on the image.
template <class Visit>
HWY_INLINE void for_each_tap(const windows::StencilLine& line, int64_t window,
                             const windows::Range& taps, const Visit& visit) {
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

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
