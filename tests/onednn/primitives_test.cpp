// What Plait relies on from oneDNN, at the places where that library has been known to fail.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "matmul/draws.hpp"
#include "support/scale.hpp"

namespace plait::testing {
namespace {

using ir::Expr;

// Both gradients of a convolution of a square, channels-last image.
ir::Graph gradients(int64_t batch, int64_t inputs, int64_t outputs, int64_t size, int64_t taps,
                    DType dtype = DType::f32, int64_t stride = 2, int64_t dilation = 1,
                    int64_t groups = 1) {
  const int64_t pad = taps / 2 * dilation, result = ceil_div(size, stride);
  const ir::Window window{{stride, stride}, {pad, pad}, {pad, pad}, {dilation, dilation}};
  ir::Graph graph;
  const auto image = [&](const Dims& shape) {
    return add_input(graph, shape, dtype, dense_strides(shape, {0, 2, 3, 1}));
  };
  const Expr x = image({batch, inputs, size, size}), dy = image({batch, outputs, result, result});
  const Expr w = add_input(graph, {outputs, inputs / groups, taps, taps}, dtype);
  using enum ir::Conv::Direction;
  add_output(make(ir::Conv{backward_weights, window, groups}, {x, dy}, DType::f32, w.shape()));
  add_output(make(ir::Conv{backward_data, window, groups}, {dy, w}, DType::f32, x.shape()));
  return graph;
}

TEST_CASE("the gradients of a strided 1 x 1 convolution stay inside the scratchpad") {
  for (int seed = 0; seed < case_count(24); ++seed) {
    Draws draws(seed);
    const int64_t batch = draws.pick({1, 16, 64}), inputs = draws.pick({1, 4, 6, 12, 20});
    const int64_t outputs = draws.pick({8, 12, 40}), size = batch == 64 ? 8 : draws.pick({16, 64});
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16});
    CAPTURE(seed, batch, inputs, outputs, size, dtype);
    check_against_reference(gradients(batch, inputs, outputs, size, 1, dtype), 1e-4,
                            {.nthr = draws.pick({1, 2, 4})});
  }
}

// Without groups, they are products.
TEST_CASE("those of narrow groups do so on oneDNN") {
  const int64_t batch = GENERATE(1, 16);
  int on_library = 0;
  for (const int64_t inputs : {8, 12, 40}) {
    const ir::Graph graph = gradients(batch, inputs, 24, 16, 1, DType::f32, 2, 1, 2);
    on_library += runs_kernel(check_against_reference(graph, 1e-4), "oneDNN");
  }
  CHECK(on_library > 0);
}

TEST_CASE("the gradients of a dilated convolution of a wide bf16 image match the reference") {
  const int64_t size = GENERATE(39, 46, 57, 62), dilation = GENERATE(2, 3);
  check_against_reference(gradients(1, 24, 12, size, GENERATE(1, 3), DType::bf16, 1, dilation),
                          1e-4);
}

// As a pool does whose callers take other work while they wait.
TEST_CASE("a thread that waits inside one primitive may execute another") {
  struct Helping final : threading::Runtime {
    int thread_count() const override { return 1; }
    void parallel_for(int tasks, FunctionRef<void(int)> task) override {
      other_work();
      threading::sequential().parallel_for(tasks, task);
    }
    std::function<void()> other_work;
  } helping;
  const auto [outer_nthr, inner_nthr] =
      GENERATE(std::pair(2, 13), std::pair(13, 1), std::pair(5, 3));
  const ir::Graph graph = gradients(6, GENERATE(3, 40), 24, 30, GENERATE(1, 3));
  const Plan outer = compile_for_cpu(graph, {.nthr = outer_nthr}),
             inner = compile_for_cpu(graph, {.nthr = inner_nthr});
  const Tensors inputs = random_inputs(graph), expected = run(inner, inputs);
  helping.other_work = [&] { CHECK(difference(run(inner, inputs), expected, 0).empty()); };
  CHECK(difference(run(outer, inputs, helping), run(outer, inputs), 0).empty());
}

TEST_CASE("a NaN in one row of a bf16 product reaches no other row") {
  const int64_t depth = GENERATE(33, 64, 100);
  ir::Graph graph;
  const Expr a = add_input(graph, {128, depth}, DType::bf16);
  add_output(matmul(a, add_input(graph, {depth, 96}, DType::bf16)));
  Tensors inputs = random_inputs(graph);
  for (int64_t row = 1; row < 128; row += 2) inputs[0].set(row * depth, NAN);
  check_against_reference(graph, 1e-5, {.nthr = 2}, inputs);
}

}  // namespace
}  // namespace plait::testing
