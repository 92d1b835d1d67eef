// The gradient of a convolution's weights, as a product whose depth is the pixels.
#include <algorithm>

#include "backends/cpu/rewrites/convolution_weights.hpp"
#include "backends/cpu/rewrites/product_rewrites.hpp"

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

}  // namespace

Expr weight_gradient_as_product(Expr conv) {
  Conv op = *conv.node().as<Conv>();
  const Expr x = conv.arg(0), dy = conv.arg(1);
  if (element_count(x.shape()) == 0 || element_count(dy.shape()) == 0)
    return broadcast(literal(conv.graph(), 0, conv.dtype()), conv.shape());
  op.method = Conv::Method::product;
  op.kernel = kernel_of(conv);
  const int64_t outputs = conv.extent(0) / op.groups, inputs = conv.extent(1);
  const int64_t taps = element_count(op.kernel), pixels = element_count(dy.shape()) / dy.extent(1);
  op.taps_outermost = op.channels_last = true;

  const int64_t parts = count_parts(pixels, element_count(conv.shape()));
  const Expr by_channel = reshape(swap_axes(dy, 0, 1), {op.groups, outputs, parts, pixels / parts});
  const Expr products = make(op, {x, transpose(by_channel, {2, 0, 1, 3})}, DType::f32,
                             {parts, op.groups, outputs, taps * inputs});
  // Sums are not transposed as they are made.
  const Expr sum = parts == 1 ? products : materialise(reduce(Fn::add, products, axis_bit(0)));
  const Expr turned = swap_axes(reshape(sum, {conv.extent(0), taps, inputs}), 1, 2);
  return with_type(reshape(turned, conv.shape()), conv.dtype());
}

}  // namespace plait::cpu
