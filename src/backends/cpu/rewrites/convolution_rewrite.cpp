// Picks the method and layout of a convolution, and puts its weights in the form that they need.
#include <algorithm>
#include <utility>

#include "backends/cpu/matmul/micro_kernel.hpp"
#include "backends/cpu/matrix_unit.hpp"
#include "backends/cpu/rewrites/convolution_weights.hpp"
#include "backends/cpu/rewrites/library_convolution.hpp"
#include "backends/cpu/rewrites/padded_image.hpp"
#include "backends/cpu/rewrites/product_rewrites.hpp"
#include "backends/cpu/rewrites/weight_packing.hpp"
#include "backends/cpu/windows/geometry.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Conv;
using ir::Expr;

// With fewer outputs in a group, gathering the windows costs more than multiplying them.
constexpr int64_t kLeastGroupOutputs = 4, kLeastChannelsLastOutputs = 16;
constexpr int64_t kPixelsThatRepayPacking = 600, kManyPlanes = 16;
constexpr int64_t kLeastTileInputs = 16;  // Fewer channels leave the tiles of AMX mostly empty.

// On a very small image, the outer taps of a kernel may meet nothing but padding.
Expr without_idle_taps(Expr conv) {
  Conv op = *conv.node().as<Conv>();
  if (op.direction != Conv::Direction::forward) return conv;
  Expr weights = conv.arg(1);
  const Dims kernel = kernel_of(weights);
  const windows::Geometry geometry =
      windows::geometry_of(op.window, kernel, conv.arg(0).shape(), conv.shape());
  for (size_t i = 0; i < kernel.size(); ++i) {
    const windows::Axis& axis = geometry[windows::kAxes - kernel.size() + i];
    const int64_t begin = axis.taps_of(axis.outputs - 1).begin, end = axis.taps_of(0).end;
    if (begin >= end || end - begin == axis.kernel || begin * axis.dilation > axis.pad_begin)
      continue;
    weights = slice(weights, 2 + static_cast<int>(i), begin, end - begin);
    op.window.pads_begin[i] -= begin * axis.dilation;
    op.window.pads_end[i] -= (axis.kernel - end) * axis.dilation;
  }
  return weights == conv.arg(1) ? conv
                                : make(op, {conv.arg(0), weights}, conv.dtype(), conv.shape());
}

// Several outputs from each input of a channels-last image are depthwise, once it is repeated.
Expr without_depth_multiplier(Expr conv, Facts& facts) {
  Conv op = *conv.node().as<Conv>();
  const int64_t outputs = conv.extent(1);
  if (op.direction != Conv::Direction::forward || op.groups == 1 || op.groups == outputs ||
      conv.arg(1).extent(1) != 1 || facts.inner_axis(conv) != 1 ||
      outputs < kLeastChannelsLastOutputs || std::ranges::max(op.window.strides) > 2) {
    return conv;
  }
  const int64_t groups = std::exchange(op.groups, outputs);
  const Expr image = with_channel_for_each_pair(conv.arg(0), {groups, outputs / groups, 1}, 1);
  return make(op, {image, conv.arg(1)}, conv.dtype(), conv.shape());
}

class Rewrite {
 public:
  Rewrite(Expr conv, Facts& facts) : conv_(conv), op_(*conv.node().as<Conv>()), facts_(facts) {
    op_.channels_last = facts.inner_axis(conv) == 1;
  }

