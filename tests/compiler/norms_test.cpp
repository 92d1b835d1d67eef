// Norms of tensors beyond the cache, which take fewer passes over memory than their formulas do.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "base/axis_orders.hpp"
#include "ops/single_op.hpp"

using namespace plait;
using namespace plait::testing;

namespace {

ir::Graph norm_of_image(const std::string& kind, const Dims& shape, bool channels_last,
                        Attributes attributes) {
  const bool in_groups = kind == "GroupNorm";
  Arrays inputs(in_groups ? 3 : 5, {{shape[1]}});
  inputs[0] = {shape};
  attributes.insert({{"data_format", std::string("NCX")}, {"epsilon", 1e-5}});
  ir::Graph graph = graph::lower(graph_of(kind, inputs, attributes, OutputTypes(inputs.size())));
  graph.inputs[0].strides = graph.outputs[0].strides =
      dense_strides(shape, image_order(static_cast<int>(shape.size()), channels_last));
  return graph;
}

// The mean is far from zero and drifts, so that sums of plain squares would cancel.
Tensors drifting_inputs(const ir::Graph& graph) {
  Tensors inputs = random_inputs(graph);
  Tensor& x = inputs[0];
  const auto size = static_cast<double>(x.size());
  for (int64_t i = 0; i < x.size(); ++i) x.set(i, x.get(i) + 300 + 40 * i / size);
  return inputs;
}

void check_same_bits_for_any_nthr(const ir::Graph& graph, const Tensors& inputs) {
  const Tensors alone = run(compile_for_cpu(graph, {.nthr = 1}), inputs);
  for (const int nthr : {2, 3, 7})
    CHECK(difference(run(compile_for_cpu(graph, {.nthr = nthr}), inputs), alone, 0).empty());
}

}  // namespace

TEST_CASE("the variances of a large or channels-last image go block by block, and do not cancel") {
  struct Case {
    std::string kind;
    Dims shape;
    bool channels_last;
    int64_t groups;
  };
  const auto [kind, shape, channels_last, groups] = GENERATE(
      Case{"GroupNorm", {1, 51, 39, 269}, true, 3}, Case{"GroupNorm", {2, 24, 20, 30}, true, 2},
      Case{"GroupNorm", {1, 6, 175, 1000}, false, 1},
      Case{"BatchNormForwardTraining", {6, 40, 47, 47}, true, 0});
  CAPTURE(kind, shape);
  const ir::Graph graph = norm_of_image(kind, shape, channels_last,
                                        groups ? Attributes{{"groups", groups}} : Attributes{});
  const Plan plan = check_against_reference(graph, 1e-4, {.nthr = 2}, drifting_inputs(graph));
  // The first step reads the image for both sums, and writes nothing of its size.
  CHECK(steps_of(plan).starts_with("reduce_add, mul, sub, mul, reduce_add |"));
}

TEST_CASE("large groups give the same bits, whether threads share each one or not") {
  const ir::Graph graph =
      norm_of_image("GroupNorm", {1, 6, 150, 211}, false, {{"groups", int64_t{2}}});
  CHECK(check_against_reference(graph).steps.size() == 1);
  check_same_bits_for_any_nthr(graph, random_inputs(graph));
}

TEST_CASE("the two loops of a large layer norm's gradient are woven, and give the same bits") {
  const int64_t width = GENERATE(23, 2563), rows = 530000 / width;
  const Array x{{rows, width}}, row{{rows}}, lane{{width}};
  const ir::Graph graph =
      graph::lower(graph_of("LayerNormBackward", {x, x, row, row, lane, lane}, {}, OutputTypes(3)));
  Tensors inputs = random_inputs(graph);
  for (int64_t i = 0; i < rows; ++i) inputs[3].set(i, 1.5 + inputs[3].get(i));
  check_against_reference(graph, 2e-5, {.nthr = 2}, inputs);
  check_same_bits_for_any_nthr(graph, inputs);
}
