#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "base/error.hpp"
#include "matmul/sliding.hpp"
#include "support/scale.hpp"
#include "threading/runtimes.hpp"

namespace plait::testing {
namespace {

using ir::Expr;

// The gradient of its weights is left to oneDNN.
Sliding few_channels_on_many_pixels() { return {16, 16, 80, 2, 2}; }

Sliding draw_convolution(Draws& draws) {
  if (draws.chance(5)) return {draws, 1, 1, draws.pick({3, 16, 40})};
  const int64_t inputs = draws.pick({1, 3, 8, 16, 21}), outputs = draws.pick({2, 5, 16, 70});
  return {draws, inputs, outputs, draws.pick({1, 1, 2})};
}

Expr per_channel(Draws& draws, ir::Graph& graph, int64_t channels) {
  return draws.constant(graph, {channels, 1, 1});
}

}  // namespace

TEST_CASE("convolutions in each direction, layout and type match the reference") {
  for (int seed = 0; seed < case_count(300); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const Sliding s = draw_convolution(draws);
    const Direction direction =
        draws.pick({Direction::forward, Direction::forward, Direction::forward,
                    Direction::backward_data, Direction::backward_weights});
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16, DType::f16});
    const bool channels_last = draws.chance(2);
    ir::Graph graph;
    const auto image = [&](const Dims& shape) {
      return add_input(graph, shape, dtype, image_strides(draws, shape, channels_last));
    };
    const Expr first = image(direction == Direction::backward_data ? s.y : s.x);
    const Expr second = direction == Direction::backward_weights
                            ? image(s.y)
                            : draws.input_or_constant(graph, s.w, dtype,
                                                      image_strides(draws, s.w, draws.chance(3)));
    const Expr y = draws.epilogue(s.convolve(direction, first, second), 1);
    const DType result = draws.chance(3) ? dtype : DType::f32;
    add_output(with_type(y, result), image_strides(draws, y.shape(), channels_last));
    CAPTURE(s.x, s.w, s.y, direction);
    check_against_reference(graph, std::max(2e-5, epsilon_of(result)), draws.options());
  }
}

TEST_CASE("convolutions that span several cache blocks match the reference") {
  Draws draws(1);
  const Sliding s =
      GENERATE(Sliding(200, 70, 9, 3), Sliding(3, 24, 90, 7, 2), Sliding(70, 300, 14, 1, 2));
  const bool channels_last = GENERATE(false, true), constant = GENERATE(false, true);
  ir::Graph graph;
  const Expr x =
      add_input(graph, s.x, DType::f32, channels_last ? dense_strides(s.x, {0, 2, 3, 1}) : Dims{});
  add_output(s.convolve(Direction::forward, x,
                        constant ? draws.constant(graph, s.w) : add_input(graph, s.w)));
  check_against_reference(graph, 2e-5);
}

TEST_CASE("taps that meet only padding are skipped, even if they are all that a window has") {
  for (int seed = 0; seed < case_count(30); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    Sliding s(draws.pick({16, 40, 400}), draws.pick({16, 24}));
    const int64_t dilation = draws.between(1, 5);
    s.add_axis(draws.between(1, 5), 3, draws.between(1, 2), draws.between(dilation, 3 * dilation),
               dilation);
    s.add_axis(draws.between(7, 30), 3, 2, 1, 1);
    ir::Graph graph;
    const Expr x = add_input(graph, s.x, DType::f32, image_strides(draws, s.x, true));
    const Expr y = s.convolve(Direction::forward, x, draws.constant(graph, s.w));
    add_output(draws.epilogue(y, 1), image_strides(draws, s.y, true));
    check_against_reference(graph, 2e-5, draws.options());
  }
}

