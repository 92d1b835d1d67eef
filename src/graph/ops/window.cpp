// Convolution and pooling.
#include <algorithm>

#include "base/axis_orders.hpp"
#include "graph/ops/spellings.hpp"

namespace plait::graph {
namespace {

using Direction = ir::Conv::Direction;

// Keeps the arithmetic on windows far from overflow.
constexpr int64_t kMaxWindowValue = int64_t{1} << 24;

Dims spatial(const Dims& shape) { return {shape.begin() + 2, shape.end()}; }
Dims image_shape(int64_t batch, int64_t channels, const Dims& extents) {
  return spliced({batch, channels}, 2, 2, extents);
}

// One value for each spatial axis. oneDNN pads lists that were not given to a fixed length.
Dims per_axis(const Call& op, std::string_view name, size_t axes, int64_t least) {
  Dims values = op.given(name) ? op.integers(name) : Dims(axes, least);
  require(values.size() >= axes, name, " is ", values, ", but there are ", axes, " spatial axes");
  values.resize(axes);
  for (const int64_t value : values) {
    require(value >= least && value <= kMaxWindowValue, name, " is ", values,
            ", but each must be from ", least, " to ", kMaxWindowValue);
  }
  return values;
}

// A window, and the extents that it gives. `x` is what it slides over; empty if that is not known.
class Geometry {
 public:
  Geometry(const Call& op, const Dims& kernel, const Dims& x) : kernel_(kernel) {
    const size_t axes = kernel.size();
    window = {per_axis(op, "strides", axes, 1), Dims(axes), Dims(axes),
              per_axis(op, "dilations", axes, 1)};
    for (const int64_t extent : kernel) {
      require(extent > 0 && extent <= kMaxWindowValue, "the kernel's shape ", kernel,
              " is out of range");
    }
    const std::string& mode = op.choice("auto_pad");
    if (mode == "None") {
      window.pads_begin = per_axis(op, "pads_begin", axes, 0);
      // A negative pad at the end leaves the last elements out.
      window.pads_end = per_axis(op, "pads_end", axes, -kMaxWindowValue);
    }
    for (size_t axis = 0; axis < axes && mode.starts_with("SAME"); ++axis) {
      const int64_t stride = window.strides[axis], rest = x.empty() ? 0 : x[axis] % stride;
      const int64_t total = std::max<int64_t>(0, reach(axis) - (rest ? rest : stride));
      window.pads_begin[axis] = (total + (mode == "SAME_LOWER")) / 2;
      window.pads_end[axis] = total - window.pads_begin[axis];
    }
  }

  Dims forward(const Dims& x, std::string_view rounding = "floor") const {
    Dims y(x.size());
    for (size_t axis = 0; axis < x.size(); ++axis) {
      const int64_t stride = window.strides[axis];
      const int64_t room =
          x[axis] + padding(axis) - reach(axis) + (rounding == "floor" ? 0 : stride - 1);
      require(room >= 0, "a kernel of shape ", kernel_, " does not fit in an input of extents ", x);
      y[axis] = room / stride + 1;
      if (rounding == "ceil_inside" && (y[axis] - 1) * stride >= x[axis] + window.pads_begin[axis])
        --y[axis];
    }
    return y;
  }

  // The smallest input that gives `y`, plus `extra`.
  Dims backward(const Dims& y, const Dims& extra) {
    Dims x(y.size());
    for (size_t axis = 0; axis < y.size(); ++axis) {
      const int64_t stride = window.strides[axis];
      require(y[axis] <= kMaxElements / stride, "extents ", y, " overflow at strides ",
              window.strides);
      x[axis] = (y[axis] - 1) * stride + reach(axis) - padding(axis) + extra[axis];
      require(x[axis] > 0, "the padding leaves no output for an input of extents ", y);
      window.pads_end[axis] -= extra[axis] / stride * stride;
    }
    return x;
  }

  ir::Window window;

 private:
  int64_t reach(size_t axis) const { return (kernel_[axis] - 1) * window.dilations[axis] + 1; }
  int64_t padding(size_t axis) const { return window.pads_begin[axis] + window.pads_end[axis]; }