  Expr result(const Options& options) {
    const bool adjoint = op_.direction == Conv::Direction::backward_data;
    const bool of_weights = op_.direction == Conv::Direction::backward_weights;
    const int64_t outputs = (of_weights ? conv_.arg(1) : conv_).extent(1) / op_.groups,
                  inputs = conv_.arg(0).extent(1) / op_.groups;
    const bool depthwise = op_.groups > 1 && outputs == 1 && inputs == 1;
    // The parts of a strided adjoint are channels-last.
    const bool in_parts = adjoint && std::ranges::max(op_.window.strides) > 1;
    const bool narrow =
        op_.groups > 1 && !depthwise &&
        outputs < ((op_.channels_last || in_parts) && inputs > 1 ? kLeastChannelsLastOutputs
                                                                 : kLeastGroupOutputs);
    x_ = match_quantised(conv_.arg(0)).value_or(unquantised(conv_.arg(0)));
    w_ = match_quantised(conv_.arg(1)).value_or(unquantised(conv_.arg(1)));
    // oneDNN's AMX kernels read overlapping windows in place, where Plait's copy them out.
    const bool on_amx = inputs >= kLeastTileInputs && w_.codes.dtype() == DType::bf16 &&
                        !of_weights && std::ranges::max(op_.window.strides) == 1 &&
                        element_count(kernel_of(conv_.arg(1))) > 1 && matrix_unit_of(options.isa);
    if (on_amx) {
      if (const auto result = on_tuned_library(op_.channels_last)) return *result;
    }
    if (of_weights) return weight_gradient(depthwise, narrow && outputs > 1, options.isa);
    if (in_parts) return strided_adjoint(narrow, options);
    const bool shifts_planes = !depthwise && x_.codes == conv_.arg(0) && w_.codes == conv_.arg(1) &&
                               suits_shifted_planes(conv_, op_.channels_last, narrow);
    if (narrow && !shifts_planes && repays_a_call() && bits_of(w_.codes.dtype()) > 8) {
      if (const auto result = on_tuned_library()) return *result;
    }

    op_.kernel = kernel_of(conv_.arg(1));
    drop_awkward_quantisation(adjoint, depthwise);
    if (adjoint) make_forward();
    if (shifts_planes)
      return with_type(on_shifted_planes(op_, x_.codes, w_.codes, conv_.shape()), conv_.dtype());
    const bool overlaps = element_count(op_.kernel) > 1, constant = facts_.is_constant(w_.codes);
    // Gathering the windows of many planes would cost more than lanes that are partly empty.
    const bool wide = outputs >= kLeastChannelsLastOutputs ||
                      (op_.groups == 1 && outputs > kLeastGroupOutputs && inputs >= kManyPlanes);
    // Turning weights round on each run is several times quicker into the channels-last order.
    op_.channels_last |= adjoint && !depthwise && overlaps && !constant &&
                         element_count(w_.codes.shape()) > 2 * element_count(conv_.shape());
    // Reordering the taps for a channels-last image takes a copy of the weights in any case.
    const bool reorders = op_.channels_last && facts_.inner_axis(w_.codes) >= 2 &&
                          w_.codes.dtype() == DType::f32 && outputs % matmul::kPanelLanes == 0;
    packs_each_run_ = !constant && overlaps && wide && bits_of(w_.codes.dtype()) >= 8 &&
                      (reorders || pixels() >= kPixelsThatRepayPacking ||
                       has_costly_lines(outputs) || mostly_meets_padding());
    turns_image_ = overlaps && (op_.channels_last || (constant && wide) || packs_each_run_);
    const bool in_segments =
        turns_image_ && can_take_segments() && (has_few_channels() || has_few_outputs(options.isa));
    const Expr sum = depthwise          ? as_depthwise()
                     : suits_winograd() ? as_winograd()
                     : in_segments      ? as_segments()
                                        : as_product();
    const Expr scale = cast(x_.scale, DType::f32) * by_channel(cast(w_.scale, DType::f32));
    return with_type(sum * scale, conv_.dtype());
  }

 private:
  int64_t pixels() const { return element_count(conv_.shape()) / conv_.extent(1); }

  // Strided windows are gathered from a planar image a line at a time, however short that is.
  bool has_costly_lines(int64_t outputs) const {
    constexpr int64_t kOutputsPackedPerLine = 12;
    return op_.window.strides.back() > 1 && w_.codes.dtype() == DType::f32 &&
           conv_.extent(-1) > 0 && pixels() / conv_.extent(-1) * kOutputsPackedPerLine >= outputs;
  }

  // Only a channels-last image has such taps skipped.
  bool mostly_meets_padding() const {
    double busy = 1;
    for (const windows::Axis& axis :
         windows::geometry_of(op_.window, op_.kernel, x_.codes.shape(), conv_.shape())) {
      int64_t meetings = 0;
      for (int64_t tap = 0; tap < axis.kernel; ++tap) meetings += axis.outputs_of(tap).size();
      busy *= 1.0 * meetings / axis.kernel / axis.outputs;
    }
    return busy < 0.5 && w_.codes.dtype() == DType::f32;
  }

  // oneDNN reads the windows of a large image in place, and without padding it first.
  bool gradient_suits_library(Isa isa) {
    const Expr dy = conv_.arg(1);
    const int64_t inputs = conv_.arg(0).extent(1), outputs = dy.extent(1);
    // Its AVX2 kernel slows down as the inputs grow, and its lanes need many outputs.
    const bool loses = gradient_reads_in_place(conv_)
                           ? isa < Isa::avx512 || (outputs < 16 && inputs > 1)
                           : isa < Isa::avx512 && inputs >= 32;
    if (loses) return false;
    const int64_t most_pixels = outputs < 48 ? 512 : 2048;
    return op_.groups == 1 && element_count(kernel_of(conv_)) > 1 &&
           element_count(dy.shape()) >= most_pixels * outputs &&
           outputs < (op_.channels_last ? 128 : 48);
  }