TEST_CASE("few channels on either side are multiplied in place, and keep an infinity in bounds") {
  int in_place = 0;
  for (int seed = 0; seed < case_count(150); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    Sliding s(draws.pick({1, 2, 5, 16, 32}), draws.pick({1, 2, 3, 7, 20}));
    s.groups = draws.pick({1, 1, 3});
    s.x[1] *= s.groups, s.y[1] *= s.groups, s.w[0] *= s.groups;
    const int64_t axes = draws.pick({1, 2, 2, 3});
    for (int64_t axis = 0; axis < axes; ++axis) {
      const int64_t taps = draws.between(2, axes == 3 ? 3 : 7), dilation = draws.pick({1, 1, 3});
      const int64_t overhang = (taps - 1) * dilation, pad = draws.between(0, overhang);
      const int64_t least = std::max<int64_t>(1, overhang + 1 - 2 * pad);
      s.add_axis(least + draws.between(0, axis + 1 < axes ? 5 : 90), taps, draws.pick({1, 1, 2}),
                 pad, dilation);
    }
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16});
    const bool channels_last = draws.chance(2);
    ir::Graph graph;
    const Expr x = add_input(graph, s.x, dtype, image_strides(draws, s.x, channels_last));
    const Expr y = s.convolve(Direction::forward, x, draws.input_or_constant(graph, s.w, dtype));
    add_output(draws.epilogue(y, 1), image_strides(draws, s.y, channels_last));
    Tensors inputs = random_inputs(graph);
    if (dtype == DType::f32) inputs[0].set(inputs[0].size() / 2, INFINITY);
    CAPTURE(s.x, s.w, s.y, s.window.strides, s.window.dilations, s.window.pads_begin);
    const Plan plan = check_against_reference(graph, 2e-5, draws.options(), inputs);
    in_place += runs_kernel(plan, "lanes in place");
  }
  CHECK(in_place > case_count(150) / 4);
}

TEST_CASE("the adjoint of a strided convolution is a few unstrided ones") {
  for (int seed = 0; seed < case_count(120); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    Sliding s(draws.pick({1, 3, 16, 40}), draws.pick({2, 16, 24}));
    const int64_t axes = draws.pick({1, 2, 2, 3});
    for (int64_t axis = 0; axis < axes; ++axis) {
      const int64_t stride = draws.between(axis == 0 ? 2 : 1, axes == 1 ? 8 : 3);
      const int64_t taps = draws.between(1, axes == 3 ? 3 : 2 * stride + 1);
      s.add_axis(taps + stride + draws.between(0, axes == 3 ? 3 : 60 / axes), taps, stride,
                 draws.between(0, taps), 1);
    }
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::f16});
    const bool channels_last = draws.chance(2);
    ir::Graph graph;
    const Expr dy = add_input(graph, s.y, dtype, image_strides(draws, s.y, channels_last));
    const Expr w = draws.input_or_constant(graph, s.w, dtype);
    add_output(draws.epilogue(s.convolve(Direction::backward_data, dy, w), 1),
               image_strides(draws, s.x, channels_last));
    CAPTURE(s.x, s.w, s.y, s.window.strides, s.window.pads_begin);
    CHECK(!runs_kernel(check_against_reference(graph, 2e-5, draws.options()), "oneDNN"));
  }
}

TEST_CASE("no gradient is left to reference code, whatever its groups, strides and dilation") {
  for (int seed = 0; seed < case_count(80); ++seed) {
    Draws draws(seed);
    const int64_t groups = draws.pick({1, 1, 2, 8}), inputs = draws.pick({1, 3, 4, 24});
    Sliding s(inputs * groups, draws.pick({1, 2, 4, 20}) * groups);
    s.groups = groups, s.w[1] = inputs;
    const int64_t stride = draws.between(1, 3), dilation = draws.between(1, 3);
    for (int axis = 0; axis < 2; ++axis)
      s.add_axis(draws.between(7, 36), 3, stride, draws.between(0, dilation), dilation);
    const bool channels_last = draws.chance(2);
    ir::Graph graph;
    const auto image = [&](const Dims& shape) {
      return add_input(graph, shape, DType::f32, image_strides(draws, shape, channels_last));
    };
    const Expr dy = image(s.y);
    add_output(s.convolve(Direction::backward_data, dy, add_input(graph, s.w)));
    add_output(s.convolve(Direction::backward_weights, image(s.x), dy));
    CAPTURE(seed, s.x, s.y, groups, stride, dilation, channels_last);
    CHECK(!runs_kernel(check_against_reference(graph, 2e-5), "oneDNN ref"));
  }
}

