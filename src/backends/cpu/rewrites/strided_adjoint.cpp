// The adjoint of a strided convolution, as unstrided ones. Pixels that are a whole stride apart
// meet the same taps, so each such class of pixels is a convolution, and the results interleave.
#include <algorithm>
#include <utility>

#include "backends/cpu/rewrites/convolution_weights.hpp"
#include "backends/cpu/rewrites/product_rewrites.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Conv;
using ir::Expr;

// Neighbouring classes along one axis whose taps meet the same windows. They share a convolution,
// as further channels of its result.
struct Classes {
  int64_t count, first_tap, taps, pad;
  int64_t pixels;  // In each, which is one fewer for those that the image ends before.
};

class StridedAdjoint {
 public:
  StridedAdjoint(Expr conv, Facts& facts, const Options& options)
      : conv_(conv),
        op_(*conv.node().as<Conv>()),
        kernel_(kernel_of(conv.arg(1))),
        axes_(conv.rank() - 2),
        facts_(facts),
        options_(options) {}

  Expr result() {
    // Taps that come first are whole blocks, so this is the only copy that turns the weights round.
    Dims order = identity_order(conv_.rank());
    std::rotate(order.begin(), order.begin() + 2, order.end());
    Expr weights = transpose(conv_.arg(1), order);
    if (element_count(kernel_) > 1) weights = materialise(weights);

    Dims whole = {conv_.extent(0)};
    for (int axis = 0; axis < axes_; ++axis) whole.push_back(steps(axis) * stride(axis));
    whole.push_back(conv_.extent(1));
    // Whole vectors of channels interleave far faster than the elements of a planar image would.
    constexpr int64_t kVectorChannels = 16;
    Expr image = classes_from(0, weights);
    image = reshape(conv_.extent(1) >= kVectorChannels ? materialise(image) : image, whole);
    for (int axis = 0; axis < axes_; ++axis)
      image = slice(image, 1 + axis, 0, conv_.extent(2 + axis));
    return transpose(image, inverse_order(image_order(conv_.rank(), true)));
  }

 private:
  int64_t stride(int axis) const { return op_.window.strides[axis]; }
  int64_t steps(int axis) const { return ceil_div(conv_.extent(2 + axis), stride(axis)); }

  std::vector<Classes> classes_along(int axis) const {
    std::vector<Classes> all;
    const int64_t s = stride(axis);
    for (int64_t residue = 0; residue < s; ++residue) {
      const int64_t shifted = residue + op_.window.pads_begin[axis], first = (shifted % s + s) % s;
      const Classes next{1, first, (kernel_[axis] - first + s - 1) / s, (shifted - first) / s,
                         (conv_.extent(2 + axis) - residue + s - 1) / s};
      if (!all.empty() && all.back().taps == next.taps && all.back().pad == next.pad &&
          (op_.groups == 1 || next.taps == 0)) {
        ++all.back().count;
      } else {
        all.push_back(next);
      }
    }
    return all;
  }

  // [N, steps, classes, ... for each axis, channels]. `weights` has the taps of the classes that
  // are chosen before `axis`, class by class within each tap.
  Expr classes_from(int axis, Expr weights) {
    if (axis == axes_) return convolved(weights);
    std::vector<Expr> parts;
    for (const Classes& classes : classes_along(axis)) {
      chosen_.push_back(classes);
      parts.push_back(classes_from(axis + 1, taps_of(classes, axis, weights)));
      chosen_.pop_back();
    }
    return concat(parts, 2 + 2 * axis);
  }

  Expr taps_of(const Classes& classes, int axis, Expr weights) const {
    if (classes.taps == 0) return weights;
    if (classes.count == 1)
      return slice(weights, axis, classes.first_tap, classes.taps, stride(axis));
    if (classes.count == stride(axis)) return weights;
    std::vector<Expr> taps;
    taps.reserve(classes.taps);
    for (int64_t tap = 0; tap < classes.taps; ++tap)
      taps.push_back(slice(weights, axis, classes.first_tap + tap * stride(axis), classes.count));
    return concat(taps, axis);
  }

