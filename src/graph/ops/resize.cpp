// Interpolation.
#include <algorithm>
#include <cmath>

#include "graph/ops/spellings.hpp"

namespace plait::graph {
namespace {

using Filter = ir::Resize::Filter;

std::vector<double> checked_scales(const Call& op, std::string_view name, size_t axes) {
  std::vector<double> scales = op.reals(name);
  require(scales.empty() || scales.size() == axes, name, " has ", scales.size(),
          " values, but there are ", axes, " spatial axes");
  for (const double scale : scales) {
    require(std::isfinite(scale) && scale > 0, name, " must be finite and above zero, not ", scale);
  }
  return scales;
}

Dims resized_shape(const Call& op, const Dims& x) {
  const size_t axes = x.size() - 2;
  const std::vector<double> scales = checked_scales(op, "scales", axes);
  Dims sizes = op.integers("sizes");
  if (sizes.empty() && scales.empty() && op.has(1)) {
    if (const std::optional<Dims> known = op.known_integers(1)) {
      sizes = *known;
    } else if (const auto declared = op.declared_shape(0);
               declared && declared->size() == x.size()) {
      sizes = spliced(permuted(*declared, channels_first_order(op, x.size())), 0, 2, {});
    } else {
      fail(ErrorKind::unsupported, "the sizes input must have its data when compiling");
    }
  }
  require(sizes.empty() != scales.empty(), "needs exactly one of sizes and scales");
  for (size_t axis = 0; axis < scales.size(); ++axis) {
    sizes.push_back(std::min<float>(
        static_cast<float>(x[axis + 2]) * static_cast<float>(scales[axis]), kMaxElements));
  }
  require(sizes.size() == axes, "sizes is ", sizes, ", but there are ", axes, " spatial axes");
  return spliced(x, 2, x.size(), sizes);
}

// The kernels follow ATen, which has no nearest filter with aligned corners.
Expr resize_by_indexing(Expr from, const Dims& x, const Dims& y, bool backward) {
  for (int axis = 2; axis < from.rank(); ++axis) {
    Dims line(from.rank(), 1), shape = from.shape();
    line[axis] = y[axis];
    shape[axis] = x[axis];
    const int64_t gaps = std::max<int64_t>(y[axis] - 1, 1);
    const Expr index =
        (iota(from.graph(), line, axis) * (2.0 * (x[axis] - 1)) + gaps) / (2.0 * gaps);
    from = backward ? scatter(broadcast(like(from, 0), shape), index, from, axis, true)
                    : gather(from, index, axis);
  }
  return from;
}

Results resize(const Call& op, Expr from, const Dims& x, const Dims& y, bool backward) {
  for (const Dims* shape : {&x, &y}) {
    const Dims sizes = spliced(*shape, 0, 2, {});
    require(std::ranges::min(sizes) > 0, "sizes must be above zero, not ", sizes);
  }
  const std::string &mode = op.choice("mode"),
                    &coordinates = op.choice("coordinate_transformation_mode");
  ir::Resize node{mode == "bicubic" ? Filter::cubic : Filter::linear, backward,
                  op.flag("antialias"), coordinates == "align_corners",
                  checked_scales(op, "coordinate_scales", x.size() - 2)};
  node.scales.resize(x.size() - 2);
  if (mode == "nearest") {
    require(!node.antialias, "antialias does not apply to mode nearest");
    if (node.align_corners)
      return {from_channels_first(op, resize_by_indexing(from, x, y, backward))};
    node.filter = coordinates == "asymmetric" ? Filter::nearest : Filter::nearest_exact;
  } else {
    require(coordinates != "asymmetric", "asymmetric coordinates apply only to mode nearest");
  }
  const bool as_bytes = from.dtype() == DType::u8 && !backward;
  if (!as_bytes && !is_real(from.dtype())) from = cast(from, DType::f32);
  return {from_channels_first(
      op, make(std::move(node), {from}, as_bytes ? DType::u8 : DType::f32, backward ? x : y))};
}

}  // namespace

OpFamily resize_ops() {
  const std::string attributes = text(
      "mode:nearest|linear|bilinear|trilinear|bicubic sizes:s64[]? scales:f32[]? "
      "coordinate_transformation_mode:half_pixel|align_corners|asymmetric=half_pixel "
      "antialias:bool=false coordinate_scales:f32[]?",
      kDataFormat);
  return {
      "Resize",
      {
          {"Interpolate", "x, [sizes] -> y", attributes,
           "Reals or u8. Coordinates follow the two sizes, or `coordinate_scales` if given, as "
           "with "
           "PyTorch's `scale_factor`. `asymmetric` is PyTorch's `nearest`, and `half_pixel` its "
           "`nearest-exact`.",
           [](Call& op) {
             const Expr x = to_channels_first(op, op[0]);
             return resize(op, x, x.shape(), resized_shape(op, x.shape()), false);
           }},
          {"InterpolateBackward", "x, dy, [sizes] -> dx", attributes, "Reads only the shape of x.",
           [](Call& op) {
             const Dims x = to_channels_first(op, op[0]).shape();
             const Expr dy = to_channels_first(op, op[1]);
             require(dy.rank() == x.size() && dy.extent(0) == x[0] && dy.extent(1) == x[1],
                     "x of shape ", op[0].shape(), " does not resize to dy's ", op[1].shape());
             return resize(op, dy, x, dy.shape(), true);
           }},
      }};
}

}  // namespace plait::graph
