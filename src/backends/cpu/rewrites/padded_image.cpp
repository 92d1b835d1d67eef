#include "backends/cpu/rewrites/padded_image.hpp"

#include <utility>

#include "base/axis_orders.hpp"

namespace plait::cpu {

ir::Expr padded_channels_last(ir::Expr image, ir::Conv& op, const Dims& result, int64_t spare) {
  const int rank = image.rank(), width = rank - 2;
  const int64_t channels = image.extent(1);
  const Dims order = image_order(rank, true);
  // Whole rows of pixels are copied much faster than a few channels at a time.
  Dims shape = permuted(image.shape(), order), rows(shape.begin(), shape.end() - 1);
  rows.back() *= channels;
  image = reshape(transpose(image, order), rows);
  ir::Window& window = op.window;
  for (int axis = width; axis > 0; --axis) {
    const int i = axis - 1;
    const int64_t reach =
        (result[2 + i] - 1) * window.strides[i] + (op.kernel[i] - 1) * window.dilations[i] + 1;
    const int64_t before = std::exchange(window.pads_begin[i], 0),
                  unit = axis == width ? channels : 1;
    const int64_t after =
        std::max<int64_t>(0, reach + (axis == width ? spare : 0) - before - shape[axis]);
    image = padded(image, axis, before * unit, after * unit, op.pad_value);
    shape[axis] += before + after;
    window.pads_end[i] = reach - shape[axis];
  }
  return transpose(reshape(image, shape), inverse_order(order));
}

}  // namespace plait::cpu