  Dims kernel_;
};

// From an attribute, else input `input`, else what the graph declares of the output.
std::optional<Dims> requested_shape(const Call& op, std::string_view attribute, size_t input,
                                    size_t rank) {
  Dims listed = op.integers(attribute);
  std::optional<Dims> shape;
  if (std::ranges::any_of(listed, [](int64_t extent) { return extent != 0; }))
    shape = std::move(listed);
  if (!shape && op.has(input)) shape = op.known_integers(input);
  if (!shape) shape = op.declared_shape(0);
  if (shape) {
    require(shape->size() == rank, attribute, " is ", *shape, ", but the rank is ", rank);
    element_count(*shape);
  }
  return shape;
}

Dims required_shape(const Call& op, std::string_view attribute, size_t input, size_t rank) {
  const std::optional<Dims> shape = requested_shape(op, attribute, input, rank);
  require(shape.has_value(), "the output's shape is not known: give attribute ", attribute);
  return *shape;
}

// The order that takes the weights to [OC, IC / groups, kernel...], or for a transposed
// convolution to [IC, OC / groups, kernel...], which is the same thing for the one that it undoes.
Dims weights_order(const Call& op, int rank) {
  Dims order = identity_order(rank);
  if (op.choice("weights_format")[0] != 'X') return order;
  order.resize(rank - 2);
  return spliced({rank - 1, rank - 2}, 2, 2, order);
}

// The two operands of any convolution, channels first and of one real type.
std::pair<Expr, Expr> operands(const Call& op, bool second_is_weights) {
  require(op[0].rank() == op[1].rank(), "shapes ", op[0].shape(), " and ", op[1].shape(),
          " differ in rank");
  const DType dtype =
      op[0].dtype() == op[1].dtype() && is_real(op[0].dtype()) ? op[0].dtype() : DType::f32;
  const Expr first = to_channels_first(op, cast(op[0], dtype)), second = cast(op[1], dtype);
  return {first, second_is_weights ? transpose(second, weights_order(op, second.rank()))
                                   : to_channels_first(op, second)};
}

// Checks that x, w and y fit each other, and adds the node that computes one from the others.
Expr convolve(const Call& op, Direction direction, const Geometry& geometry,
              const std::vector<Expr>& args, const Dims& x, const Dims& w, const Dims& y) {
  const int64_t groups = op.integer("groups");
  require(groups > 0 && w[0] % groups == 0 && x[1] % groups == 0 && x[1] / groups == w[1],
          "channels-first shape ", x, " does not fit weights of shape ", w, " in ", groups,
          " groups");
  const Dims expected = image_shape(x[0], w[0], geometry.forward(spatial(x)));
  require(y == expected, "channels-first shape ", x, " convolves to ", expected, ", not to ", y);
  const Dims& shape = direction == Direction::forward         ? y
                      : direction == Direction::backward_data ? x
                                                              : w;
  if (element_count(x) == 0 || element_count(y) == 0) return broadcast(like(args[0], 0), shape);
  return make(ir::Conv{direction, geometry.window, groups}, args, DType::f32, shape);
}

Expr with_bias(const Call& op, Expr y) {
  return from_channels_first(op, op.has(2) ? y + along(op.f32(2), y, 1, "the bias") : y);
}

Expr convolve_forward(const Call& op, bool undoes_transposed) {
  const auto [x, w] = operands(op, true);
  const Geometry geometry(op, spatial(w.shape()), undoes_transposed ? Dims() : spatial(x.shape()));
  const Dims y = image_shape(x.extent(0), w.extent(0), geometry.forward(spatial(x.shape())));
  return convolve(op, Direction::forward, geometry, {x, w}, x.shape(), w.shape(), y);
}

Expr convolve_backward_data(const Call& op, bool transposed) {
  const auto [dy, w] = operands(op, true);
  std::optional<Dims> x = transposed ? std::nullopt : requested_shape(op, "dst_shape", 2, w.rank());
  if (x) x = permuted(*x, channels_first_order(op, w.rank()));
  Geometry geometry(op, spatial(w.shape()), x ? spatial(*x) : Dims());
  if (!x) {
    const Dims extra = per_axis(op, "output_padding", w.rank() - 2, 0);
    const int64_t groups =
        std::clamp<int64_t>(op.integer("groups"), 1, std::max<int64_t>(w.extent(0), 1));
    x = image_shape(dy.extent(0), w.extent(1) * groups,
                    geometry.backward(spatial(dy.shape()), extra));
  }
  return convolve(op, Direction::backward_data, geometry, {dy, w}, *x, w.shape(), dy.shape());
}

Results convolve_backward_weights(const Call& op, bool transposed) {
  auto [x, dy] = operands(op, false);
  if (transposed) std::swap(x, dy);
  const Dims order = weights_order(op, x.rank());
  const Dims w = permuted(required_shape(op, "weights_shape", 2, x.rank()), order);
  const Geometry geometry(op, spatial(w), transposed ? Dims() : spatial(x.shape()));
  return {transpose(
      convolve(op, Direction::backward_weights, geometry, {x, dy}, x.shape(), w, dy.shape()),
      inverse_order(order))};
}

// `args` are as ir::Pool has them.
Results pool(const Call& op, ir::Pool::Kind kind, const std::vector<Expr>& args, const Dims& x,
             bool backward) {
  const Dims kernel = per_axis(op, "kernel", x.size() - 2, 1);
  const Geometry geometry(op, kernel, spatial(x));
  const auto pooled = [&](std::string_view rounding) {
    return image_shape(x[0], x[1], geometry.forward(spatial(x), rounding));
  };
  if (backward) {
    const Dims dy = args[0].shape();
    require(dy == pooled("ceil") || dy == pooled("ceil_inside") || dy == pooled("floor"),
            "channels-first shape ", x, " does not pool to dy's ", dy);
  }
  const Dims shape = backward ? x : pooled(op.choice("rounding_type"));
  return {from_channels_first(
      op, make(ir::Pool{kind, backward, kernel, geometry.window}, args, DType::f32, shape))};
}

ir::Pool::Kind average_kind(const Call& op) {
  return op.flag("exclude_pad") ? ir::Pool::Kind::average_without_padding
                                : ir::Pool::Kind::average_with_padding;
}

Results pool_forward(const Call& op, ir::Pool::Kind kind) {
  const Expr x = to_channels_first(op, is_real(op[0].dtype()) ? op[0] : op.f32(0));
  const Expr y = pool(op, kind, {x}, x.shape(), false)[0];
  return {kind == ir::Pool::Kind::max && !is_real(op[0].dtype()) ? cast(y, op[0].dtype()) : y};
}

}  // namespace

OpFamily window_ops() {
  const std::string window = text(
      "strides:s64[] pads_begin:s64[] pads_end:s64[] "
      "auto_pad:None|VALID|SAME_UPPER|SAME_LOWER=None",
      kDataFormat);
  const std::string common = window + " dilations:s64[] groups:s64=1";
  const std::string convolution = common + " weights_format:XIO|OIX=XIO";
  const std::string transposed = common + " weights_format:XOI|IOX=XOI";
  const std::string maximum = window + " kernel:s64[] dilations:s64[]?";
  const std::string average = window + " kernel:s64[] exclude_pad:bool";
  const std::string rounding = " rounding_type:floor|ceil|ceil_inside=floor";
  return {
      "Convolution and pooling",
      {
          {"Convolution", "x, w, [bias] -> y", convolution,
           "1 to 3 spatial axes. OIX is [OC, IC / groups, kernel...].",
           [](Call& op) -> Results { return {with_bias(op, convolve_forward(op, false))}; }},
          {"ConvolutionBackwardData", "dy, w, [shape] -> dx",
           convolution + " dst_shape:s64[]? output_padding:s64[]?", "",
           [](Call& op) -> Results {
             return {from_channels_first(op, convolve_backward_data(op, false))};
           }},
          {"ConvolutionBackwardWeights", "x, dy, [shape] -> dw",
           convolution + " weights_shape:s64[]?", "",
           [](Call& op) { return convolve_backward_weights(op, false); }},
          {"ConvTranspose", "x, w, [bias] -> y", transposed + " output_padding:s64[]?",
           "IOX is [IC, OC / groups, kernel...].",
           [](Call& op) -> Results { return {with_bias(op, convolve_backward_data(op, true))}; }},
          {"ConvTransposeBackwardData", "dy, w -> dx", transposed, "",
           [](Call& op) -> Results {
             return {from_channels_first(op, convolve_forward(op, true))};
           }},
          {"ConvTransposeBackwardWeights", "x, dy, [shape] -> dw",
           transposed + " weights_shape:s64[]?", "",
           [](Call& op) { return convolve_backward_weights(op, true); }},
          {"MaxPool", "x -> y", maximum + rounding,
           "`ceil_inside` drops a last window that would start in the padding, as PyTorch does.",
           [](Call& op) { return pool_forward(op, ir::Pool::Kind::max); }},
          {"AvgPool", "x -> y", average + rounding,
           "What a last window adds past `pads_end` never counts.",
           [](Call& op) { return pool_forward(op, average_kind(op)); }},
          {"MaxPoolBackward", "x, dy -> dx", maximum, "",
           [](Call& op) {
             const auto [x, dy] = operands(op, false);
             return pool(op, ir::Pool::Kind::max, {dy, x}, x.shape(), true);
           }},
          {"AvgPoolBackward", "dy, [shape] -> dx", average + " src_shape:s64[]?", "",
           [](Call& op) {
             const Expr dy = to_channels_first(op, is_real(op[0].dtype()) ? op[0] : op.f32(0));
             const Dims x = required_shape(op, "src_shape", 1, dy.rank());
             return pool(op, average_kind(op), {dy},
                         permuted(x, channels_first_order(op, dy.rank())), true);
           }},
      }};
}

}  // namespace plait::graph
