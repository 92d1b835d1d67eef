// The gradient of a convolution's weights, summed over parts of the pixels.
#include <algorithm>

#include "backends/cpu/rewrites/convolution_weights.hpp"
#include "backends/cpu/rewrites/product_rewrites.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Conv;
using ir::Expr;

// Each result is summed by one task, so few results are summed in parts. By shapes alone.
int64_t count_parts(int64_t pixels, int64_t results) {
  constexpr int64_t kMostParts = 32, kLeastPixels = 512, kMostResults = 1 << 18;
  int64_t parts = std::min({kMostParts, pixels / kLeastPixels, kMostResults / results});
  while (parts > 1 && pixels % parts != 0) --parts;
  return std::max<int64_t>(parts, 1);
}

// [parts, groups, outputs, taps * inputs], from a product whose depth is the pixels.
Expr by_products(Expr conv, Conv op, int64_t pixels) {
  op.method = Conv::Method::product;
  op.taps_outermost = op.channels_last = true;
  const int64_t outputs = conv.extent(0) / op.groups;
  const int64_t parts = count_parts(pixels, element_count(conv.shape()));
  const Expr by_channel =
      reshape(swap_axes(conv.arg(1), 0, 1), {op.groups, outputs, parts, pixels / parts});
  return make(op, {conv.arg(0), transpose(by_channel, {2, 0, 1, 3})}, DType::f32,
              {parts, op.groups, outputs, element_count(op.kernel) * conv.extent(1)});
}

// [parts, taps, channels]. Many channels are enough to share out.
Expr by_channels(Expr conv, Conv op, int64_t pixels) {
  op.method = Conv::Method::depthwise;
  const int64_t parts = std::clamp<int64_t>(std::min(pixels / 256, 1024 / op.groups), 1, 32);
  return make(op, {conv.arg(0), conv.arg(1)}, DType::f32,
              {parts, element_count(op.kernel), op.groups});
}

// Windows of one pixel each are the image itself, which a matmul reads in place.
std::optional<Expr> by_matmul(Expr conv, Facts& facts) {
  const Conv op = *conv.node().as<Conv>();
  const Expr x = conv.arg(0), dy = conv.arg(1);
  const int64_t outputs = conv.extent(0), inputs = conv.extent(1);
  const bool pointwise = op.groups == 1 && element_count(conv.shape()) == outputs * inputs &&
                         std::ranges::max(op.window.strides) == 1 &&
                         std::ranges::count(op.window.pads_begin, 0) == conv.rank() - 2 &&
                         spliced(x.shape(), 1, 2, {outputs}) == dy.shape();
  // Planar images are multiplied one by one, so each must have the pixels to repay its own sums.
  // Many interleaved channels are better copied, as windows are.
  const bool channels_last = facts.inner_axis(x) == 1;
  const int64_t images = channels_last ? 1 : x.extent(0),
                pixels = element_count(x.shape()) / inputs / images;
  const int64_t fewer = std::min(inputs, outputs);
  const bool repays =
      channels_last ? fewer <= 32 : images == 1 || pixels >= std::max<int64_t>(128, fewer);
  if (!pointwise || !repays) return std::nullopt;
  const auto by_channel = [&](Expr image) {
    return reshape(channels_last ? swap_axes(image, 0, 1) : image,
                   {images, image.extent(1), pixels});
  };
  const Expr sums =
      specialised_matmul(ir::matmul(by_channel(dy), swap_axes(by_channel(x), 1, 2)), facts);
  return with_type(reshape(reduce(Fn::add, sums, axis_bit(0)), conv.shape()), conv.dtype());
}

}  // namespace

Expr own_weight_gradient(Expr conv, Facts& facts) {
  Conv op = *conv.node().as<Conv>();
  const Expr x = conv.arg(0), dy = conv.arg(1);
  if (element_count(x.shape()) == 0 || element_count(dy.shape()) == 0)
    return broadcast(literal(conv.graph(), 0, conv.dtype()), conv.shape());
  if (const std::optional<Expr> sum = by_matmul(conv, facts)) return *sum;
  op.kernel = kernel_of(conv);
  const int64_t outputs = conv.extent(0), inputs = conv.extent(1), taps = element_count(op.kernel);
  const int64_t pixels = element_count(dy.shape()) / outputs;
  const bool depthwise = op.groups > 1 && op.groups == outputs && inputs == 1;
  const Expr parts = depthwise ? by_channels(conv, op, pixels) : by_products(conv, op, pixels);
  // Sums are not transposed as they are made.
  const Expr sum = parts.extent(0) == 1 ? parts : materialise(reduce(Fn::add, parts, axis_bit(0)));
  const Dims shape = depthwise ? Dims{1, taps, outputs} : Dims{outputs, taps, inputs};
  const Expr result = reshape(swap_axes(reshape(sum, shape), 1, 2), conv.shape());
  // The depthwise kernel stores only f32.
  return depthwise ? cast(result, conv.dtype()) : with_type(result, conv.dtype());
}

}  // namespace plait::cpu
