// A line of a depthwise convolution, with the results of several windows in registers.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/windows/stencil_lines.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/windows/sliding_lines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_blocks-inl.hpp"
#include "backends/cpu/windows/stencil_taps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using windows::Range;
using windows::StencilLine;

// Adds in kTaps neighbouring taps, loading each pixel once for all the windows that it serves. Of
// the first and last few pixels, only those that are `inside` count.
template <DType kType, int kTaps, int kStride, int kWindows>
HWY_INLINE void take(const Storage<kType>* pixel, int64_t step, const float* weight,
                     const StencilLine& line, const Range& inside, VF (&results)[kWindows]) {
  VF weights[kTaps];
  Repeat<kTaps>(PLAIT_EACH(tap) {
    const float* from = weight + tap * line.tap_step;
    weights[tap] =
        line.channels >= kLanes ? hn::LoadU(DF(), from) : hn::LoadN(DF(), from, line.channels);
  });
  constexpr int kPixels = (kWindows - 1) * kStride + kTaps;
  Repeat<kPixels>(PLAIT_EACH(i) {
    if (i > 0) pixel += step;
    // Or else each pixel's offset is kept, on the stack.
    hwy::PreventElision(pixel);
    if ((i < kTaps / 2 && i < inside.begin) || (i >= kPixels - kTaps / 2 && i >= inside.end))
      return;
    const VF value = LoadF32<kType>(pixel);
    Repeat<kTaps>(PLAIT_EACH(tap) {
      const int window = (i - tap) / kStride;
      if (i >= tap && (i - tap) % kStride == 0 && window < kWindows)
        results[window] = hn::MulAdd(value, weights[tap], results[window]);
    });
  });
}

template <DType kResult, int kWindows>
HWY_INLINE void store(const StencilLine& line, int64_t window, int64_t channel,
                      const VF (&results)[kWindows]) {
  auto* to = static_cast<Storage<kResult>*>(line.values) +
             (window - line.windows.begin) * line.value_step + channel;
  Repeat<kWindows>(PLAIT_EACH(i) {
    StoreF32<kResult>(results[i], to);
    to += line.value_step;
  });
}

// Takes `windows` kWindows at a time, for kVectors of channels. With one tap at a time, they all
// have the same `taps`, and the stride is the line's. The last windows and the last channels
// overlap those before them, rather than pass the end.
template <DType kType, int kWindows, int kVectors = 1, int kTaps = 1, int kStride = 1>
HWY_NOINLINE void slide(const StencilLine& shared_line, const Range& windows, const Range& taps) {
  // A copy, because for all the compiler knows, a store of results might change the original.
  const StencilLine line = shared_line;
  const auto* image = static_cast<const Storage<kType>*>(line.image);
  const int64_t step = line.pixel_step * (kTaps == 1 ? line.width.stride : 1);
  constexpr int64_t kLineElements = 64 / sizeof(Storage<kType>);
  constexpr int64_t kBlockElements = kWindows * kVectors * kLanes;
  const int64_t ahead_count = kBlockElements * line.width.stride;
  const int64_t value_bytes = line.narrow_values ? 2 : 4;
  for (int64_t next = windows.begin, end = windows.end; next < end; next += kWindows) {
    const int64_t window = std::min(next, end - kWindows), first = line.width.input_at(window, 0);
    const Range inside{-first, line.width.inputs - first};
    int64_t ahead = line.ahead + first * line.pixel_step;
    int64_t next_values = (window + kWindows - line.windows.begin) * line.value_step;
    for (int64_t start = 0; start < line.channels; start += kVectors * kLanes) {
      // The channels are visited out of memory's order, which the hardware cannot foresee.
      if (line.new_rows > 0) {
        for (int64_t row = 0; row < line.new_rows; ++row) {
          HWY_UNROLL(1)
          for (int64_t i = 0; i < ahead_count; i += kLineElements)
            __builtin_prefetch(image + (ahead + row * line.row_step + i), 0, 2);
        }
        HWY_UNROLL(1)
        for (int64_t i = 0; i < kBlockElements * value_bytes; i += 64)
          __builtin_prefetch(static_cast<const char*>(line.values) + next_values * value_bytes + i);
        ahead += ahead_count, next_values += kBlockElements;
      }
      const auto channel = PLAIT_EACH(v) {
        return std::max<int64_t>(std::min(start + v * kLanes, line.channels - kLanes), 0);
      };
      VF results[kVectors][kWindows];
      Repeat<kVectors * kWindows>(
          PLAIT_EACH(i) { results[i / kWindows][i % kWindows] = hn::Zero(DF()); });
      for_each_tap(line, window, kTaps > 1 ? Range{0, 1} : taps,
                   [&](int64_t at, int64_t weight) HWY_ATTR __attribute__((always_inline)) {
                     Repeat<kVectors>(PLAIT_EACH(v) {
                       take<kType, kTaps, kStride>(image + (at + channel(v)), step,
                                                   line.weights + weight + channel(v), line, inside,
                                                   results[v]);
                     });
                   });
      Repeat<kVectors>(PLAIT_EACH(v) {
        line.narrow_values ? store<DType::bf16>(line, window, channel(v), results[v])
                           : store<DType::f32>(line, window, channel(v), results[v]);
      });
    }
  }
}

