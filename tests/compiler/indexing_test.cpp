// Gather, scatter and cumsum on any axis, layout and type.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "support/harness.hpp"
#include "support/scale.hpp"

using namespace plait;
using namespace plait::testing;

TEST_CASE("gather and scatter and cumsum match the reference") {
  for (int seed = 0; seed < case_count(90); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto pick = [&]<class T>(std::initializer_list<T> choices) {
      return choices.begin()[random() % choices.size()];
    };
    const auto any_strides = [&](const Dims& shape) {
      Dims order = {0, 1, 2};
      if (random() % 2) std::ranges::shuffle(order, random);
      return dense_strides(shape, order);
    };
    Dims shape = {pick({1, 2, 3}), pick({1, 5, 9}), pick({2, 70, 300, 4200})};
    std::ranges::shuffle(shape, random);
    const int axis = pick({0, 1, 2});
    Dims moved = shape;
    if (random() % 2) moved[axis] = pick({1, 4, 11});
    Dims varying = moved;
    for (int other = 0; other < 3; ++other) {
      if (other != axis && random() % 3 > 0) varying[other] = 1;
    }

    ir::Graph graph;
    const DType dtype = pick({DType::f32, DType::f32, DType::bf16, DType::s64, DType::u8});
    const ir::Expr indices = add_input(graph, varying, pick({DType::s64, DType::s32, DType::s8}));
    const ir::Expr x = add_input(graph, shape, dtype, any_strides(shape));
    const ir::Expr updates = add_input(graph, moved, dtype, any_strides(moved));
    add_output(ir::gather(x, indices, axis), any_strides(moved));
    add_output(ir::scatter(x, ir::broadcast(indices, moved), updates, axis, random() % 2),
               any_strides(shape));
    add_output(ir::cumsum(x, axis), any_strides(shape));

    Tensors inputs = random_inputs(graph);
    const int64_t reach = std::min<int64_t>(shape[axis], 127);
    for (int64_t i = 0; i < inputs[0].size(); ++i)
      inputs[0].set(i, static_cast<int64_t>(random() % (2 * reach)) - reach);
    check_against_reference(graph, dtype == DType::bf16 ? 2e-2 : 1e-6, {.nthr = 2}, inputs);
  }
}

TEST_CASE("long rows are scattered in order, by items that each own some of them") {
  for (const bool accumulates : {false, true}) {
    ir::Graph graph;
    const ir::Expr indices = add_input(graph, {300, 1}, DType::s64);
    const ir::Expr base = add_input(graph, {200, 700}), updates = add_input(graph, {300, 700});
    add_output(ir::scatter(base, ir::broadcast(indices, {300, 700}), updates, 0, accumulates));
    Tensors inputs = random_inputs(graph);
    for (int64_t i = 0; i < 300; ++i) inputs[0].set(i, i * 37 % 400 - 200);
    check_against_reference(graph, 1e-6, {.nthr = 3}, inputs);
  }
}

TEST_CASE("an index out of range is an error, and the plan stays usable") {
  ir::Graph graph;
  const ir::Expr data = add_input(graph, {5, 4096});
  add_output(ir::gather(data, add_input(graph, {64, 1}, DType::s64), 0));
  const Plan plan = compile_for_cpu(graph);
  Tensors inputs = {random_inputs(graph)[0], Tensor(graph.inputs[1])};
  inputs[1].set(40, 5);
  CHECK_THROWS(run(plan, inputs));
  inputs[1].set(40, -5);
  CHECK(difference(run(plan, inputs), run_reference(graph, inputs), 0).empty());
}
