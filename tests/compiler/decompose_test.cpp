// Chains that run slice by slice.
#include <catch2/catch_test_macros.hpp>

#include "support/harness.hpp"

using namespace plait;
using namespace plait::testing;
using ir::Expr;

namespace {

bool is_one_decomposed_step(const Plan& plan) {
  return plan.steps.size() == 1 && plan.steps[0].kind == StepReport::Kind::decomposed;
}

}  // namespace

TEST_CASE(
    "the option decomposes a causal attention with grouped heads, whose mask follows each slice") {
  for (const Dims& batch : {Dims{2, 3, 2}, Dims{1, 1, 1}}) {
    ir::Graph graph;
    const Expr q = add_input(graph, {batch[0], batch[1], batch[2], 192, 16});
    const Expr scores = ir::matmul(q, add_input(graph, {batch[0], batch[1], 1, 16, 77}));
    const Expr visible = ir::iota(graph, scores.shape(), -2) >= ir::iota(graph, scores.shape(), -1);
    const Expr masked = ir::select(
        visible, scores + add_input(graph, {batch[0], 1, batch[2], 1, 77}), ir::like(scores, -1e9));
    add_output(
        ir::matmul(ir::softmax(masked, -1), add_input(graph, {batch[0], batch[1], 1, 77, 24})));
    const Plan plan = check_against_reference(
        graph, 1e-5, {.nthr = 3, .attention = Options::Attention::decomposed});
    CHECK(plan.steps.back().kind == StepReport::Kind::decomposed);
    CHECK(plan.steps.back().what.contains("matmul)"));
  }
}

TEST_CASE("a gated MLP on many rows keeps its intermediates in each thread's slot") {
  ir::Graph graph;
  const Expr x = add_input(graph, {2048, 16});
  const Expr gate = ir::matmul(x, add_input(graph, {16, 512})),
             up = ir::matmul(x, add_input(graph, {16, 512}));
  add_output(ir::matmul(ir::apply(Fn::silu, {gate}) * up, add_input(graph, {512, 16})));
  const Plan plan = check_against_reference(graph);
  CHECK(is_one_decomposed_step(plan));
  CHECK(plan.executable->report().arena_bytes == 0);
}

TEST_CASE("a chain that mixes its rows is not sliced") {
  ir::Graph graph;
  const Expr hidden = ir::matmul(add_input(graph, {2048, 8}), add_input(graph, {8, 512}));
  add_output(ir::matmul(add_input(graph, {9, 2048}), hidden));
  CHECK(steps_of(check_against_reference(graph)) == "matmul | matmul");
}

TEST_CASE("large weights are not read once for each slice") {
  ir::Graph graph;
  const Expr hidden = ir::matmul(add_input(graph, {512, 16}), add_input(graph, {16, 1024}));
  const Expr centred = hidden - ir::reduce(Fn::max, hidden, axis_bit(1));
  add_output(ir::matmul(centred, add_input(graph, {1024, 1024})));
  CHECK(compile_for_cpu(graph).steps.back().what == "matmul");
}