TEST_CASE("the gradient of pointwise weights is a matmul, unless its planar images are small") {
  const auto [size, channels_last] =
      GENERATE(std::pair(14, false), std::pair(5, false), std::pair(5, true));
  Sliding s(20, 33, size, 1);
  s.x[0] = s.y[0] = 3;
  ir::Graph graph;
  const Dims order = image_order(4, channels_last);
  const Expr x = add_input(graph, s.x, DType::f32, dense_strides(s.x, order));
  add_output(s.convolve(Direction::backward_weights, x,
                        add_input(graph, s.y, DType::f32, dense_strides(s.y, order))));
  CHECK(runs_kernel(check_against_reference(graph), "matmul") == (size > 5 || channels_last));
}

TEST_CASE("the gradient of few weights is summed in parts, and that of an empty batch is zero") {
  Sliding s = GENERATE(Sliding(5, 7, 30, 3), Sliding(20, 50, 64, 3, 2), Sliding(70, 9, 32, 1));
  s.x[0] = s.y[0] = GENERATE(0, 2);
  const bool channels_last = GENERATE(false, true);
  ir::Graph graph;
  const Expr x =
      add_input(graph, s.x, DType::f32, dense_strides(s.x, image_order(4, channels_last)));
  add_output(s.convolve(Direction::backward_weights, x, add_input(graph, s.y)));
  const Plan plan = check_against_reference(graph, 2e-5);
  if (s.x[0] > 0 && !runs_kernel(plan, "oneDNN")) CHECK(steps_of(plan).contains("reduce_add"));
}

TEST_CASE("the gradient of weights with few outputs reads the padded image in place") {
  int own = 0;
  for (int seed = 0; seed < case_count(30); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t groups = draws.pick({1, 1, 3}), batch = draws.pick({1, 2, 6});
    const int64_t inputs = draws.pick({3, 8, 20}), outputs = draws.pick({1, 5, 8});
    Sliding s(inputs * groups, outputs * groups);
    s.groups = groups, s.w[1] = inputs, s.x[0] = s.y[0] = batch;
    for (int64_t axes = draws.between(1, 3), axis = 0; axis < axes; ++axis) {
      const int64_t longest = axes == 1 ? 3000 : axes == 2 ? 60 : 14;
      s.add_axis(draws.between(7, longest), 3, axis == 0 ? draws.between(1, 2) : 1,
                 draws.between(0, 2), draws.pick({1, 1, 3}));
    }
    ir::Graph graph;
    const auto image = [&](const Dims& shape) {
      return add_input(graph, shape, DType::f32, image_strides(draws, shape, draws.chance(2)));
    };
    const Expr x = image(s.x), gradient = s.convolve(Direction::backward_weights, x, image(s.y));
    add_output(draws.chance(2) ? gradient : gradient * 2 + add_input(graph, s.w));
    const Plan plan = check_against_reference(graph, 2e-5, draws.options());
    own += !runs_kernel(plan, "oneDNN");
  }
  CHECK(own > case_count(30) / 2);
}

TEST_CASE("several outputs from each input of a channels-last image are depthwise") {
  Sliding s(6, 30, 19, 3);
  s.groups = 6, s.w[1] = 1;
  const Dims order = image_order(4, true);
  ir::Graph graph;
  const Expr x = add_input(graph, s.x, DType::f32, dense_strides(s.x, order));
  add_output(s.convolve(Direction::forward, x, add_input(graph, s.w)), dense_strides(s.y, order));
  CHECK(runs_kernel(check_against_reference(graph), "depthwise"));
}

