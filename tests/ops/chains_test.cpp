// The ops whose chains are compiled whole, on rows of every kind of width.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "ops/single_op.hpp"

namespace plait::testing {
namespace {

void check_op(const std::string& kind, const Arrays& inputs, const Attributes& attributes = {},
              size_t outputs = 1) {
  const ir::Graph graph =
      graph::lower(graph_of(kind, inputs, attributes, OutputTypes(outputs, std::nullopt)));
  Tensors values = random_inputs(graph);
  // A variance is positive.
  for (int64_t i = 0; kind.ends_with("Backward") && values.size() > 3 && i < values[3].size(); ++i)
    values[3].set(i, 1.5 + values[3].get(i));
  // One that only its own row or column may catch.
  if (kind.starts_with("Reduce")) values[0].set(values[0].size() / 2, NAN);
  const Tensors expected = run_reference(graph, values);
  for (const Isa isa : available_isas()) {
    CAPTURE(kind, inputs[0].shape, inputs[0].dtype, isa);
    const Tensors actual = run(compile_for_cpu(graph, {.nthr = 2, .isa = isa}), values);
    const std::string fault =
        difference(actual, expected, std::max(2e-5, epsilon_of(inputs[0].dtype)));
    INFO(fault);
    CHECK(fault.empty());
  }
}

TEST_CASE("norms, reductions and activations are right at any width") {
  const int64_t width = GENERATE(5, 16, 23, 64, 77, 300), rows = GENERATE(3, 14);
  const DType dtype = GENERATE(DType::f32, DType::bf16, DType::f16);
  const Array x{{rows, width}, {}, dtype}, by_lane{{width}, {}, dtype}, by_row{{rows}};

  for (const int64_t axis : {0, 1}) {
    for (const char* kind : {"ReduceSum", "ReduceMax"}) check_op(kind, {x}, {{"axes", Dims{axis}}});
    for (const char* kind : {"SoftMax", "LogSoftmax"}) check_op(kind, {x}, {{"axis", axis}});
  }
  for (const char* kind : {"ReLU", "Sigmoid", "SiLU", "GELU", "HardSwish", "Trunc", "Sign"})
    check_op(kind, {x});
  for (const char* kind : {"Add", "Subtract", "Multiply", "ReLUBackward"}) check_op(kind, {x, x});
  check_op("Add", {x, {{rows, 1}, {}, dtype}});
  check_op("RMSNorm", {x, by_lane});
  check_op("LayerNorm", {x, by_lane, by_lane}, {}, 3);
  check_op("LayerNormBackward", {x, x, by_row, by_row, by_lane}, {}, 3);

  const Array channels{{width}};
  const Attributes batch = {{"epsilon", 1e-5}};
  check_op("BatchNormForwardTraining", {x, channels, channels, channels, channels}, batch, 5);
  check_op("BatchNormTrainingBackward", {x, x, channels, channels, channels}, batch, 3);
}

}  // namespace
}  // namespace plait::testing