  Expr convolved(Expr weights) {
    const Expr dy = conv_.arg(0);
    Conv op = op_;
    Dims apart, taps, counts, result = {conv_.extent(0), conv_.extent(1)}, placed = {result[0]};
    for (int axis = 0; axis < axes_; ++axis) {
      const auto [count, first_tap, tap_count, pad, pixels] = chosen_[axis];
      apart.insert(apart.end(), {tap_count, count});
      placed.insert(placed.end(), {steps(axis), count});
      taps.push_back(tap_count), counts.push_back(count);
      result[1] *= count, result.push_back(pixels);
      op.window.strides[axis] = 1, op.window.pads_begin[axis] = pad;
      op.window.pads_end[axis] =
          dy.extent(2 + axis) + (tap_count - 1) * op.window.dilations[axis] - pixels - pad;
    }
    placed.push_back(conv_.extent(1));
    if (element_count(taps) == 0 || element_count(result) == 0)
      return broadcast(literal(dy.graph(), 0, conv_.dtype()), placed);

    // To [dy's channels, classes and channels, taps...].
    const int64_t pairs = 2 * int64_t{axes_};
    apart.insert(apart.end(), {weights.extent(-2), weights.extent(-1)});
    Dims order = {pairs}, shape = {weights.extent(-2), result[1] / op.groups};
    for (int axis = 0; axis < axes_; ++axis) order.push_back(2 * axis + 1);
    order.push_back(pairs + 1);
    for (int axis = 0; axis < axes_; ++axis) order.push_back(2 * int64_t{axis});
    shape.append_range(taps);
    weights = reshape(transpose(reshape(weights, apart), order), shape);

    const Expr dense = make(op, {dy, weights}, conv_.dtype(), result);
    facts_.set_inner_axis(dense, 1);
    facts_.set_inner_axis(weights, 1);
    const Expr image =
        transpose(specialised_convolution(dense, facts_, options_), image_order(dy.rank(), true));
    shape = image.shape();
    shape.insert_range(shape.end() - 1, counts);
    shape.back() = conv_.extent(1);
    order = {0};
    for (int axis = 1; axis <= axes_; ++axis) order.insert(order.end(), {axis, axes_ + axis});
    order.push_back(pairs + 1);
    Expr part = transpose(reshape(image, shape), order);
    for (int axis = 0; axis < axes_; ++axis)
      part = padded(part, 1 + 2 * axis, 0, steps(axis) - chosen_[axis].pixels);
    return part;
  }

  Expr conv_;
  Conv op_;
  Dims kernel_;
  int axes_;
  Facts& facts_;
  const Options& options_;
  std::vector<Classes> chosen_;  // One for each axis so far.
};

}  // namespace

std::optional<Expr> as_unstrided_adjoints(Expr conv, Facts& facts, const Options& options) {
  constexpr int64_t kMostGroupedClasses = 16;
  const Conv& op = *conv.node().as<Conv>();
  const ir::Window& window = op.window;
  double classes = 1;
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    if (window.strides[axis] > 1 && window.dilations[axis] > 1) return std::nullopt;
    classes *= static_cast<double>(window.strides[axis]);
  }
  if (classes > static_cast<double>(element_count(conv.shape())) ||
      (op.groups > 1 && classes > kMostGroupedClasses)) {
    return std::nullopt;
  }
  return StridedAdjoint(conv, facts, options).result();
}

Expr as_adjoint_of_spread_pixels(Expr conv, Facts& facts, const Options& options) {
  Conv op = *conv.node().as<Conv>();
  Expr dy = conv.arg(0);
  for (int axis = 2; axis < conv.rank(); ++axis) {
    const int i = axis - 2;
    const int64_t stride = std::exchange(op.window.strides[i], 1), pixels = dy.extent(axis);
    if (pixels > 1) {
      const Dims shape = dy.shape();
      dy =
          padded(reshape(dy, spliced(shape, axis, axis + 1, {pixels, 1})), axis + 1, 0, stride - 1);
      dy = reshape(dy, spliced(shape, axis, axis + 1, {pixels * stride}));
      dy = slice(dy, axis, 0, (pixels - 1) * stride + 1);
    }
    op.window.pads_end[i] = dy.extent(axis) +
                            (conv.arg(1).extent(axis) - 1) * op.window.dilations[i] -
                            conv.extent(axis) - op.window.pads_begin[i];
  }
  const Expr unstrided = make(op, {dy, conv.arg(1)}, conv.dtype(), conv.shape());
  facts.set_inner_axis(unstrided, facts.inner_axis(conv));
  return specialised_convolution(unstrided, facts, options);
}

}  // namespace plait::cpu
