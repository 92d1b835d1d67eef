// Geometry, scheduling and the choice of kernels. These need neither a GPU nor the toolkit.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "backends/cuda/lower/order.hpp"
#include "cuda/h100.hpp"
#include "support/kernel_cases.hpp"
#include "support/resize_cases.hpp"
#include "support/scale.hpp"

namespace plait::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using ir::Expr;

TEST_CASE("the global range is the work rounded up to whole groups, whatever the hardware holds") {
  const int64_t work =
      GENERATE(as<int64_t>{}, 1, 63, 64, 10007, 132 * 2048 + 1, (int64_t{1} << 33) + 7);
  const cuda::Geometry geometry = launch_geometry(work, GENERATE(0, 96, 1024), kH100);
  CHECK(geometry.global_range() >= work);
  CHECK(geometry.global_range() - work < geometry.group_size);
  CHECK(geometry.launched == geometry.groups);
}

TEST_CASE("past the limit on a grid, fewer groups are launched and they stride") {
  const cuda::Geometry geometry = launch_geometry(int64_t{1} << 45, 256, kH100);
  CHECK(geometry.groups == int64_t{1} << 37);
  CHECK(geometry.launched == INT32_MAX);
  CHECK_THROWS_WITH(launch_geometry(1, 2048, kH100), ContainsSubstring("allows 1024"));
}

TEST_CASE("small work gets small groups, to reach more compute units") {
  CHECK(launch_geometry(4096, 0, kH100).group_size == 64);
  CHECK(launch_geometry(1 << 20, 0, kH100).group_size == 256);
}

TEST_CASE("occupancy decides the key splits, and they size the workspace") {
  const ir::Graph graph = attention_graph({1, 8, 4, 1, 128}, 32768, DType::bf16, causal);
  cuda::Limits small = kH100;
  small.compute_units = 16;
  const Lowered many = lower_for(graph), few = lower_for(graph, {}, small);
  CHECK(many.names() == "attention over 16 key splits, merge");
  CHECK(few.names() == "attention over 2 key splits, merge");
  CHECK(many.program.workspace_bytes[0] > 7 * few.program.workspace_bytes[0]);
}

TEST_CASE("large causal prefill goes to cuDNN, or to our kernel where that has no engine") {
  const ir::Graph graph = attention_graph({4, 8, 4, 1024, 128}, 1024, DType::bf16, causal);
  CHECK(lower_for(graph).names() == "cuDNN");
  CHECK(lower_for(graph, {}, kH100, false).names() == "attention");
}

TEST_CASE("a linear layer with a bias and a residual is one call of cuBLASLt") {
  ir::Graph graph;
  const Expr x = add_input(graph, {2, 128, 384}, DType::bf16);
  const Expr product = matmul(x, swap_axes(add_input(graph, {384, 384}, DType::bf16), 0, 1));
  add_output(
      with_type(product + cast(add_input(graph, {384}, DType::bf16), DType::f32) + x, DType::bf16));
  CHECK(lower_for(graph).names() == "cuBLASLt");
}

TEST_CASE("a single path is one chain, and layers that repeat share their source") {
  ir::Graph graph;
  Expr x = add_input(graph, {16, 64});
  for (int layer = 0; layer < 3; ++layer) {
    x = matmul(x, add_input(graph, {64, 64}));
    x = x - reduce(Fn::max, x, axis_bit(1));
  }
  add_output(x);
  const auto [schedule, program] = lower_for(graph);
  CHECK(predecessors_of(program, schedule) ==
        std::vector<std::vector<int>>{{}, {0}, {1}, {2}, {3}, {4}});
  CHECK((program.launches[1].source == program.launches[3].source));
}

TEST_CASE("branches keep their parallel edges, and many joins add edges only linearly") {
  ir::Graph graph;
  Expr x = add_input(graph, {16, 16});
  for (int layer = 0; layer < 200; ++layer) {
    const Expr left = matmul(x, add_input(graph, {16, 16})),
               right = matmul(x, add_input(graph, {16, 16}));
    x = matmul(left, right);
  }
  add_output(x);
  const auto [schedule, program] = lower_for(graph);
  const auto predecessors = predecessors_of(program, schedule);
  REQUIRE(predecessors.size() == 600);
  CHECK(predecessors[3] == std::vector{2});
  CHECK(predecessors[4] == std::vector{2});
  CHECK(predecessors[599] == std::vector{597, 598});
}

TEST_CASE("indices widen past 2^30 elements, and names stay out of the source") {
  ir::Graph graph;
  add_output(-ir::input(graph, {0, "*/ asm(trap)", DType::f32, {3, int64_t{1} << 30}}));
  const std::string source = lower_for(graph).program.launches.at(0).source;
  CHECK(source.starts_with("using I = long long;"));
  CHECK(!source.contains("trap"));
}

TEST_CASE("every random graph lowers to launches that the device allows") {
  for (int seed = 0; seed < case_count(200); ++seed) {
    for (const ir::Graph& graph : {random_graph(seed).graph, random_resize(seed).graph,
                                   window_case(seed).graph, attention_case(seed).graph}) {
      for (const cuda::Launch& launch : lower_for(graph).program.launches) {
        if (!launch.enqueue)
          REQUIRE((launch.geometry.group_size % 32 == 0 && launch.geometry.launched > 0));
      }
    }
  }
}

}  // namespace
}  // namespace plait::testing
