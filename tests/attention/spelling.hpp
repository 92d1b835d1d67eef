// Attention spelled in core IR, and checks that assert the fusion as well as the numbers.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "base/text.hpp"
#include "support/harness.hpp"

namespace plait::testing {

using ir::apply;
using ir::Expr;

struct Sizes {
  int64_t kv_heads = 2, group = 1, queries = 37, keys = 45, depth = 24;
  DType dtype = DType::f32;
  int64_t value_depth = 0;  // 0 for the same as `depth`.
};

// One shape for each kernel: a few rows, a block that spans heads, and several blocks and tiles.
inline const Sizes kEachKernel[] = {{2, 3, 1, 300, 32}, {1, 3, 7, 45, 24}, {1, 2, 150, 210, 16}};

inline Expr flipped(Expr x) { return swap_axes(x, -1, -2); }

// Notes are kept for a user's op, so the nodes need one to come from.
inline ir::Graph graph_of_one_op() {
  ir::Graph graph;
  graph.origins = {{}};
  graph.current_origin = 0;
  return graph;
}

// Q is [kv_heads, group, queries, depth], and K and V broadcast over the group.
struct Spelling {
  explicit Spelling(const Sizes& s)
      : q(add_input(graph, {s.kv_heads, s.group, s.queries, s.depth}, s.dtype)),
        k(add_input(graph, {s.kv_heads, 1, s.keys, s.depth}, s.dtype)),
        v(add_input(graph, {s.kv_heads, 1, s.keys, s.value_depth ? s.value_depth : s.depth},
                    s.dtype)),
        product(matmul(q, flipped(k))),
        scores(product * 0.75),
        row(iota(graph, scores.shape(), -2)),
        column(iota(graph, scores.shape(), -1)) {}
  Spelling(const Spelling&) = delete;

  Expr input(const Dims& shape, DType dtype = DType::f32) { return add_input(graph, shape, dtype); }
  Expr keep(Expr condition) const { return select(condition, scores, like(scores, -INFINITY)); }
  Expr attend(Expr modified, bool inf_as_zero = true) const {
    return with_type(matmul(with_type(softmax(modified, -1, inf_as_zero), v.dtype()), v),
                     v.dtype());
  }
  // Outputs the result and the log-sum-exp.
  const ir::Graph& finish(Expr modified, bool inf_as_zero = true) {
    add_output(attend(modified, inf_as_zero));
    add_output(log_sum_exp(modified, -1, inf_as_zero));
    return graph;
  }

  ir::Graph graph = graph_of_one_op();
  Expr q, k, v, product, scores, row, column;
};

inline void fill(Tensor& tensor, double value) {
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, value);
}

inline void check_none(const std::string& first_difference) {
  INFO(first_difference);
  CHECK(first_difference.empty());
}

struct Expectation {
  double tolerance = 2e-5;
  size_t other_steps = 0;  // At most this many beside the attention.
  Options::Attention method = Options::Attention::fused;
};

// On every instruction set, the graph is one attention step, and gives what the reference gives.
inline Tensors check_fused(const ir::Graph& graph, Tensors inputs = {},
                           const Expectation& expect = {}) {
  if (inputs.empty()) inputs = random_inputs(graph);
  const Tensors expected = run_reference(graph, inputs);
  Tensors actual;
  for (const Isa isa : available_isas()) {
    const Plan plan = compile_for_cpu(graph, {.nthr = 2, .isa = isa, .attention = expect.method});
    const std::string steps = steps_of(plan);
    INFO(name_of(isa) << ": " << steps << "; first input " << text(graph.inputs[0].shape));
    REQUIRE(steps.contains("attention"));
    CHECK(plan.steps.size() <= 1 + expect.other_steps);
    actual = run(plan, inputs);
    check_none(difference(actual, expected, expect.tolerance));
  }
  return actual;
}

// The graph is not fused as attention, says `reason`, and is still right.
inline void check_declined(const ir::Graph& graph, std::string_view reason,
                           const Options& options = {.nthr = 2}) {
  const Plan plan = check_against_reference(graph, 2e-5, options);
  std::string notes;
  for (const StepReport& step : plan.steps) notes += step.note;
  INFO(steps_of(plan) << ": " << notes);
  CHECK(!steps_of(plan).contains("attention"));
  CHECK(notes.contains(reason));
}

}  // namespace plait::testing
