// ArgMax and ArgMin on the CPU, where the indices of reals are reduced as f32.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "ops/single_op.hpp"

using namespace plait;
using namespace plait::testing;

TEST_CASE("the position of an extreme is the first, and a NaN beats an infinity") {
  const std::string kind = GENERATE("ArgMax", "ArgMin");
  const int64_t length = GENERATE(7, 333, 40001), axis = GENERATE(0, 1);
  const Dims shape = axis == 1 ? Dims{3, length} : Dims{length, 3};
  const ir::Graph graph = graph::lower(graph_of(kind, {{shape}}, {{"axis", axis}}));
  Tensors inputs = random_inputs(graph);
  const auto set = [&](int64_t line, int64_t position, double value) {
    inputs[0].set(axis == 1 ? line * length + position : position * 3 + line, value);
  };
  const double sign = kind == "ArgMax" ? 1 : -1;
  set(0, length - 1, 2 * sign);
  set(1, length / 2, 2 * sign), set(1, length - 2, 2 * sign);
  set(2, 1, INFINITY * sign), set(2, length - 3, NAN), set(2, length - 1, NAN);
  for (const Isa isa : available_isas()) {
    CAPTURE(kind, shape, isa);
    const Tensor found = run(compile_for_cpu(graph, {.nthr = 2, .isa = isa}), inputs)[0];
    CHECK(found.port.dtype == DType::s64);
    CHECK(std::vector{found.get(0), found.get(1), found.get(2)} ==
          std::vector{length - 1.0, std::floor(length * 0.5), length - 3.0});
  }
}