  // Calling oneDNN takes several microseconds.
  bool repays_a_call() const {
    constexpr double kLeastProducts = 4000;
    return 1.0 * pixels() * element_count(conv_.arg(1).shape()) >= kLeastProducts;
  }

  std::optional<Expr> on_tuned_library(bool channels_last) {
    const Expr result = library_convolution(conv_, channels_last, facts_);
    return has_tuned_code(result) ? std::optional(result) : std::nullopt;
  }

  // In the result's own layout if it can, or else in the other.
  std::optional<Expr> on_tuned_library() {
    return on_tuned_library(op_.channels_last).or_else([&] {
      return on_tuned_library(!op_.channels_last);
    });
  }

  Expr weight_gradient(bool depthwise, bool narrow, Isa isa) {
    // oneDNN keeps all the sums of a small depthwise kernel in registers.
    constexpr int64_t kFewTaps = 9, kWorthACall = 1 << 15;
    // Sorting groups of very few channels apart is a slow copy.
    const bool sorts_groups = gradient_reads_in_place(conv_) && conv_.extent(1) >= 4;
    const bool is_quicker = depthwise ? element_count(kernel_of(conv_)) <= kFewTaps &&
                                            element_count(conv_.arg(1).shape()) >= kWorthACall
                                      : narrow && !has_tiny_groups(conv_) && !sorts_groups;
    // Plait's transpositions are faster than oneDNN's to its blocks of channels.
    std::optional<Expr> result;
    if ((is_quicker && op_.channels_last) || gradient_suits_library(isa))
      result = on_tuned_library(true);
    return result ? *result : own_weight_gradient(conv_, facts_);
  }

