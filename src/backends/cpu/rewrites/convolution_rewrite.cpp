// Picks the method and layout of a convolution, and puts its weights in the form that they need.
#include <algorithm>
#include <numeric>

#include "backends/cpu/onednn/library.hpp"
#include "backends/cpu/rewrites/product_rewrites.hpp"
#include "backends/cpu/rewrites/weight_packing.hpp"

namespace plait::cpu {
namespace {

using ir::Conv;
using ir::Expr;

// With fewer outputs in a group, gathering the windows costs more than multiplying them.
constexpr int64_t kLeastGroupOutputs = 4, kLeastChannelsLastOutputs = 16;

Dims kernel_of(Expr weights) {
  const Dims shape = weights.shape();
  return {shape.begin() + 2, shape.end()};
}

// With unit strides, the adjoint of a convolution is a convolution by its weights turned round.
Expr turned_round(Expr weights, int64_t groups) {
  Dims shape = weights.shape();
  const int64_t outputs = shape[0] / groups, inputs = shape[1];
  weights = reshape(weights, {groups, outputs, inputs, element_count(kernel_of(weights))});
  weights = slice(weights, 3, weights.extent(3) - 1, weights.extent(3), -1);
  shape[0] = groups * inputs, shape[1] = outputs;
  return reshape(swap_axes(weights, 1, 2), shape);
}

class Rewrite {
 public:
  Rewrite(Expr conv, Facts& facts) : conv_(conv), op_(*conv.node().as<Conv>()), facts_(facts) {
    op_.channels_last = facts.inner_axis(conv) == 1;
  }

  Expr result(const Options& options) {
    const bool adjoint = op_.direction == Conv::Direction::backward_data;
    const auto is_one = [](int64_t stride) { return stride == 1; };
    const bool forward = op_.direction == Conv::Direction::forward ||
                         (adjoint && std::ranges::all_of(op_.window.strides, is_one));
    const int64_t outputs = conv_.extent(1) / op_.groups,
                  inputs = conv_.arg(0).extent(1) / op_.groups;
    const bool depthwise = op_.groups > 1 && outputs == 1 && inputs == 1;
    const bool narrow = op_.groups > 1 && !depthwise &&
                        outputs < (op_.channels_last && inputs > 1 ? kLeastChannelsLastOutputs
                                                                   : kLeastGroupOutputs);
    x_ = match_quantised(conv_.arg(0)).value_or(unquantised(conv_.arg(0)));
    w_ = match_quantised(conv_.arg(1)).value_or(unquantised(conv_.arg(1)));
    const bool on_amx =
        !depthwise && w_.codes.dtype() == DType::bf16 && onednn::has_amx(options.isa);
    if (!forward || on_amx || (narrow && bits_of(w_.codes.dtype()) > 8)) return on_library();

    op_.kernel = kernel_of(conv_.arg(1));
    drop_awkward_quantisation(adjoint, depthwise);
    if (adjoint) make_forward();
    const Expr sum = depthwise ? as_depthwise() : suits_winograd() ? as_winograd() : as_product();
    const Expr scale = cast(x_.scale, DType::f32) * by_channel(cast(w_.scale, DType::f32));
    return with_type(sum * scale, conv_.dtype());
  }

 private:
  Expr on_library() {
    Expr second = conv_.arg(1);
    const bool is_weights = op_.direction != Conv::Direction::backward_weights;
    if (is_weights && facts_.is_constant(second)) second = materialise(second);
    return make(op_, {conv_.arg(0), second}, conv_.dtype(), conv_.shape());
  }

  // What is left is a scale for x, a scale for each output channel, and perhaps x's zero point.
  void drop_awkward_quantisation(bool adjoint, bool depthwise) {
    const AxisSet all = ~AxisSet{0};
    const bool by_output = w_.is_constant_on(all & ~axis_bit(adjoint ? 1 : 0));
    if (!by_output || !w_.is_symmetric() || depthwise) w_ = unquantised(conv_.arg(1));
    const std::optional<Scalar> zero_point = literal_value(unsigned_zero_point(x_));
    op_.product.in_integers = x_.is_constant_on(all) && x_.has_8_bit_integers() &&
                              w_.codes.dtype() == DType::s8 && zero_point &&
                              round_to(DType::u8, zero_point->real) == zero_point->real;
    if (op_.product.in_integers) {
      op_.pad_value = static_cast<int>(zero_point->real);
    } else if (!x_.is_constant_on(all) || !x_.is_symmetric()) {
      x_ = unquantised(conv_.arg(0));
    }
  }

