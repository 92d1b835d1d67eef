#include "attention/spelling.hpp"

namespace plait::testing {
namespace {

Expr dropped(Expr x, Expr seed, Expr offset) {
  const Expr index = reshape(iota(x.graph(), {element_count(x.shape())}, 0), x.shape());
  const Expr kept = apply(Fn::philox, {seed, offset, index}) > 0x50000000;
  return select(kept, x * (16 / 11.0), like(x, 0));
}

TEST_CASE("dropout in the forward kernel draws what the unfused graph draws") {
  for (const Sizes& sizes : kEachKernel) {
    Spelling s(sizes);
    const Expr seed = s.input({}, DType::s64), offset = s.input({}, DType::s64);
    add_output(matmul(dropped(softmax(s.scores, -1), seed, offset), s.v));
    Tensors inputs = random_inputs(s.graph);
    inputs[3].set(0, 0x123456789AB);
    inputs[4].set(0, -77);
    check_fused(s.graph, inputs);
  }
}

struct Features {
  bool causal = false, dropout = false, mask_gradient = false, value_gradient = true;
};

// The gradients, spelled as oneDNN Graph's users spell them.
void check_backward(const Sizes& sizes, const Features& features) {
  Spelling s(sizes);
  const Expr seed = s.input({}, DType::s64);
  const auto drop = [&](Expr x) { return features.dropout ? dropped(x, seed, seed) : x; };
  const Expr d_out = s.input(s.attend(s.scores).shape(), sizes.dtype);
  const Dims column = {sizes.kv_heads, sizes.group, sizes.queries, 1};
  const Expr scores =
      features.causal ? s.keep(s.row >= s.column) : s.scores + s.input({sizes.queries, sizes.keys});
  const Expr p = apply(Fn::exp, {scores - s.input(column)});
  const Expr ds = p * (drop(matmul(d_out, flipped(s.v))) - s.input(column));
  const Expr scaled = cast(ds * 0.75, sizes.dtype);
  const auto over_group = [](Expr x) { return reduce(Fn::add, x, axis_bit(1)); };
  add_output(with_type(matmul(scaled, s.k), sizes.dtype));
  add_output(over_group(matmul(flipped(scaled), s.q)));
  if (features.value_gradient)
    add_output(over_group(matmul(flipped(cast(drop(p), sizes.dtype)), d_out)));
  if (features.mask_gradient) add_output(ds);
  const bool narrow = sizes.dtype != DType::f32;
  check_fused(s.graph, {}, {narrow ? 0.02 : 2e-5});
  if (narrow) check_fused(s.graph, {}, {0.02, 0, Options::Attention::fused_in_pairs});
}

TEST_CASE("the backward pass is one fused step") {
  const Sizes shapes[] = {{2, 1, 1, 1, 8},
                          {2, 3, 1, 50, 16},
                          {1, 3, 7, 45, 23, DType::bf16, 9},
                          {1, 2, 150, 210, 16, DType::f32, 24},
                          {1, 1, 261, 261, 16, DType::bf16}};
  for (const Sizes& sizes : shapes) {
    check_backward(sizes, {.value_gradient = false});
    check_backward(sizes, {.causal = true});
    check_backward(sizes, {.dropout = true});
    check_backward(sizes, {.causal = true, .dropout = true, .mask_gradient = true});
  }
}

}  // namespace
}  // namespace plait::testing
