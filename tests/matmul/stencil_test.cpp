// Pooling and depthwise convolution.
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "matmul/sliding.hpp"
#include "support/scale.hpp"

namespace plait::testing {

using ir::Expr;

TEST_CASE("depthwise windows that hang over the edges of narrow images match the reference") {
  for (int seed = 0; seed < case_count(60); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t channels = draws.pick({8, 40, 70});
    Sliding s(channels, channels, draws.between(4, 24), draws.pick({3, 5, 7}), draws.between(1, 2));
    s.groups = channels, s.w[1] = 1;
    ir::Graph graph;
    const Expr x = add_input(graph, s.x, draws.pick({DType::f32, DType::bf16}),
                             image_strides(draws, s.x, seed % 2 == 0));
    add_output(s.convolve(Direction::forward, x, draws.input_or_constant(graph, s.w, x.dtype())),
               image_strides(draws, s.y, seed % 2 == 0));
    CHECK(runs_kernel(check_against_reference(graph, 1e-5, draws.options()), "depthwise"));
  }
}

TEST_CASE("the gradient of depthwise weights matches the reference, in parts and boxes") {
  for (int seed = 0; seed < case_count(90); ++seed) {
    Draws draws(seed);
    const int64_t channels = draws.pick({2, 16, 21, 70});
    Sliding s(draws, 1, 1, channels);
    if (seed % 6 == 0) {
      s = Sliding(channels, channels);
      s.groups = channels, s.w[1] = 1;
      s.add_axis(draws.between(5, 30), 5, draws.between(1, 2), 2, 1);
      s.add_axis(draws.between(40, 250), 3, draws.between(1, 2), draws.between(0, 9),
                 draws.pick({1, 7}));
    }
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16});
    ir::Graph graph;
    const auto image = [&](const Dims& shape) {
      return add_input(graph, shape, dtype, image_strides(draws, shape, draws.chance(2)));
    };
    const Expr x = image(s.x);
    const Expr gradient = s.convolve(Direction::backward_weights, x, image(s.y));
    add_output(seed % 2 == 0 ? gradient * 2 : with_type(gradient, dtype));
    CAPTURE(seed, s.x, s.y, s.kernel, dtype);
    const Plan plan = check_against_reference(
        graph, std::max(2e-5, epsilon_of(graph.outputs[0].dtype)), draws.options());
    CHECK((runs_kernel(plan, "weight gradient") || runs_kernel(plan, "oneDNN")));
  }
}

TEST_CASE("pooling, forward and backward, matches the reference") {
  using Kind = ir::Pool::Kind;
  for (int seed = 0; seed < case_count(200); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    Sliding s = seed % 20 == 0 ? Sliding(17, 17, 130, 3, 2)
                               : Sliding(draws, 1, 1, draws.pick({1, 5, 16, 85, 130}));
    // A last window that overhangs the padding, as rounding up gives.
    if (s.y.back() * s.window.strides.back() < s.x.back() && draws.chance(2)) ++s.y.back();
    const ir::Pool op{
        draws.pick({Kind::max, Kind::average_with_padding, Kind::average_without_padding}),
        draws.chance(2), s.kernel, s.window};
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16});
    const bool channels_last = draws.chance(2);
    ir::Graph graph;
    const auto image = [&](const Dims& shape) {
      return add_input(graph, shape, dtype, image_strides(draws, shape, channels_last));
    };
    std::vector<Expr> args = {image(op.backward ? s.y : s.x)};
    if (op.backward && op.kind == Kind::max) args.push_back(image(s.x));
    const Expr pooled = make(op, args, DType::f32, op.backward ? s.x : s.y);
    const Expr y = seed % 3 == 0 ? with_type(pooled, dtype) : draws.epilogue(pooled, 1);
    add_output(y, image_strides(draws, y.shape(), channels_last));
    Tensors inputs = random_inputs(graph, seed);
    Tensor& last = inputs[args.size() - 1];
    last.set(draws.between(0, last.size() - 1), draws.pick<double>({NAN, -INFINITY, 0}));
    CAPTURE(s.x, s.kernel, s.y, op.backward, op.kind);
    check_against_reference(graph, std::max(1e-5, epsilon_of(y.dtype())), draws.options(), inputs);
  }
}

