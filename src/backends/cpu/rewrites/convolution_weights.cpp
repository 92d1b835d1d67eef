#include "backends/cpu/rewrites/convolution_weights.hpp"

#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Expr;

// The matrix that does to both axes of a square what `line` does to one.
template <int Rows, int Columns>
BlobPtr on_both_axes(const float (&line)[Rows][Columns]) {
  float square[Rows * Rows][Columns * Columns];
  for (int i = 0; i < Rows * Rows; ++i) {
    for (int j = 0; j < Columns * Columns; ++j) {
      square[i][j] = line[i / Rows][j / Columns] * line[i % Rows][j % Columns];
    }
  }
  return literal_blob(square, sizeof square);
}

Expr taps_to_points(ir::Graph& graph) {
  constexpr float kLine[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  static const BlobPtr kSquare = on_both_axes(kLine);
  return constant(graph, kSquare, DType::f32, {16, 9});
}

}  // namespace

Dims kernel_of(Expr weights) {
  const Dims shape = weights.shape();
  return {shape.begin() + 2, shape.end()};
}

Expr turned_round(Expr weights, int64_t groups) {
  Dims shape = weights.shape();
  const int64_t outputs = shape[0] / groups, inputs = shape[1];
  weights = reshape(weights, {groups, outputs, inputs, element_count(kernel_of(weights))});
  weights = slice(weights, 3, weights.extent(3) - 1, weights.extent(3), -1);
  shape[0] = groups * inputs, shape[1] = outputs;
  return reshape(swap_axes(weights, 1, 2), shape);
}

Expr without_groups(Expr weights, int64_t groups) {
  const int64_t outputs = weights.extent(0) / groups, inputs = weights.extent(1);
  std::vector<Expr> parts;
  parts.reserve(groups);
  for (int64_t group = 0; group < groups; ++group) {
    parts.push_back(padded(slice(weights, 0, group * outputs, outputs), 1, group * inputs,
                           (groups - 1 - group) * inputs));
  }
  return concat(parts, 0);
}

Expr with_channel_for_each_pair(Expr image, const Dims& pairs, int repeated) {
  const auto with_channels = [&](const Dims& axes) { return spliced(image.shape(), 1, 2, axes); };
  const Expr apart = reshape(image, with_channels(spliced(pairs, repeated, repeated + 1, {1})));
  return reshape(broadcast(apart, with_channels(pairs)), with_channels({element_count(pairs)}));
}

Expr at_winograd_points(Expr weights) {
  const int64_t inputs = weights.extent(1), outputs = weights.extent(0);
  const Expr taps = swap_axes(reshape(weights, {outputs * inputs, 9}), 0, 1);
  return swap_axes(reshape(taps_at_winograd_points(taps), {16, outputs, inputs}), 1, 2);
}

Expr taps_at_winograd_points(Expr taps) {
  Dims shape = taps.shape();
  const Expr flat = reshape(taps, {9, element_count(shape) / 9});
  shape[0] = 16;
  return reshape(ir::matmul(taps_to_points(taps.graph()), flat), shape);
}

std::optional<Expr> winograd_inverse(Expr product) {
  if (product.arg(0) != taps_to_points(product.graph())) return std::nullopt;
  constexpr float kLine[3][4] = {{1, 0, 0, 0}, {0, 1, -1, 0}, {0, 0, 0, 1}};
  return constant(product.graph(), on_both_axes(kLine), DType::f32, {9, 16});
}

}  // namespace plait::cpu