TEST_CASE("the gradient of tiny groups takes each pair of channels as one") {
  const auto [inputs, outputs] = GENERATE(std::pair(1, 7), std::pair(3, 1), std::pair(2, 2));
  const DType dtype = GENERATE(DType::f32, DType::bf16);
  constexpr int64_t kGroups = 9;
  Sliding s(inputs * kGroups, outputs * kGroups, 23, 3, GENERATE(1, 2));
  s.groups = kGroups, s.w[1] = inputs, s.x[0] = s.y[0] = 2;
  const Dims order = image_order(4, GENERATE(false, true));
  ir::Graph graph;
  const Expr x = add_input(graph, s.x, dtype, dense_strides(s.x, order));
  const Expr dy = add_input(graph, s.y, dtype, dense_strides(s.y, order));
  add_output(with_type(s.convolve(Direction::backward_weights, x, dy), dtype));
  CHECK(
      runs_kernel(check_against_reference(graph, std::max(2e-5, epsilon_of(dtype))), "depthwise"));
}

TEST_CASE("a narrow result on many pixels takes joined taps and a compact copy of its weights") {
  const Sliding s(GENERATE(9, 20), GENERATE(7, 16), 47, 5);
  Draws draws(1);
  ir::Graph graph;
  const Dims order = image_order(4, true);
  const Expr x = add_input(graph, s.x, DType::f32, dense_strides(s.x, order));
  add_output(s.convolve(Direction::forward, x, draws.constant(graph, s.w)),
             dense_strides(s.y, order));
  for (const Isa isa : available_isas())
    check_against_reference(graph, 2e-5, {.nthr = 2, .isa = isa});
}

TEST_CASE("long lines of windows on few channels are multiplied many strips at a time") {
  for (int seed = 0; seed < case_count(40); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    Sliding s(draws.pick({16, 18, 24}), draws.pick({8, 24, 64, 80}));
    const int64_t taps = draws.pick({1, 2, 3}), stride = draws.between(1, 2);
    for (const int64_t extent : {draws.between(3, 6), draws.between(20, 150)})
      s.add_axis(extent, taps, stride, draws.between(0, taps / 2), 1);
    const DType dtype = draws.pick({DType::f32, DType::bf16});
    ir::Graph graph;
    const Expr x = add_input(graph, s.x, dtype, image_strides(draws, s.x, true));
    const Expr y = s.convolve(Direction::forward, x, draws.input_or_constant(graph, s.w, dtype));
    add_output(with_type(draws.epilogue(y, 1), dtype), image_strides(draws, s.y, true));
    check_against_reference(graph, std::max(2e-5, epsilon_of(dtype)), draws.options());
  }
}

TEST_CASE("windows on a wide image of few channels are read in place") {
  for (int seed = 0; seed < case_count(40); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const DType dtype = draws.pick({DType::f32, DType::bf16, DType::u8, DType::s8});
    Sliding s(draws.pick({2, 3, 4}), draws.pick({16, 40}), draws.between(40, 50),
              draws.pick({3, 7}), draws.between(1, 2));
    if (!is_real(dtype) && draws.chance(2)) s.groups = 2, s.x[1] *= 2;
    ir::Graph graph;
    Expr x = add_input(graph, s.x, dtype, dense_strides(s.x, {0, 2, 3, 1}));
    Expr w = draws.constant(graph, s.w, is_real(dtype) ? dtype : DType::s8);
    if (!is_real(dtype)) x = cast(x, DType::f32) - 3, w = cast(w, DType::f32);
    add_output(draws.epilogue(s.convolve(Direction::forward, x, w), 1),
               image_strides(draws, s.y, draws.chance(2)));
    CHECK(runs_kernel(check_against_reference(graph, 1e-5, draws.options()), "rows in place"));
  }
}

TEST_CASE("strided windows of one pixel are read in place along long lines") {
  Sliding s(8, 8);
  for (const int64_t extent : {5, 131}) s.add_axis(extent, 1, 2, 0, 1);
  ir::Graph graph;
  const Expr x = add_input(graph, s.x, DType::f32, dense_strides(s.x, image_order(4, true)));
  add_output(s.convolve(Direction::forward, x, add_input(graph, s.w)),
             dense_strides(s.y, image_order(4, true)));
  CHECK(runs_kernel(check_against_reference(graph), "66 rows in place"));
}