TEST_CASE("the gradient of an average is a broadcast, a resize or an average where it can be") {
  const auto steps_for = [](int64_t size, int64_t taps, int64_t stride, int64_t pad) {
    Sliding s(5, 5);
    for (int axis = 0; axis < 2; ++axis) s.add_axis(size, taps, stride, pad, 1);
    const ir::Pool op{ir::Pool::Kind::average_with_padding, true, s.kernel, s.window};
    ir::Graph graph;
    add_output(make(op, {add_input(graph, s.y)}, DType::f32, s.x));
    return check_against_reference(graph).executable->report().kernels.back();
  };
  CHECK(steps_for(7, 7, 7, 0).starts_with("loop"));
  CHECK(steps_for(28, 7, 7, 0).starts_with("resize"));
  CHECK(steps_for(21, 5, 1, 1) == "pooling");
  CHECK(steps_for(30, 7, 7, 0).starts_with("loop"));
  CHECK(steps_for(21, 7, 7, 1) == "pooling backward");
}

TEST_CASE("the gradient of pooling is right where large windows meet the cuts between boxes") {
  for (int seed = 0; seed < case_count(16); ++seed) {
    Draws draws(seed);
    const int64_t channels = draws.pick({20, 70}), taps = draws.between(2, 4);
    const int64_t stride = draws.between(taps - 1, taps + 1), pad = draws.between(0, 1);
    Sliding s(channels, channels);
    for (const int64_t extent : {9, 14, 41}) s.add_axis(extent, taps, stride, pad, 1);
    const bool channels_last = draws.chance(2);
    ir::Graph graph;
    const auto image = [&](const Dims& shape) {
      return add_input(graph, shape, DType::f32, image_strides(draws, shape, channels_last));
    };
    const ir::Pool op{ir::Pool::Kind::max, true, s.kernel, s.window};
    add_output(make(op, {image(s.y), image(s.x)}, DType::f32, s.x));
    CAPTURE(seed, channels, taps, stride, pad, channels_last);
    check_against_reference(graph, 1e-5, {.nthr = 7});
  }
}

TEST_CASE("the maximum of a quantised image is taken on its codes, unless its scale is negative") {
  int on_codes = 0;
  for (int seed = 0; seed < case_count(40); ++seed) {
    Draws draws(seed);
    const Sliding s(draws, 1, 1, draws.pick({16, 85}));
    const double scale = draws.pick({0.25, 0.25, -0.25});
    ir::Graph graph;
    const Expr codes =
        add_input(graph, s.x, draws.pick({DType::u8, DType::s8}), image_strides(draws, s.x, true));
    const Expr x = (cast(codes, DType::f32) - draws.pick({0.0, 5.0})) * scale;
    add_output(
        make(ir::Pool{ir::Pool::Kind::max, false, s.kernel, s.window}, {x}, DType::f32, s.y));
    const std::string steps = steps_of(check_against_reference(graph, 0, draws.options()));
    CAPTURE(seed, steps);
    CHECK((scale > 0 || steps.contains("pool")));
    on_codes += !steps.contains("pool");
  }
  CHECK(on_codes > case_count(40) / 5);
}

TEST_CASE("long rows are taken in parts, in place, whatever their channels and layout") {
  using Kind = ir::Pool::Kind;
  for (int seed = 0; seed < case_count(150); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t channels = draws.pick({1, 2, 3, 3, 6, 20, 52, 300});
    Sliding s(channels, channels);
    s.groups = channels, s.w[1] = 1;
    s.add_axis(draws.between(3, 7), draws.between(1, 3), draws.between(1, 2), 0, 1);
    const int64_t taps = draws.pick({1, 2, 3, 3, 5});
    s.add_axis(draws.between(10, channels <= 6 ? 3000 : 6000 / channels), taps, draws.between(1, 3),
               draws.between(0, taps / 2), draws.pick({1, 1, 2}));
    const bool channels_last = draws.chance(2);
    const DType dtype = draws.pick({DType::f32, DType::bf16, DType::f16});
    ir::Graph graph;
    const Expr x = add_input(graph, s.x, dtype, image_strides(draws, s.x, channels_last));
    const Kind kind =
        draws.pick({Kind::max, Kind::average_with_padding, Kind::average_without_padding});
    Expr y = channels > 1 && draws.chance(3)
                 ? s.convolve(Direction::forward, x, add_input(graph, s.w, dtype))
                 : make(ir::Pool{kind, false, s.kernel, s.window}, {x}, DType::f32, s.y);
    const bool narrows = draws.chance(2);
    y = narrows ? with_type(y, dtype) : draws.epilogue(y, 1);
    add_output(y, image_strides(draws, s.y, channels_last));
    Tensors inputs = random_inputs(graph, seed);
    inputs[0].set(draws.between(0, inputs[0].size() - 1), draws.pick<double>({NAN, INFINITY}));
    CAPTURE(s.x, s.kernel, s.y, dtype, channels_last);
    check_against_reference(graph, narrows && dtype != DType::f32 ? 8e-3 : 1e-5, draws.options(),
                            inputs);
  }
}

}  // namespace plait::testing
