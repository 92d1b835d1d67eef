// The gradient of a convolution's weights, summed over parts of the pixels.
#include <algorithm>

#include "backends/cpu/matmul/blocking.hpp"
#include "backends/cpu/rewrites/convolution_weights.hpp"
#include "backends/cpu/rewrites/padded_image.hpp"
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

// Parts that stay in the cache, and are some whole images or equal cuts of one's outermost axis.
int64_t count_even_parts(Expr dy, int64_t pixels, int64_t results, Facts& facts) {
  constexpr int64_t kPixels = 512, kLeastPixels = 128, kMostResults = 1 << 19;
  const int64_t images = dy.extent(0);
  // Planar images would have to be copied, to be joined.
  const bool apart = facts.inner_axis(dy) != 1 && pixels >= images * kLeastPixels;
  const int64_t most =
      std::min(std::max(pixels / kPixels, apart ? images : 1), kMostResults / results);
  const int64_t unit = most > images ? images : 1, whole = most > images ? dy.extent(2) : images;
  int64_t count = std::clamp<int64_t>(most / unit, 1, whole);
  while (whole % count != 0) --count;
  return count * unit;
}

// The elements of a window that lie side by side, if they are in place.
int64_t run_of(Expr conv) {
  const bool is_dense = conv.node().as<Conv>()->window.dilations.back() == 1;
  return conv.extent(1) * (is_dense ? conv.extent(-1) : 1);
}

// With each group as an image of its own, and room for the whole vectors that tiles read.
Expr in_segments(Expr conv, Conv& op) {
  constexpr int64_t kVector = 16;
  const int64_t inputs = conv.extent(1), run = run_of(conv);
  const Dims shape = conv.arg(0).shape(), dy = conv.arg(1).shape();
  op.product.depth_group = dy.back();
  const Expr x =
      reshape(cast(conv.arg(0), DType::f32), spliced(shape, 0, 2, {shape[0] * op.groups, inputs}));
  return padded_channels_last(x, op, dy, ceil_div(round_up(run, kVector) - run, inputs));
}

// [parts, groups, outputs, taps * inputs], from a product whose depth is the pixels.
Expr by_products(Expr conv, Conv op, int64_t pixels, Facts& facts) {
  op.method = Conv::Method::product;
  op.taps_outermost = op.channels_last = true;
  const Expr dy = conv.arg(1);
  const int64_t outputs = conv.extent(0) / op.groups, results = element_count(conv.shape());
  const bool in_place = gradient_reads_in_place(conv);
  const int64_t parts =
      in_place ? count_even_parts(dy, pixels, results, facts) : count_parts(pixels, results);
  const Expr image = in_place ? in_segments(conv, op) : conv.arg(0);
  Expr planes = swap_axes(dy, 0, 1);
  // Each row of taps would otherwise widen it again, or turn it round. With short runs, its
  // channels are better across the lanes, as they are.
  const bool is_scattered =
      facts.inner_axis(dy) == 1 && dy.extent(1) > matmul::kMostRowStep && run_of(conv) >= 8;
  if (in_place && (is_scattered || dy.dtype() != DType::f32))
    planes = materialise(cast(planes, DType::f32));
  const Expr by_channel = reshape(planes, {op.groups, outputs, parts, pixels / parts});
  return make(op, {image, transpose(by_channel, {2, 0, 1, 3})}, DType::f32,
              {parts, op.groups, outputs, element_count(op.kernel) * conv.extent(1)});
}

// [parts, taps, channels]. Many channels are enough to share out.
Expr by_channels(Conv op, Expr x, Expr dy, int64_t pixels) {
  op.method = Conv::Method::depthwise;
  const int64_t parts = std::clamp<int64_t>(std::min(pixels / 256, 1024 / op.groups), 1, 32);
  return make(op, {x, dy}, DType::f32, {parts, element_count(op.kernel), op.groups});
}

// Each pair of an output and an input of a group becomes a channel of its own.
Expr by_pairs(Expr conv, Conv op, int64_t pixels) {
  const Dims pairs = {op.groups, conv.extent(0) / op.groups, conv.extent(1)};
  op.groups = element_count(pairs);
  return by_channels(op, with_channel_for_each_pair(conv.arg(0), pairs, 1),
                     with_channel_for_each_pair(conv.arg(1), pairs, 2), pixels);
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

// Padding takes one copy of the image. Gathering takes one for each window that a pixel is in,
// which only many outputs repay.
bool gradient_reads_in_place(Expr conv) {
  constexpr int64_t kLeastRun = 3;
  const Conv& op = *conv.node().as<Conv>();
  double overlap = static_cast<double>(element_count(kernel_of(conv)));
  for (const int64_t stride : op.window.strides) overlap /= static_cast<double>(stride);
  // Dilated taps of few channels leave the tiles narrow.
  if (op.window.dilations.back() > 1 && run_of(conv) <= 16 && conv.extent(0) > 8) return false;
  const int64_t most_outputs = conv.arg(0).dtype() == DType::f32 ? 64 : 16;
  return overlap >= 1.5 && run_of(conv) >= kLeastRun &&
         conv.extent(0) / op.groups <= most_outputs && std::ranges::min(op.window.pads_begin) >= 0;
}

// They would leave a product's tiles nearly empty. Long strides would not repay repeating the
// image.
bool has_tiny_groups(Expr conv) {
  const Conv& op = *conv.node().as<Conv>();
  const int64_t inputs = conv.extent(1), pairs = conv.extent(0) * inputs;
  const bool are_few = pairs >= 16 && pairs <= (inputs == 1 ? 16 : 4) * op.groups &&
                       std::ranges::max(op.window.strides) <= 2;
  return op.groups > 1 && (pairs == op.groups || are_few);
}

Expr own_weight_gradient(Expr conv, Facts& facts) {
  Conv op = *conv.node().as<Conv>();
  const Expr x = conv.arg(0), dy = conv.arg(1);
  if (element_count(x.shape()) == 0 || element_count(dy.shape()) == 0)
    return broadcast(literal(conv.graph(), 0, conv.dtype()), conv.shape());
  if (const std::optional<Expr> sum = by_matmul(conv, facts)) return *sum;
  op.kernel = kernel_of(conv);
  const int64_t outputs = conv.extent(0), inputs = conv.extent(1), taps = element_count(op.kernel);
  const int64_t pixels = element_count(dy.shape()) / outputs;
  const bool depthwise = has_tiny_groups(conv);
  const Expr parts = depthwise ? by_pairs(conv, op, pixels) : by_products(conv, op, pixels, facts);
  // Sums are not transposed as they are made.
  const Expr sum = parts.extent(0) == 1 ? parts : materialise(reduce(Fn::add, parts, axis_bit(0)));
  const Dims shape = depthwise ? Dims{1, taps, outputs * inputs} : Dims{outputs, taps, inputs};
  const Expr result = reshape(swap_axes(reshape(sum, shape), 1, 2), conv.shape());
  // The depthwise kernel stores only f32.
  return depthwise ? cast(result, conv.dtype()) : with_type(result, conv.dtype());
}

}  // namespace plait::cpu