TEST_CASE("changing weights in another order are packed on each run") {
  const Sliding s(20, 128, 9, 3, 2);
  ir::Graph graph;
  const Expr x = add_input(graph, s.x, DType::f32, dense_strides(s.x, {0, 2, 3, 1}));
  add_output(s.convolve(Direction::forward, x, add_input(graph, s.w)));
  CHECK(runs_kernel(check_against_reference(graph), "rows in place x 128 lanes packed"));
}

TEST_CASE("gradients ignore the windows that hold only padding") {
  Sliding s(3, 5);
  for (int axis = 0; axis < 2; ++axis) s.add_axis(8 + axis, 3, 2, 7, 1);
  ir::Graph graph;
  const Expr x = add_input(graph, s.x), dy = add_input(graph, s.y);
  add_output(s.convolve(Direction::backward_weights, x, dy));
  add_output(s.convolve(Direction::backward_data, dy, add_input(graph, s.w)));
  check_against_reference(graph);
}

TEST_CASE("3 x 3 convolutions take Winograd's form, and keep a NaN local") {
  for (int seed = 0; seed < case_count(16); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    Sliding s(draws.pick({32, 37}), draws.pick({33, 64, 150}));
    s.x[0] = s.y[0] = draws.between(1, 2);
    const bool constant = seed % 3 != 0;
    for (int axis = 0; axis < 2; ++axis)
      s.add_axis(draws.between(constant ? 8 : 19, 21), 3, 1, draws.between(0, 2), 1);
    ir::Graph graph;
    const Expr x = add_input(graph, s.x, DType::f32, image_strides(draws, s.x, seed % 2 == 0));
    const Expr w = constant ? draws.constant(graph, s.w) : add_input(graph, s.w);
    add_output(draws.epilogue(s.convolve(Direction::forward, x, w), 1),
               image_strides(draws, s.y, seed % 4 < 2));
    Tensors inputs = random_inputs(graph);
    inputs[0].set(draws.between(0, inputs[0].size() - 1), NAN);
    CHECK(runs_kernel(check_against_reference(graph, 1e-5, draws.options(), inputs), "Winograd"));
  }
}

TEST_CASE("Winograd's form keeps infinities, and does not overflow on the way") {
  const double large = GENERATE(INFINITY, -INFINITY, 3e38);
  for (int seed = 0; seed < case_count(6); ++seed) {
    CAPTURE(large, seed);
    Draws draws(seed);
    Sliding s(37, draws.pick({33, 150}));
    for (int axis = 0; axis < 2; ++axis) s.add_axis(draws.between(19, 21), 3, 1, 1, 1);
    ir::Graph graph;
    const Expr x = add_input(graph, s.x, DType::f32, image_strides(draws, s.x, false));
    const Expr w = seed % 2 ? draws.constant(graph, s.w) : add_input(graph, s.w);
    add_output(s.convolve(Direction::forward, x, w * 0.25));
    Tensors inputs = random_inputs(graph);
    const int64_t at = draws.between(0, inputs[0].size() - 2);
    inputs[0].set(at, large), inputs[0].set(at + 1, large);
    CHECK(runs_kernel(check_against_reference(graph, 1e-5, draws.options(), inputs), "Winograd"));
  }
}

TEST_CASE("quantised convolutions run as integers, and pad with the zero point") {
  for (int seed = 0; seed < case_count(60); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const Sliding s(draws, draws.pick({2, 3, 21, 36}), draws.pick({5, 16, 70}), draws.pick({1, 2}));
    const bool channels_last = draws.chance(2);
    ir::Graph graph;
    const Expr x = add_input(graph, s.x, draws.pick({DType::u8, DType::s8}),
                             image_strides(draws, s.x, channels_last));
    Dims channels(s.w.size(), 1);
    channels[0] = s.w[0];
    const Expr w = cast(draws.input_or_constant(graph, s.w, DType::s8), DType::f32) *
                   draws.constant(graph, channels);
    const Expr y =
        s.convolve(Direction::forward, (cast(x, DType::f32) - draws.pick({0.0, 5.0})) * 0.25, w);
    add_output(y, image_strides(draws, s.y, channels_last));
    CHECK(runs_kernel(check_against_reference(graph, 1e-5, draws.options()), "8: "));
  }
}

