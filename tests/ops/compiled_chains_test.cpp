// A chain is compiled whole only if its stages are listed exactly, so a new spelling of an op could
// slow it down and no result would show that.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "ops/single_op.hpp"

using namespace plait;
using namespace plait::testing;

TEST_CASE("the commonest ops run no interpreted chain") {
  if (available_isas().back() < Isa::avx2) return;
  const Array rows{{900, 96}}, half{{900, 96}, {}, DType::bf16}, lane{{96}}, row{{900}};
  const Array image{{2, 30, 20, 96}}, half_image{image.shape, {}, DType::bf16};
  const Attributes none, last{{"axis", int64_t{1}}}, small{{"epsilon", 1e-5}};
  const Attributes groups{{"groups", int64_t{8}}, {"keep_stats", false}};
  const struct {
    std::string kind;
    Arrays inputs;
    Attributes attributes;
    int outputs = 1;
  } cases[] = {
      {"ReLU", {rows}},
      {"GELU", {half}},
      {"SiLU", {half}},
      {"HardSwish", {rows}},
      {"LeakyReLU", {half}, {{"alpha", 0.1}}},
      {"PReLU", {rows, lane}},
      {"Multiply", {half, {{96}, {}, DType::bf16}}},
      {"Mish", {rows}},
      {"SoftPlus", {rows}},
      {"Abs", {half}},
      {"Add", {half, half}},
      {"Add", {rows, {{900, 1}}}},
      {"Multiply", {rows, lane}},
      {"AbsBackward", {rows, rows}},
      {"ReLUBackward", {rows, rows}},
      {"GELUBackward", {rows, rows}},
      {"SoftMax", {rows}, last},
      {"SoftMax", {half}, last},
      {"LogSoftmax", {rows}, last},
      {"SoftMaxBackward", {rows, rows}, last},
      {"RMSNorm", {rows, lane}},
      {"RMSNorm", {half, lane}},
      {"LayerNorm", {rows, lane, lane}, none, 3},
      {"LayerNormBackward", {rows, rows, row, row, lane, lane}, none, 3},
      {"GroupNorm", {image, lane, lane}, groups},
      {"GroupNorm", {image, lane, lane}, {{"groups", int64_t{8}}}, 3},
      {"GroupNorm", {half_image, lane, lane}, groups},
      {"BatchNormInference", {half_image, lane, lane, lane, lane}, small},
      {"BatchNormInference", {image, lane, lane, lane, lane}, small},
      {"BatchNormTrainingBackward", {image, image, lane, lane, lane}, small, 3},
  };
  for (const auto& [kind, inputs, attributes, outputs] : cases) {
    CAPTURE(kind, inputs[0].dtype);
    const Plan plan =
        compile_for_cpu(graph::lower(graph_of(kind, inputs, attributes, OutputTypes(outputs))));
    const std::vector<std::string> kernels = plan.executable->report().kernels;
    // These also have a step on their parameters or statistics alone.
    const int on_parameters = kind.starts_with("BatchNorm") || (kind == "GroupNorm" && outputs > 1);
    CHECK(std::ssize(kernels) > on_parameters);
    CHECK(std::ranges::count(kernels, "loop") >= std::ssize(kernels) - on_parameters);
  }
}
