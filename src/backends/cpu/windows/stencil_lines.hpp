// The SIMD loops of a stencil, over one line of windows.
#pragma once

#include "backends/cpu/windows/geometry.hpp"
#include "base/dtype.hpp"
#include "base/isa.hpp"

namespace plait::cpu::windows {

enum class Stencil : uint8_t { maximum, average, weighted, maximum_backward, average_backward };

// Offsets and steps count elements. The channels of a pixel are contiguous. A backward pass takes
// them in whole vectors, and a sliding line takes at least one vector.
struct StencilLine {
  Axis width;
  Range interior, windows;  // Along the width.
  int64_t channels;

  // `origin` is the offset of column 0 in the first row that the windows touch.
  const void* image;
  float* gradient;  // Laid out as the image is. A backward pass adds to it.
  int64_t origin, pixel_step;
  int64_t planes, plane_step, rows, row_step;

  // If not 0, the next line's rows that this one lacks are worth fetching: this many from `ahead`.
  int64_t new_rows, ahead;

  const float* weights;  // At the first tap of the first row that the windows touch.
  int64_t tap_step, weight_row_step, weight_plane_step;
  // An average divides by this, times the taps that count along the width.
  int64_t counted_rows;
  bool counts_padding;

  void* values;  // One pixel for each window: its result, or for a backward pass its gradient.
  int64_t value_step;
  bool narrow_values;  // Results are bf16, and not f32.

  // For a separable line: room for the columns of this many windows.
  float* buffer;
  int64_t buffered_windows;

  float share_of(int64_t window, const Range& taps) const {
    const int64_t count =
        (counts_padding ? width.padded_taps_of(window) : taps).size() * counted_rows;
    return count == 0 ? 0.0F : 1.0F / static_cast<float>(count);
  }
};

// A weighted stencil is separable up to this many channels.
constexpr int64_t kMostSeparableChannels = 3;

// The image is f32, or for a forward pass bf16.
using RunStencilLine = void (*)(const StencilLine& line);
RunStencilLine separable_line_of(Stencil stencil, DType image, Isa isa);
RunStencilLine sliding_line_of(DType image, Isa isa);  // Weighted.
RunStencilLine backward_line_of(Stencil stencil, Isa isa);

}  // namespace plait::cpu::windows