  Expr strided_adjoint(bool narrow, const Options& options) {
    std::optional<Expr> result;
    if (narrow) result = on_tuned_library();
    if (!result) result = as_unstrided_adjoints(conv_, facts_, options);
    if (!result && !narrow) result = on_tuned_library();
    return result ? *result : as_adjoint_of_spread_pixels(conv_, facts_, options);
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

  // The transformed weights are larger, which only enough pixels and channels repay. It takes many
  // more to repay transforming them on each run.
  bool suits_winograd() {
    constexpr int64_t kLeastChannels = 16;
    const int64_t channels = std::min(w_.codes.extent(0), w_.codes.extent(1));
    const int64_t least_pixels = channels < 2 * kLeastChannels  ? 1500
                                 : facts_.is_constant(w_.codes) ? 36
                                                                : 200;
    const Dims ones = {1, 1};
    return op_.kernel == Dims{3, 3} && op_.window.strides == ones && op_.window.dilations == ones &&
           op_.groups == 1 && x_.codes.dtype() == DType::f32 && w_.codes.dtype() == DType::f32 &&
           channels >= kLeastChannels && conv_.extent(1) > kLeastChannels &&
           pixels() >= least_pixels;
  }

  Expr as_winograd() {
    op_.method = Conv::Method::winograd;
    const Expr taps = reshape(w_.codes, {w_.codes.extent(0), w_.codes.extent(1), 9});
    // Packing is noted in `op_`, so it must happen before that is copied.
    const Expr points =
        facts_.is_constant(w_.codes)
            ? packed_if_constant(at_winograd_points(w_.codes), DType::f32, op_.product, facts_)
            : taps_at_winograd_points(
                  packed_each_run(swap_axes(taps, 0, 2), DType::f32, op_.product));
    return make(op_, {x_.codes, points}, DType::f32, conv_.shape());
  }

  bool can_take_segments() const {
    constexpr int64_t kLeastWidth = 18;
    // The zeros between groups would turn another group's infinity into NaN.
    return (op_.groups == 1 || op_.product.in_integers) && op_.window.dilations.back() == 1 &&
           conv_.extent(-1) >= kLeastWidth && std::ranges::min(op_.window.pads_begin) >= 0;
  }

  // Copying the windows out would then take longer than multiplying them.
  bool has_few_channels() const {
    constexpr int64_t kMostChannels = 8, kMostDepth = 1024, kLeastSegment = 3;
    const int64_t channels = x_.codes.extent(1);
    return channels <= kMostChannels && channels * op_.kernel.back() >= kLeastSegment &&
           channels * element_count(op_.kernel) <= kMostDepth;
  }

  // They would leave most of a vector empty, unless it runs along the segments.
  bool has_few_outputs(Isa isa) const {
    constexpr int64_t kMostDepth = 8192, kLeastSegment = 48;
    const int64_t lanes = matmul::registers_of(isa).vector_lanes, channels = x_.codes.extent(1);
    const int64_t segment = channels * op_.kernel.back(), taps = element_count(op_.kernel);
    return 2 * conv_.extent(1) <= lanes && !op_.product.in_integers && taps > 1 &&
           segment >= kLeastSegment && segment % 4 == 0 && channels * taps <= kMostDepth;
  }

  // The taps along the width, with their channels, are a segment of the depth. Integers fill its
  // last word with the next pixels, at a weight of zero.
  Expr as_segments() {
    op_.method = Conv::Method::product;
    const bool in_integers = op_.product.in_integers;
    const int64_t channels = x_.codes.extent(1), outputs = conv_.extent(1),
                  width = op_.kernel.back();
    const int64_t spare = in_integers ? -(channels * width) & 3 : 0;
    Expr weights = without_groups(in_integers ? w_.codes : cast(w_.codes, DType::f32),
                                  std::exchange(op_.groups, 1));
    weights = swap_axes(reshape(weights, {outputs, channels, element_count(op_.kernel)}), 1, 2);
    weights =
        padded(reshape(weights, {outputs, element_count(op_.kernel) / width, width * channels}), 2,
               0, spare);

    op_.product.depth_group = weights.extent(2);

    Expr image = x_.codes;
    if (image.dtype() != DType::u8 || !in_integers) image = cast(image, DType::f32);
    if (in_integers && x_.codes.dtype() == DType::s8) image = cast(image + 128, DType::u8);
    image = padded_channels_last(image, op_, conv_.shape(), ceil_div(spare, channels));
    return multiplied(image, reshape(weights, {1, outputs, weights.extent(1) * weights.extent(2)}));
  }

  Expr as_product() {
    op_.method = Conv::Method::product;
    const int64_t outputs = w_.codes.extent(0) / op_.groups, inputs = w_.codes.extent(1);
    const int64_t taps = element_count(op_.kernel);
    op_.taps_outermost = facts_.is_constant(w_.codes) || turns_image_ || op_.channels_last ||
                         facts_.inner_axis(w_.codes) < 2;
    Expr weights = reshape(w_.codes, {op_.groups, outputs, inputs, taps});
    if (turns_image_ && !packs_each_run_ && !facts_.is_constant(weights) &&
        facts_.inner_axis(w_.codes) >= 2) {
      // Reordering the taps takes a copy on each run, which may as well put the outputs last.
      weights = reshape(materialise(transpose(weights, {0, 3, 2, 1})),
                        {op_.groups, inputs * taps, outputs});
      return multiplied(x_.codes, swap_axes(weights, 1, 2));
    }
    if (op_.taps_outermost) weights = swap_axes(weights, 2, 3);
    return multiplied(x_.codes, reshape(weights, {op_.groups, outputs, inputs * taps}));
  }

  // `weights` is [groups, OC / groups, depth].
  Expr multiplied(Expr image, Expr weights) {
    // Planar pixels go across the lanes, against plain rows of weights; otherwise the weights do.
    // Constant weights also do if the pixels of an image would leave many lanes empty.
    const int64_t each = pixels() / conv_.extent(0);
    const bool fills_lanes = 7 * round_up(each, 16) <= 8 * each || !facts_.is_constant(weights) ||
                             weights.extent(1) < 2 * matmul::kPanelLanes;
    const bool planar = !op_.channels_last && !turns_image_ && fills_lanes;
    Expr matrices =
        swap_axes(planar && facts_.is_constant(weights) ? materialise(weights) : weights, 1, 2);
    if (packs_each_run_) {
      matrices = packed_each_run(matrices, image.dtype(), op_.product);
    } else if (!planar) {
      matrices = packed_if_constant(matrices, image.dtype(), op_.product, facts_);
    }
    const Expr sum = make(op_, {image, matrices}, DType::f32, conv_.shape());
    if (op_.pad_value == 0) return sum;
    return sum +
           by_channel(reduce(Fn::add, cast(weights, DType::f32), axis_bit(2)) * -op_.pad_value);
  }

  Expr conv_;
  Conv op_;
  Facts& facts_;
  Quantised x_, w_;
  bool packs_each_run_ = false;
  bool turns_image_ = false;  // Whether window_order() will ask for x channels-last.
};

}  // namespace

Expr specialised_convolution(Expr conv, Facts& facts, const Options& options) {
  const Expr trimmed = without_idle_taps(without_depth_multiplier(conv, facts));
  facts.set_inner_axis(trimmed, facts.inner_axis(conv));
  return Rewrite(trimmed, facts).result(options);
}

}  // namespace plait::cpu
