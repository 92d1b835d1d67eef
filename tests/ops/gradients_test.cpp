// Each backward kind against finite differences of its forward kind.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>
#include <cmath>
#include <numeric>

#include "ops/single_op.hpp"

namespace plait::testing {
namespace {

using namespace std::string_literals;

// Distinct values within 2 of `centre`, none of them near a multiple of a half, where kinks are.
Array sample(const Dims& shape, double centre = 0) {
  Array array{shape, std::vector<double>(element_count(shape))};
  for (size_t i = 0; i < array.values.size(); ++i) {
    array.values[i] = centre + static_cast<double>((i * 29 + shape.size()) % 64) / 16 - 1.97;
  }
  return array;
}

// A forward op, and the gradient of the sum of its result weighted by dy.
struct Forward {
  Forward(std::string kind, Arrays inputs, Attributes attributes, size_t outputs = 1)
      : kind(std::move(kind)),
        inputs(std::move(inputs)),
        attributes(std::move(attributes)),
        results(evaluate(this->kind, this->inputs, this->attributes, OutputTypes(outputs))),
        dy(sample(results[0].shape, 0.3)) {}

  void check(size_t input, const Array& gradient) const {
    constexpr double kStep = 0x1p-8;
    std::vector<double> slopes;
    for (size_t i = 0; i < inputs[input].values.size(); ++i) {
      const auto loss = [&](double change) {
        Arrays changed = inputs;
        changed[input].values[i] += change;
        const Array y = evaluate(kind, changed, attributes, OutputTypes(results.size()))[0];
        return std::inner_product(y.values.begin(), y.values.end(), dy.values.begin(), 0.0);
      };
      slopes.push_back((loss(kStep) - loss(-kStep)) / (2 * kStep));
    }
    INFO(kind << ", input " << input);
    CHECK(gradient.shape == inputs[input].shape);
    CHECK_THAT(gradient.values, Catch::Matchers::Approx(slopes).margin(3e-3));
  }

  // The gradients of `wanted` from a backward op, which takes the forward attributes and `more`.
  void check(const std::string& backward, const Arrays& given, const std::vector<size_t>& wanted,
             Attributes more = {}) const {
    more.insert_range(attributes);
    more.erase("output_padding");
    const Arrays gradients = evaluate(backward, given, more, OutputTypes(wanted.size()));
    for (size_t i = 0; i < wanted.size(); ++i) check(wanted[i], gradients[i]);
  }

