#include "graph/ops/spellings.hpp"

#include <algorithm>
#include <cmath>

#include "base/axis_orders.hpp"

namespace plait::graph {

Expr power(Expr x, Expr exponent) {
  const std::optional<Scalar> known = literal_value(exponent);
  if (!known) return ir::apply(Fn::pow, {x, exponent});
  x = broadcast(x, ir::broadcast_shapes(x.shape(), exponent.shape()));
  if (is_real(exponent.dtype())) x = cast(x, DType::f32);
  const double value = known->real;
  if (value == 0.5) return fn(Fn::sqrt, x);
  if (value == -0.5) return fn(Fn::rsqrt, x);
  // Longer products would lose precision in f32, but integers have no other way.
  const double longest = is_real(x.dtype()) ? 4 : 64;
  if (value != std::trunc(value) || std::abs(value) > longest) {
    return ir::apply(Fn::pow, {x, exponent});
  }
  Expr product = broadcast(ir::literal(x.graph(), 1, x.dtype()), x.shape());
  for (int bits = std::abs(value); bits > 0; bits /= 2, x = x * x) {
    if (bits % 2) product = product * x;
  }
  return value < 0 ? 1 / product : product;
}

Expr mean(Expr x, AxisSet axes) {
  const double count = element_count(without_axes(x.shape(), ~axes));
  return reduce(Fn::add, cast(x, DType::f32), axes) * (1 / count);
}

Expr sum_to(Expr x, const Dims& shape) {
  require(ir::broadcast_shapes(shape, x.shape()) == x.shape(), "shape ", shape,
          " does not broadcast to ", x.shape());
  const int added = x.rank() - std::ssize(shape);
  AxisSet axes = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || shape[axis - added] != x.extent(axis)) axes |= axis_bit(axis);
  }
  return reshape(reduce(Fn::add, x, axes), shape);
}

AxisSet axes_from(Expr x, int first) { return axis_bit(x.rank()) - axis_bit(first); }

Dims without_axes(const Dims& shape, AxisSet axes) {
  Dims kept;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!contains(axes, axis)) kept.push_back(shape[axis]);
  }
  return kept;
}

Expr along(Expr vector, Expr x, int axis, std::string_view name) {
  Dims shape(x.rank(), 1);
  shape[axis] = element_count(vector.shape());
  require(shape[axis] == 1 || shape[axis] == x.extent(axis), name, " has ", shape[axis],
          " elements, but axis ", axis, " of shape ", x.shape(), " has ", x.extent(axis));
  return reshape(vector, shape);
}

Expr dropout_mask(const Dims& shape, Expr seed, Expr offset, Expr rate) {
  require(is_integer(seed.dtype()) && is_integer(offset.dtype()),
          "the seed and offset must be integers, not ", seed.dtype(), " and ", offset.dtype());
  const Expr index = reshape(iota(seed.graph(), {element_count(shape)}, 0), shape);
  const Expr draw = ir::apply(Fn::philox, {reshape(seed, {}), reshape(offset, {}), index});
  return draw > cast(rate * double{UINT32_MAX}, DType::s64);
}

int channel_axis(const Call& op, Expr x) {
  return x.axis(op.choice("data_format") == "NCX" && x.rank() > 1 ? 1 : -1);
}

Dims channels_first_order(const Call& op, int rank) {
  require(rank >= 3 && rank <= 5, "needs tensors with 1 to 3 spatial axes, but one has rank ",
          rank);
  Dims order = identity_order(rank);
  if (op.choice("data_format") == "NXC")
    std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

Expr to_channels_first(const Call& op, Expr x) {
  return transpose(x, channels_first_order(op, x.rank()));
}

Expr from_channels_first(const Call& op, Expr x) {
  return transpose(x, inverse_order(channels_first_order(op, x.rank())));
}

}  // namespace plait::graph
