// Picks the layout of a pooling, or a quicker op that does the same.
#include <algorithm>

#include "backends/cpu/rewrites/product_rewrites.hpp"
#include "backends/cpu/windows/geometry.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Expr;
using ir::Pool;
using windows::Axis;

// One window over all of each plane is a reduction, which is read in any layout without a copy.
bool is_global(const Axis& axis) {
  return axis.outputs == 1 && axis.kernel == axis.inputs && axis.pad_begin == 0 &&
         axis.dilation == 1;
}

// A resize finds its pixels in f32, which is exact enough up to this extent.
bool tiles_the_image(const Axis& axis) {
  constexpr int64_t kLongestResized = 1 << 20;
  return axis.kernel == axis.stride && axis.pad_begin == 0 && axis.dilation == 1 &&
         axis.outputs * axis.kernel <= axis.inputs && axis.inputs <= kLongestResized;
}

// Whether its gradient is itself an average, over windows that are all as large.
bool is_own_adjoint(const Axis& axis, bool counts_padding) {
  const auto suits = [&](int64_t pad) {
    return pad >= 0 && pad < (counts_padding ? axis.kernel : 1);
  };
  return axis.stride == 1 && axis.dilation == 1 && suits(axis.pad_begin) && suits(axis.pad_end) &&
         axis.reach_of(axis.outputs) == axis.pad_begin + axis.inputs + axis.pad_end;
}

// The gradient of an average as a broadcast or a resize, if each pixel has one window at most.
std::optional<Expr> spread_evenly(Expr pool, const Pool& op, const windows::Geometry& geometry) {
  const Expr dy = pool.arg(0);
  const Expr shares = with_type(dy / static_cast<double>(element_count(op.kernel)), pool.dtype());
  if (std::ranges::all_of(geometry, is_global)) return broadcast(shares, pool.shape());
  if (element_count(dy.shape()) == 0 || !std::ranges::all_of(geometry, tiles_the_image))
    return std::nullopt;
  Dims covered = dy.shape();
  for (size_t i = 0; i < op.kernel.size(); ++i) covered[2 + i] *= op.kernel[i];
  // The stencil is quicker than a resize of very short rows, or than padding whole pixels.
  if (op.channels_last ? covered != pool.shape() : dy.extent(-1) < 4) return std::nullopt;
  const ir::Resize repeat{.filter = ir::Resize::Filter::nearest_exact,
                          .scales = std::vector<double>(op.kernel.size())};
  Expr result = make(repeat, {shares}, pool.dtype(), covered);
  for (int axis = pool.rank(); axis-- > 2;)
    result = padded(result, axis, 0, pool.extent(axis) - covered[axis]);
  return result;
}

// Planes are turned round to put their channels across the lanes, unless their rows are long and
// the pass is forward. The planes of the whole batch fill those lanes better than a few channels.
Expr on_stencil(Expr pool, const Pool& op) {
  constexpr int64_t kVector = 16, kLongRow = 32;
  const bool joins =
      !op.channels_last && pool.extent(1) < kVector && (op.backward || pool.extent(-1) < kLongRow);
  const auto joined = [&](const Dims& shape) {
    return joins ? spliced(shape, 0, 2, {1, shape[0] * shape[1]}) : shape;
  };
  std::vector<Expr> args;
  args.reserve(pool.node().args.size());
  for (int i = 0; i < std::ssize(pool.node().args); ++i)
    args.push_back(reshape(pool.arg(i), joined(pool.arg(i).shape())));
  return reshape(make(op, args, pool.dtype(), joined(pool.shape())), pool.shape());
}

// The maxima along one axis of an image of bytes, from a slice for each tap.
Expr maxima_along(Expr image, int along, const Axis& axis) {
  const int64_t after =
      std::max<int64_t>(axis.reach_of(axis.outputs) - axis.pad_begin - axis.inputs, 0);
  image = padded(image, along, axis.pad_begin, after, lowest_of(image.dtype()));
  Expr maxima = slice(image, along, 0, axis.outputs, axis.stride);
  for (int64_t tap = 1; tap < axis.kernel; ++tap)
    maxima = maximum(maxima, slice(image, along, tap, axis.outputs, axis.stride));
  return maxima;
}

// A positive scale keeps the order of the codes, and a vector holds four times as many of those.
std::optional<Expr> on_codes(Expr pool, const Pool& op, const windows::Geometry& geometry) {
  constexpr int64_t kLeastChannels = 16, kMostTaps = 7;
  const auto suits = [](const Axis& axis) {
    return axis.kernel <= kMostTaps && axis.dilation == 1 && axis.pad_begin >= 0 &&
           axis.taps_of(0).size() > 0 && axis.taps_of(axis.outputs - 1).size() > 0;
  };
  if (!op.channels_last || pool.extent(1) < kLeastChannels || !std::ranges::all_of(geometry, suits))
    return std::nullopt;
  const std::optional<Quantised> x = match_quantised(pool.arg(0));
  if (!x || !x->has_8_bit_integers()) return std::nullopt;
  const auto scale = literal_value(cast(x->scale, DType::f32));
  const auto zero_point = literal_value(cast(x->zero_point, DType::f32));
  if (!scale || !zero_point || !(scale->real > 0)) return std::nullopt;
  const Dims order = image_order(pool.rank(), true);
  Expr codes = transpose(x->codes, order);
  for (int along = 1; along < pool.rank() - 1; ++along)
    codes = maxima_along(codes, along, geometry[windows::kAxes + 1 + along - pool.rank()]);
  const Expr maxima = cast(transpose(codes, inverse_order(order)), DType::f32);
  return with_type((maxima - zero_point->real) * scale->real, pool.dtype());
}

}  // namespace

Expr specialised_pool(Expr pool, Facts& facts) {
  Pool op = *pool.node().as<Pool>();
  op.channels_last = facts.inner_axis(pool) == 1;
  const Expr first = pool.arg(0);
  const windows::Geometry geometry =
      op.backward ? windows::geometry_of(op.window, op.kernel, pool.shape(), first.shape())
                  : windows::geometry_of(op.window, op.kernel, first.shape(), pool.shape());
  const bool maximum = op.kind == Pool::Kind::max;
  if (!op.backward && std::ranges::all_of(geometry, is_global)) {
    const AxisSet axes = axis_bit(pool.rank()) - axis_bit(2);
    const auto count = static_cast<double>(element_count(op.kernel));
    return with_type(maximum ? reduce(Fn::max, first, axes) : reduce(Fn::add, first, axes) / count,
                     pool.dtype());
  }
  if (!op.backward && maximum) {
    if (const std::optional<Expr> result = on_codes(pool, op, geometry)) return *result;
  }
  if (!op.backward || maximum) return on_stencil(pool, op);

  if (const std::optional<Expr> spread = spread_evenly(pool, op, geometry)) return *spread;
  const bool counts_padding = op.kind == Pool::Kind::average_with_padding;
  if (std::ranges::all_of(geometry,
                          [&](const Axis& axis) { return is_own_adjoint(axis, counts_padding); })) {
    op.backward = false, op.kind = Pool::Kind::average_with_padding;
    for (size_t i = 0; i < op.kernel.size(); ++i) {
      op.window.pads_begin[i] = op.kernel[i] - 1 - op.window.pads_begin[i];
      op.window.pads_end[i] = op.kernel[i] - 1 - op.window.pads_end[i];
    }
  }
  return on_stencil(pool, op);
}

}  // namespace plait::cpu