  std::string kind;
  Arrays inputs;
  Attributes attributes;
  Arrays results;
  Array dy;
};

TEST_CASE("activation gradients") {
  const std::pair<std::string, Attributes> from_x[] = {
      {"Abs", {}},
      {"GELU", {}},
      {"GELU", {{"mode", "gelu_tanh"s}}},
      {"HardSigmoid", {{"alpha", 0.5}, {"beta", 0.25}}},
      {"HardSwish", {}},
      {"Mish", {}},
      {"SoftPlus", {{"beta", -1.5}}}};
  for (const auto& [kind, attributes] : from_x) {
    for (const double centre : {-2, 2}) {
      const Forward op(kind, {sample({12}, centre)}, attributes);
      op.check(kind + "Backward", {op.inputs[0], op.dy}, {0});
    }
  }
  const std::pair<std::string, Attributes> from_x_or_y[] = {
      {"Clamp", {{"min", -1.0}, {"max", 0.5}}},
      {"Elu", {{"alpha", 0.7}}},
      {"ReLU", {}},
      {"Sigmoid", {}},
      {"Sqrt", {}},
      {"Tanh", {}}};
  for (const auto& [kind, attributes] : from_x_or_y) {
    const Forward op(kind, {sample({12}, kind == "Sqrt" ? 3 : 0)}, attributes);
    op.check(kind + "Backward", {op.inputs[0], op.dy}, {0}, {{"use_dst", false}});
    op.check(kind + "Backward", {op.results[0], op.dy}, {0});
  }
}

TEST_CASE("softmax gradients") {
  for (const std::string kind : {"SoftMax", "LogSoftmax"}) {
    const Forward op(kind, {sample({2, 3, 4})}, {});
    op.check(kind + "Backward", {op.dy, op.results[0]}, {0});
  }
}

TEST_CASE("gradients of per-channel ops, in both data formats") {
  for (const std::string format : {"NXC", "NCX"}) {
    const Array x = sample({2, 3, 3}), channels = sample({3}, 0.5);
    const Forward bias("BiasAdd", {x, channels}, {{"data_format", format}});
    bias.check("BiasAddBackward", {bias.dy}, {1});
    const Forward prelu("PReLU", {x, channels}, {{"data_format", format}});
    prelu.check("PReLUBackward", {x, channels, prelu.dy}, {0, 1});
    const Forward batch("BatchNormForwardTraining", {x, channels, channels, channels, channels},
                        {{"data_format", format}, {"epsilon", 0.1}}, 5);
    batch.check("BatchNormTrainingBackward",
                {x, batch.dy, batch.results[3], batch.results[4], channels}, {0, 3, 4});
  }
}

TEST_CASE("layer normalisation gradients over two axes") {
  const Array x = sample({2, 3, 4}), gamma = sample({3, 4});
  const Forward op("LayerNorm", {x, gamma, gamma}, {{"begin_norm_axis", int64_t{1}}}, 3);
  op.check("LayerNormBackward", {x, op.dy, op.results[1], op.results[2], gamma}, {0, 1, 2});
}

TEST_CASE("window gradients, channels last") {
  const Attributes window = {
      {"strides", Dims{2, 1}}, {"pads_begin", Dims{1, 0}}, {"pads_end", Dims{0, 1}}};
  const auto with = [&](Attributes more) {
    more.insert_range(window);
    return more;
  };
  const Array x = sample({1, 5, 3, 4}), w = sample({3, 2, 2, 4});
  const Attributes grouped = with({{"dilations", Dims{1, 2}}, {"groups", int64_t{2}}});
  const Forward conv("Convolution", {x, w}, grouped);
  conv.check("ConvolutionBackwardData", {conv.dy, w}, {0}, {{"dst_shape", x.shape}});
  conv.check("ConvolutionBackwardWeights", {x, conv.dy}, {1}, {{"weights_shape", w.shape}});
  Attributes padded = grouped;
  padded["output_padding"] = Dims{1, 0};
  const Forward transposed("ConvTranspose", {x, w}, padded);
  transposed.check("ConvTransposeBackwardData", {transposed.dy, w}, {0});
  transposed.check("ConvTransposeBackwardWeights", {x, transposed.dy}, {1},
                   {{"weights_shape", w.shape}});

  const Forward maximum("MaxPool", {x}, with({{"kernel", Dims{3, 2}}}));
  maximum.check("MaxPoolBackward", {x, maximum.dy}, {0});
  for (const bool exclude : {false, true}) {
    const Forward average("AvgPool", {x}, with({{"kernel", Dims{3, 2}}, {"exclude_pad", exclude}}));
    average.check("AvgPoolBackward", {average.dy}, {0}, {{"src_shape", x.shape}});
  }
}

TEST_CASE("interpolation gradients") {
  const Array x = sample({1, 7, 3, 2});
  for (const std::string mode : {"nearest", "bilinear", "bicubic"}) {
    for (const std::string coordinates : {"half_pixel", "align_corners"}) {
      const Forward op("Interpolate", {x},
                       {{"mode", mode},
                        {"sizes", Dims{3, 5}},
                        {"antialias", mode == "bilinear"},
                        {"coordinate_transformation_mode", coordinates}});
      op.check("InterpolateBackward", {x, op.dy}, {0});
    }
  }
}

TEST_CASE("attention gradients with grouped heads, a mask and dropout") {
  const Array q = sample({1, 4, 3, 2}), k = sample({1, 2, 4, 2}), v = sample({1, 2, 4, 3}),
              mask = sample({3, 4});
  const Array seed = {{}, {11}, DType::s64};
  const Forward op("ScaledDotProductAttention", {q, k, v, mask, seed, seed},
                   {{"causal", "bottom_right"s}, {"dropout", 0.3}}, 2);
  op.check("ScaledDotProductAttentionBackward",
           {q, k, v, op.results[0], op.results[1], op.dy, mask, seed, seed}, {0, 1, 2, 3});
}

}  // namespace
}  // namespace plait::testing