TEST_CASE("a chain of convolutions with batch norms changes layout once, and is a step for each") {
  Draws draws(1);
  ir::Graph graph;
  Expr x = add_input(graph, {1, 16, 12, 12});
  const Sliding s(16, 16, 12, 3);
  for (int layer = 0; layer < 3; ++layer) {
    x = s.convolve(Direction::forward, x, draws.constant(graph, s.w)) +
        per_channel(draws, graph, 16);
    x = (x - per_channel(draws, graph, 16)) * per_channel(draws, graph, 16);
    x = maximum(x + per_channel(draws, graph, 16), 0.0);
  }
  add_output(x);
  const Plan plan = check_against_reference(graph);
  INFO(steps_of(plan));
  CHECK(plan.steps.size() == 4);
  CHECK(!steps_of(plan).contains("mul"));
}

TEST_CASE("tokens stay channels-last through a convolution between two reshapes") {
  Draws draws(1);
  ir::Graph graph;
  const Sliding s(16, 16, 12, 3);
  const Expr image = reshape(swap_axes(add_input(graph, {1, 144, 16}), 1, 2), s.x);
  const Expr y = s.convolve(Direction::forward, image, draws.constant(graph, s.w));
  add_output(swap_axes(reshape(y, {1, 16, 144}), 1, 2));
  const Plan plan = check_against_reference(graph);
  INFO(steps_of(plan));
  CHECK(plan.steps.size() == 1);
  // Planar pixels would go across the lanes, and not the weights.
  CHECK(runs_kernel(plan, "144 rows in place"));
}

TEST_CASE("a batch norm is not folded where the convolution's result is used elsewhere") {
  Draws draws(1);
  ir::Graph graph;
  const Sliding s(4, 8, 6, 3);
  const Expr x = add_input(graph, s.x);
  const Expr y = s.convolve(Direction::forward, x, draws.constant(graph, s.w));
  add_output(y * per_channel(draws, graph, 8));
  add_output(y);
  CHECK(steps_of(check_against_reference(graph)).contains("mul"));
}

TEST_CASE("oneDNN's primitives keep to the recorded thread count, with the same bits on any pool") {
  const Sliding s = few_channels_on_many_pixels();
  const int nthr = GENERATE(1, 2, 3, 8);
  ir::Graph graph;
  const Expr x = add_input(graph, s.x), dy = add_input(graph, s.y);
  add_output(s.convolve(Direction::backward_weights, x, dy));
  add_output(s.convolve(Direction::backward_data, dy, add_input(graph, s.w)));
  const Plan plan = check_against_reference(graph, 1e-5, {.nthr = nthr});
  CHECK(runs_kernel(plan, "oneDNN"));

  const Tensors inputs = random_inputs(graph);
  ReversedRuntime reversed;
  const Tensors expected = run(plan, inputs, reversed);
  CHECK(reversed.most_tasks <= nthr);
  for (const int threads : {1, 2, 16}) {
    const auto pool = threading::make_runtime(threading::Kind::threadpool, threads);
    CHECK(difference(run(plan, inputs, *pool), expected, 0).empty());
  }
}

TEST_CASE("a runtime's failure inside a oneDNN primitive reaches the caller") {
  struct Failing final : threading::Runtime {
    int thread_count() const override { return 2; }
    void parallel_for(int, FunctionRef<void(int)>) override {
      fail(ErrorKind::runtime, "the pool has shut down");
    }
  } failing;
  const Sliding s = few_channels_on_many_pixels();
  ir::Graph graph;
  const Expr dy = add_input(graph, s.y);
  add_output(s.convolve(Direction::backward_weights, add_input(graph, s.x), dy));
  const Plan plan = compile_for_cpu(graph);
  const Tensors inputs = random_inputs(graph);
  CHECK_THROWS_AS(run(plan, inputs, failing), Error);
  CHECK(difference(run(plan, inputs), run_reference(graph, inputs), 1e-5).empty());
}

}  // namespace plait::testing