// In even groups of 4 to 8.
template <DType kType, int kTaps = 1, int kStride = 1>
void slide_many(const StencilLine& line, const Range& windows) {
  constexpr decltype(&slide<kType, 4>) kSlides[] = {
      slide<kType, 4, 1, kTaps, kStride>, slide<kType, 5, 1, kTaps, kStride>,
      slide<kType, 6, 1, kTaps, kStride>, slide<kType, 7, 1, kTaps, kStride>,
      slide<kType, 8, 1, kTaps, kStride>};
  const int count = static_cast<int>(std::min<int64_t>(windows.size(), 64));
  const int groups = (count + 7) / 8;
  kSlides[(count + groups - 1) / groups - 4](line, windows, {0, line.width.kernel});
}

// The commonest windows, if the line has such, and they hang over its ends by half at most.
template <DType kType, int kTaps, int kStride>
bool slide_common(const StencilLine& line) {
  const windows::Axis& width = line.width;
  const auto [begin, end] = line.windows;
  if (width.kernel != kTaps || width.stride != kStride || width.dilation != 1 || end - begin < 4 ||
      width.input_at(begin, kTaps / 2) < 0 || width.input_at(end - 1, kTaps / 2) >= width.inputs) {
    return false;
  }
  slide_many<kType, kTaps, kStride>(line, line.windows);
  return true;
}

template <DType kType>
void run_line(const StencilLine& line) {
  if (slide_common<kType, 3, 1>(line) || slide_common<kType, 3, 2>(line) ||
      slide_common<kType, 5, 1>(line) || slide_common<kType, 5, 2>(line) ||
      slide_common<kType, 7, 1>(line)) {
    return;
  }
  const Range inside = line.interior.within(line.windows);
  for (int64_t window = line.windows.begin; window < line.windows.end;) {
    if (inside.contains(window) && inside.size() >= 4) {
      slide_many<kType>(line, inside);
      window = inside.end;
    } else {
      // One window takes several vectors of channels at once, to have as many results under way.
      (line.channels > 2 * kLanes
           ? slide<kType, 1, 4>
           : slide<kType, 1>)(line, {window, window + 1}, line.width.taps_of(window));
      ++window;
    }
  }
}

windows::RunStencilLine sliding_line(DType image) {
  return image == DType::bf16 ? run_line<DType::bf16> : run_line<DType::f32>;
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

windows::RunStencilLine windows::sliding_line_of(DType image, Isa isa) {
  return PLAIT_DISPATCH(isa, sliding_line)(image);
}

}  // namespace plait::cpu
#endif
