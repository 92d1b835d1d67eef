#include "attention/spelling.hpp"
#include "support/scale.hpp"

namespace plait::testing {
namespace {

constexpr auto kPairs = Options::Attention::fused_in_pairs;

TEST_CASE("random shapes and types match the reference") {
  std::mt19937 random(7);
  const auto pick = [&](std::initializer_list<int64_t> from) {
    return from.begin()[random() % from.size()];
  };
  for (int i = 0; i < case_count(60); ++i) {
    const Sizes sizes{pick({1, 2}),
                      pick({1, 1, 3}),
                      pick({1, 1, 2, 5, 16, 17, 65, 131}),
                      pick({1, 2, 15, 64, 197, 333}),
                      pick({1, 7, 32, 40, 64}),
                      static_cast<DType>(i % 3),
                      pick({0, 0, 1, 19, 80})};
    Spelling s(sizes);
    s.finish(i % 4 == 0 ? s.keep(s.row >= s.column) : s.scores);
    const double tolerance = std::max(2e-5, 2 * epsilon_of(sizes.dtype));
    Tensors inputs = random_inputs(s.graph);
    // The tolerance follows the largest result, so a lone one must not cancel.
    const bool is_alone = element_count(s.graph.outputs[0].shape) == 1;
    Tensor& values = inputs[s.v.node().as<ir::Input>()->index];
    for (int64_t at = 0; is_alone && at < values.size(); ++at)
      values.set(at, std::abs(values.get(at)));
    check_fused(s.graph, inputs, {tolerance});
    if (sizes.dtype == DType::bf16) check_fused(s.graph, inputs, {tolerance, 0, kPairs});
  }
}

TEST_CASE("16-bit inputs are summed in f32 however long the rows") {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const int64_t queries : {2, 16}) {
      Spelling s({1, 1, queries, 5000, 32, dtype});
      s.finish(s.scores * 0.1);
      Tensors inputs = random_inputs(s.graph);
      fill(inputs[2], 0.75);
      for (const auto method : {Options::Attention::fused, kPairs}) {
        CHECK(check_fused(s.graph, inputs, {0.01, 0, method})[0].get(5) == 0.75);
      }
    }
  }
}

TEST_CASE("any strides are honoured") {
  for (const int64_t queries : {3, 50}) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      const Dims shape = {2, 50, 20};
      for (const Dims& strides :
           {Dims{20, 40, 1}, {1000, 1, 50}, {3000, 60, 3}, {0, 20, 1}, {1, 2, 0}}) {
        ir::Graph graph;
        const auto tensor = [&] { return add_input(graph, shape, dtype, strides); };
        const Expr q = slice(tensor(), 1, 0, queries), k = tensor(),
                   v = slice(tensor(), 1, 49, 50, -1);
        const Expr mask = add_input(graph, {queries, 50}, dtype, {1, queries});
        const Expr p = with_type(softmax(matmul(q, flipped(k)) + mask, -1), dtype);
        add_output(with_type(matmul(p, v), dtype),
                   strides[2] == 3 ? strides : Dims{1, 2, 2 * queries});
        check_fused(graph, {}, {dtype == DType::f32 ? 2e-5 : 0.02, 0, kPairs});
      }
    }
  }
}

TEST_CASE("Q, K and V may be slices of one buffer") {
  ir::Graph graph;
  const Expr packed = transpose(add_input(graph, {2, 33, 3, 4, 16}), {2, 0, 3, 1, 4});
  const auto part = [&](int index) { return reshape(slice(packed, 0, index, 1), {2, 4, 33, 16}); };
  const Expr heads = matmul(softmax(matmul(part(0), flipped(part(1))), -1), part(2));
  add_output(reshape(swap_axes(heads, 1, 2), {2, 33, 64}));
  check_fused(graph);
}

TEST_CASE("the bits do not depend on the thread count") {
  for (const Sizes& sizes : {Sizes{1, 4, 1, 2000, 32}, Sizes{2, 2, 600, 600, 16}}) {
    Spelling s(sizes);
    s.finish(s.keep(s.row + (sizes.keys - sizes.queries) >= s.column));
    const Tensors inputs = random_inputs(s.graph);
    const Tensors expected = run(compile_for_cpu(s.graph, {.nthr = 1}), inputs);
    for (const int nthr : {2, 3, 8}) {
      check_none(difference(run(compile_for_cpu(s.graph, {.nthr = nthr}), inputs), expected, 0));
    }
  }
}

TEST_CASE("the scratchpad stays under 1 MiB a thread at length 8192") {
  for (const int64_t depth : {64, 256}) {
    Spelling s({2, 1, 8192, 8192, depth});
    const Plan plan = compile_for_cpu(s.finish(s.keep(s.row >= s.column)), {.nthr = 2});
    CHECK(plan.executable->report().scratchpad_bytes < 2 << 20);
  }
}

// As DynamicDequantize is lowered: each axis splits into groups and their members.
Expr dequantised(ir::Graph& graph, int64_t keys, DType dtype, int64_t key_group,
                 int64_t depth_group) {
  const Expr x = add_input(graph, {2, 1, keys, 64}, dtype);
  const Dims split = {2, 1, keys / key_group, key_group, 64 / depth_group, depth_group};
  const Dims groups = {2, 1, split[2], 1, split[4], 1};
  Expr centred = cast(reshape(x, split), DType::f32);
  if (!is_real(dtype)) centred = centred - cast(add_input(graph, groups, dtype), DType::f32);
  return reshape(centred * cast(add_input(graph, groups, DType::f16), DType::f32), x.shape());
}

TEST_CASE("quantised K and V are expanded inside the kernel") {
  using enum DType;
  for (const DType dtype : {s8, u8, s4, u4, f8_e4m3, f8_e5m2}) {
    for (const auto& [key_group, depth_group] :
         {std::pair{1, 32}, {1, 64}, {1, 2}, {30, 1}, {210, 64}}) {
      ir::Graph graph;
      const Expr q = add_input(graph, {2, 2, depth_group == 32 || key_group == 30 ? 1 : 9, 64});
      const Expr k = dequantised(graph, 210, dtype, key_group, depth_group);
      const Expr v = dequantised(graph, 210, dtype, key_group, depth_group);
      add_output(matmul(softmax(matmul(q, flipped(k)) * 0.05, -1), v));
      INFO(name_of(dtype) << " in groups of " << key_group << " x " << depth_group);
      check_fused(graph);
    }
  }
}

TEST_CASE("probabilities may be quantised, and the result may have an epilogue") {
  for (const Sizes& sizes : kEachKernel) {
    Spelling s(sizes);
    const Expr levels = cast(apply(Fn::round, {softmax(s.scores, -1) * 255}), DType::u8);
    const Expr result = matmul(cast(levels, DType::f32) * (1 / 255.0), s.v);
    add_output(apply(Fn::tanh, {result}) + s.input(result.shape()));
    check_fused(s.graph, {}, {5e-3});
  }
}

}  // namespace
}  // namespace plait::testing
