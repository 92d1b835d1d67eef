// Windows and image layouts for the tests of convolution and pooling.
#pragma once

#include "base/axis_orders.hpp"
#include "matmul/draws.hpp"

namespace plait::testing {

using Direction = ir::Conv::Direction;

// A window with the shapes that go with it.
struct Sliding {
  ir::Window window;
  Dims kernel, x, y, w;
  int64_t groups = 1;

  Sliding(Draws& draws, int64_t inputs, int64_t outputs, int64_t group_count)
      : groups(group_count) {
    const int64_t axes = draws.pick({1, 2, 2, 2, 3}), batch = draws.between(1, 3);
    x = {batch, inputs * groups}, y = {batch, outputs * groups}, w = {outputs * groups, inputs};
    const bool pointwise = draws.chance(5), unit_strides = draws.chance(2);
    for (int64_t axis = 0; axis < axes; ++axis) {
      const int64_t taps = pointwise ? 1 : draws.between(1, 4),
                    stride = unit_strides ? 1 : draws.between(1, 3);
      const int64_t dilation = draws.chance(5) ? 2 : 1, reach = (taps - 1) * dilation + 1;
      add_axis(reach + draws.between(0, axes == 1   ? 150
                                        : axes == 2 ? 20
                                                    : 5),
               taps, stride, draws.between(0, taps / 2), dilation);
    }
  }
  // With no spatial axes yet.
  Sliding(int64_t inputs, int64_t outputs) : x{1, inputs}, y{1, outputs}, w{outputs, inputs} {}
  // A square image and kernel, with the padding that keeps the size at stride 1.
  Sliding(int64_t inputs, int64_t outputs, int64_t size, int64_t taps, int64_t stride = 1)
      : Sliding(inputs, outputs) {
    for (int axis = 0; axis < 2; ++axis) add_axis(size, taps, stride, taps / 2, 1);
  }

  void add_axis(int64_t extent, int64_t taps, int64_t stride, int64_t pad, int64_t dilation) {
    kernel.push_back(taps), w.push_back(taps), x.push_back(extent);
    y.push_back((extent + 2 * pad - (taps - 1) * dilation - 1) / stride + 1);
    window.strides.push_back(stride), window.dilations.push_back(dilation);
    window.pads_begin.push_back(pad), window.pads_end.push_back(pad);
  }

  ir::Expr convolve(Direction direction, ir::Expr first, ir::Expr second) const {
    const Dims& shape = direction == Direction::forward         ? y
                        : direction == Direction::backward_data ? x
                                                                : w;
    return make(ir::Conv{direction, window, groups}, {first, second}, DType::f32, shape);
  }
};

inline Dims image_strides(Draws& draws, const Dims& shape, bool channels_last) {
  return draws.strides(shape, image_order(shape.size(), channels_last));
}

}  // namespace plait::testing