  void make_forward() {
    op_.direction = Conv::Direction::forward;
    w_.codes = turned_round(w_.codes, op_.groups);
    ir::Window& window = op_.window;
    for (size_t axis = 0; axis < op_.kernel.size(); ++axis) {
      const int64_t reach = (op_.kernel[axis] - 1) * window.dilations[axis];
      window.pads_begin[axis] = reach - window.pads_begin[axis];
      window.pads_end[axis] = reach - window.pads_end[axis];
    }
  }

  // One value, one for each output of a group, or one for each output: along the result's axis 1.
  Expr by_channel(Expr values) const {
    const int64_t count = element_count(values.shape()),
                  channels = count == 1 ? 1 : conv_.extent(1);
    Dims shape(conv_.rank(), 1);
    shape[1] = channels;
    return reshape(broadcast(reshape(values, {count}), {channels / count, count}), shape);
  }

  Expr as_depthwise() {
    op_.method = Conv::Method::depthwise;
    const Expr weights =
        reshape(cast(w_.codes, DType::f32), {op_.groups, element_count(op_.kernel)});
    return make(op_, {x_.codes, materialise(swap_axes(weights, 0, 1))}, DType::f32, conv_.shape());
  }

  // The transformed weights are larger, which only enough pixels and channels repay.
  bool suits_winograd() {
    constexpr int64_t kLeastPixels = 36, kLeastChannels = 32;
    const Dims ones = {1, 1};
    const int64_t inputs = w_.codes.extent(1), outputs = w_.codes.extent(0);
    return op_.kernel == Dims{3, 3} && op_.window.strides == ones && op_.window.dilations == ones &&
           op_.groups == 1 && op_.channels_last && x_.codes.dtype() == DType::f32 &&
           w_.codes.dtype() == DType::f32 && facts_.is_constant(w_.codes) && inputs % 16 == 0 &&
           std::min(inputs, outputs) >= kLeastChannels &&
           element_count(conv_.shape()) / outputs >= kLeastPixels;
  }

  Expr as_winograd() {
    op_.method = Conv::Method::winograd;
    constexpr float kTapsToPoints[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
    static const BlobPtr kTransform = [&] {
      float both_axes[16][9];
      for (int point = 0; point < 16; ++point) {
        for (int tap = 0; tap < 9; ++tap) {
          both_axes[point][tap] =
              kTapsToPoints[point / 4][tap / 3] * kTapsToPoints[point % 4][tap % 3];
        }
      }
      return copy_blob(both_axes, sizeof both_axes);
    }();
    const int64_t inputs = w_.codes.extent(1), outputs = w_.codes.extent(0);
    const Expr taps = swap_axes(reshape(w_.codes, {outputs * inputs, 9}), 0, 1);
    Expr points = ir::matmul(constant(conv_.graph(), kTransform, DType::f32, {16, 9}), taps);
    points = swap_axes(reshape(points, {16, outputs, inputs}), 1, 2);
    return make(op_, {x_.codes, packed_if_constant(points, DType::f32, op_.product, facts_)},
                DType::f32, conv_.shape());
  }

  Expr as_product() {
    op_.method = Conv::Method::product;
    const bool constant = facts_.is_constant(w_.codes);
    const int64_t groups = op_.groups, outputs = w_.codes.extent(0) / groups,
                  inputs = w_.codes.extent(1);
    const int64_t taps = element_count(op_.kernel);
    op_.taps_outermost = constant || op_.channels_last || facts_.inner_axis(w_.codes) < 2;
    Expr weights = reshape(w_.codes, {groups, outputs, inputs, taps});
    if (op_.taps_outermost) weights = swap_axes(weights, 2, 3);
    weights = reshape(weights, {groups, outputs, inputs * taps});
    // Planar pixels go across the lanes, against plain rows of weights.
    if (constant && !op_.channels_last) weights = materialise(weights);
    Expr matrices = swap_axes(weights, 1, 2);
    if (op_.channels_last)
      matrices = packed_if_constant(matrices, x_.codes.dtype(), op_.product, facts_);
    const Expr sum = make(op_, {x_.codes, matrices}, DType::f32, conv_.shape());
    if (op_.pad_value == 0) return sum;
    return sum +
           by_channel(reduce(Fn::add, cast(weights, DType::f32), axis_bit(2)) * -op_.pad_value);
  }

  Expr conv_;
  Conv op_;
  Facts& facts_;
  Quantised x_, w_;
};

}  // namespace

Expr specialised_convolution(Expr conv, Facts& facts, const Options& options) {
  return Rewrite(conv, facts).result(options);
}

}  // namespace plait::cpu
