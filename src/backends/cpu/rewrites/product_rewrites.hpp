// The rewrites behind specialise_products(). Each returns what is to replace a node.
#pragma once

#include "backends/cpu/rewrites/facts.hpp"
#include "backends/cpu/rewrites/quantised.hpp"
#include "runtime/options.hpp"

namespace plait::cpu {

ir::Expr specialised_matmul(ir::Expr matmul, Facts& facts);

ir::Expr specialised_convolution(ir::Expr conv, Facts& facts, const Options& options);

// For a strided convolution's `backward_data`, unless its strides are very awkward.
std::optional<ir::Expr> as_unstrided_adjoints(ir::Expr conv, Facts& facts, const Options& options);
// For any strides, by multiplying zeros that it puts between the pixels.
ir::Expr as_adjoint_of_spread_pixels(ir::Expr conv, Facts& facts, const Options& options);

// For a convolution of reals or its unstrided adjoint. Narrow groups would go to oneDNN otherwise.
bool suits_shifted_planes(ir::Expr conv, bool channels_last, bool has_narrow_groups);
// A forward convolution of reals with no negative padding, whose `op` has its kernel. Gives f32.
ir::Expr on_shifted_planes(ir::Conv op, ir::Expr image, ir::Expr weights, const Dims& result);

// For `backward_weights`, without oneDNN.
bool gradient_reads_in_place(ir::Expr conv);
bool has_tiny_groups(ir::Expr conv);
ir::Expr own_weight_gradient(ir::Expr conv, Facts& facts);

ir::Expr specialised_pool(ir::Expr pool, Facts& facts);

// Moves constant scaling of each channel of a convolution's result into its constant weights.
void fold_batch_norms(ir::Graph& graph);

// The zero point of 8-bit activations as the kernels read them, which is as u8.
inline ir::Expr unsigned_zero_point(const Quantised& x) {
  return cast(x.zero_point, DType::f32) + (x.codes.dtype() == DType::s8 ? 128 : 0);
}

}  // namespace plait::cpu
