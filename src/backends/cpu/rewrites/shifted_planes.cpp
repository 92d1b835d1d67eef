// With few channels on either side, copying out the windows of a planar image takes far longer than
// multiplying them. Once the image is padded, each tap is just a shifted view of its planes, which
// can lie across the lanes in place. Strides become planes of their own, one for each phase.
#include <algorithm>

#include "backends/cpu/rewrites/convolution_weights.hpp"
#include "backends/cpu/rewrites/product_rewrites.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Conv;
using ir::Expr;

// The extents of one phase's plane.
Dims plane_of(const Conv& op, const Dims& x, const Dims& y) {
  constexpr int64_t kOverread = 16;  // Tiles read whole vectors.
  const int width = static_cast<int>(op.kernel.size()) - 1;
  Dims plane;
  int64_t overhang = 0;
  for (int axis = 0; axis <= width; ++axis) {
    const int64_t stride = op.window.strides[axis], pad = op.window.pads_begin[axis];
    overhang = (op.kernel[axis] - 1) * op.window.dilations[axis] / stride;
    // The padding that starts a row also ends the one before.
    const int64_t shared = axis == width ? std::min(overhang, pad / stride) : 0;
    plane.push_back(std::max(y[2 + axis] + overhang - shared, ceil_div(pad + x[2 + axis], stride)));
  }
  const int64_t spare = overhang + kOverread;
  if (width == 0) {
    plane[0] += spare;
  } else {
    plane[width - 1] += ceil_div(spare, plane[width]);
  }
  return plane;
}

// [N, channels and the phases of each, plane...]
Expr in_phases(Expr image, const ir::Window& window, const Dims& plane) {
  const int64_t axes = std::ssize(plane);
  Dims apart = {image.extent(0), image.extent(1)}, order = {0, 1};
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.strides[axis], before = window.pads_begin[axis];
    const int64_t after = plane[axis] * stride - before - image.extent(2 + axis);
    image = padded(image, 2 + axis, before, after);
    apart.insert(apart.end(), {plane[axis], stride});
    order.insert(order.begin() + 2 + axis, 3 + 2 * axis);
    order.push_back(2 + 2 * axis);
  }
  Dims shape = {image.extent(0), image.extent(1) * element_count(window.strides)};
  shape.append_range(plane);
  return reshape(transpose(reshape(image, apart), order), shape);
}

}  // namespace

bool suits_shifted_planes(Expr conv, bool channels_last, bool has_narrow_groups) {
  const Conv& op = *conv.node().as<Conv>();
  const ir::Window& window = op.window;
  const Dims kernel = kernel_of(conv.arg(1));
  int64_t overhang = 0;
  double phases = 1;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    overhang = (kernel[axis] - 1) * window.dilations[axis];
    const int64_t most =
        std::max(conv.extent(2 + axis) * (axis + 1 < kernel.size() ? 2 : 1), kernel[axis]);
    if (window.pads_begin[axis] < 0 || window.pads_begin[axis] > overhang || overhang > most)
      return false;
    phases *= static_cast<double>(window.strides[axis]);
  }
  const int64_t inputs = conv.arg(0).extent(1) / op.groups, outputs = conv.extent(1) / op.groups;
  const auto taps = static_cast<double>(element_count(kernel));
  if (element_count(conv.arg(0).shape()) == 0 || taps == 1) return false;
  // Sorting out the phases is a slow copy, which only several taps on each repay.
  if (phases > 1)
    return taps >= 3 * phases &&
           (has_narrow_groups || outputs <= 4 || (inputs == 1 && op.groups > 1));
  if (!channels_last) return inputs <= 8 || outputs <= 12;
  if (op.groups == 1) return inputs <= 16 && outputs < 8;
  return (inputs <= 4 && outputs <= 16) || (has_narrow_groups && outputs < 8);
}

Expr on_shifted_planes(Conv op, Expr image, Expr weights, const Dims& result) {
  const int64_t inputs = weights.extent(1), taps = element_count(op.kernel);
  op.method = Conv::Method::product;
  op.shifts_planes = true, op.channels_last = false;
  // A segment of the depth goes through the channels, or else the taps along the width.
  op.taps_outermost = inputs > op.kernel.back() || op.window.strides.back() > 1;
  weights = reshape(cast(weights, DType::f32), {op.groups, result[1] / op.groups, inputs, taps});
  if (op.taps_outermost) weights = materialise(swap_axes(weights, 2, 3));
  weights = swap_axes(reshape(weights, {op.groups, result[1] / op.groups, inputs * taps}), 1, 2);

  const Dims plane = plane_of(op, image.shape(), result);
  // Short lines run on through their padding, so that a whole plane is one line.
  // That takes a copy of the result, which matters the more, the more outputs there are.
  const int64_t long_line = result[1] / op.groups > 16 ? 24 : 64;
  Dims computed = result;
  if (plane.size() > 1 && result.back() < long_line) computed.back() = plane.back();
  image = in_phases(cast(image, DType::f32), op.window, plane);
  return slice(make(op, {image, weights}, DType::f32, computed), -1, 0, result.back());
}

}  // namespace plait::cpu
