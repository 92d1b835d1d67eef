// How a window slides along each spatial axis. Images of lower rank gain leading axes of extent 1.
#pragma once

#include <algorithm>
#include <array>

#include "base/operand.hpp"
#include "ir/window_ops.hpp"

namespace plait::cpu::windows {

constexpr int kAxes = 3;
constexpr int kWidth = kAxes - 1;  // The innermost.

struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  bool contains(int64_t i) const { return i >= begin && i < end; }
  // Never reversed, and never outside `bounds`.
  Range within(const Range& bounds) const {
    const int64_t first = std::clamp(begin, bounds.begin, bounds.end);
    return {first, std::clamp(end, first, bounds.end)};
  }
};

// Those i below `count` for which start + i * step lies in `bounds`.
inline Range steps_within(int64_t start, int64_t step, int64_t count, const Range& bounds) {
  const auto steps_to = [&](int64_t bound) {
    return step == 1 ? bound - start : ceil_div(bound - start, step);
  };
  const int64_t first = start >= bounds.begin ? 0 : steps_to(bounds.begin);
  const int64_t end = start + (count - 1) * step < bounds.end ? count
                      : start >= bounds.end                   ? 0
                                                              : steps_to(bounds.end);
  return Range{first, end}.within({0, count});
}

struct Axis {
  int64_t inputs = 1, outputs = 1, kernel = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;

  int64_t reach() const { return (kernel - 1) * dilation + 1; }
  int64_t reach_of(int64_t windows) const { return (windows - 1) * stride + reach(); }
  int64_t input_at(int64_t output, int64_t tap) const {
    return output * stride - pad_begin + tap * dilation;
  }
  // The taps of one window that fall on the input, or on the input and its padding.
  Range taps_of(int64_t output) const {
    return steps_within(input_at(output, 0), dilation, kernel, {0, inputs});
  }
  Range padded_taps_of(int64_t output) const {
    return steps_within(input_at(output, 0), dilation, kernel, {-pad_begin, inputs + pad_end});
  }
  // The outputs for which one tap falls on the input, and those for which all do.
  Range outputs_of(int64_t tap) const {
    return steps_within(input_at(0, tap), stride, outputs, {0, inputs});
  }
  Range interior() const { return outputs_of(kernel - 1).within(outputs_of(0)); }

  Range inputs_under(const Range& windows) const {
    return Range{input_at(windows.begin, 0), input_at(windows.end - 1, kernel - 1) + 1}.within(
        {0, inputs});
  }
  Range windows_over(const Range& range) const {
    return steps_within(-pad_begin, stride, outputs, {range.begin - reach() + 1, range.end});
  }
};
using Geometry = std::array<Axis, kAxes>;

// `input` and `output` are the shapes [N, C, spatial...] of the forward op.
inline Geometry geometry_of(const ir::Window& window, const Dims& kernel, const Dims& input,
                            const Dims& output) {
  Geometry geometry;
  for (size_t i = 0; i < kernel.size(); ++i) {
    geometry[kAxes - kernel.size() + i] = {
        input[2 + i],        output[2 + i],        kernel[i],         window.strides[i],
        window.dilations[i], window.pads_begin[i], window.pads_end[i]};
  }
  return geometry;
}

// [N, C, spatial...] as [N, C, D, H, W].
inline Operand with_three_axes(Operand image) {
  const int missing = 2 + kAxes - image.rank();
  image.shape.insert(image.shape.begin() + 2, missing, 1);
  image.strides.insert(image.strides.begin() + 2, missing, 0);
  return image;
}

// Of [N, C, D, H, W].
inline bool is_planar(const Operand& image) { return image.shape[1] == 1 || image.strides[1] != 1; }

}  // namespace plait::cpu::windows
