#include "support/resize_cases.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"

namespace plait::testing {

ir::Expr resized(ir::Expr x, const Dims& sizes, ir::Resize op) {
  Dims shape = x.shape();
  std::ranges::copy(sizes, shape.begin() + 2);
  return make(std::move(op), {x}, x.dtype() == DType::u8 ? DType::u8 : DType::f32, shape);
}

RandomGraph random_resize(unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const auto chance = [&](unsigned one_in) { return random() % one_in == 0; };

  const int axes = pick({1, 2, 2, 2, 3});
  ir::Resize op{static_cast<ir::Resize::Filter>(pick({0, 1, 2, 2, 2, 3, 3})), chance(3)};
  const bool smooth = op.filter >= ir::Resize::Filter::linear;
  op.antialias = smooth && !chance(3);
  op.align_corners = smooth && chance(4);
  Dims shape = {pick({1, 1, 2}), pick({1, 2, 3, 3, 4, 17, 40, 131})}, sizes;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t longest = axes == 1 ? 9000 : axes == 3 ? 12 : chance(4) ? 300 : 45;
    const int64_t most = std::max<int64_t>(longest / (1 + shape[1] / 10), 5);
    const int64_t from = 1 + random() % most, to = chance(8) ? from : 1 + random() % most;
    shape.push_back(from), sizes.push_back(to);
    op.scales.push_back(chance(4) ? (op.backward ? (from + 0.4) / to : (to + 0.4) / from) : 0);
  }

  const auto strides_for = [&](const Dims& extents, int layout) {
    Dims order(extents.size()), padded = extents;
    std::iota(order.begin(), order.end(), 0);
    if (layout == 1) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    if (layout == 2) std::ranges::shuffle(order, random);
    if (chance(4)) padded[order.back()] += pick({1, 30});
    return dense_strides(padded, order);
  };
  RandomGraph drawn;
  const DType dtype =
      pick({DType::f32, DType::f32, DType::bf16, DType::f16, op.backward ? DType::f32 : DType::u8});
  const int layout = pick({0, 0, 1, 1, 2});
  Dims stored = shape;
  const int altered = static_cast<int>(random() % shape.size());
  const bool repeats = chance(10);
  if (repeats) stored[altered] = 1;
  ir::Expr x = broadcast(add_input(drawn.graph, stored, dtype, strides_for(stored, layout)), shape);
  if (!repeats && chance(6)) x = slice(x, altered, shape[altered] - 1, shape[altered], -1);
  if (dtype == DType::u8 && chance(3)) x = cast(x, DType::f32);
  ir::Expr y = resized(x, sizes, op);
  if (is_real(y.dtype()) && chance(3)) {
    Dims per_channel(shape.size(), 1);
    per_channel[1] = shape[1];
    y = y * 0.5 - add_input(drawn.graph, per_channel);
  }
  add_output(is_real(dtype) ? with_type(y, dtype) : y,
             strides_for(y.shape(), chance(4) ? pick({0, 1, 2}) : layout));

  drawn.inputs = random_inputs(drawn.graph, seed);
  if (dtype == DType::u8)
    std::ranges::generate(drawn.inputs[0].bytes, [&] { return std::byte(random()); });
  return drawn;
}

std::string resize_difference(const Tensors& actual, const Tensors& expected) {
  const DType dtype = expected[0].port.dtype;
  if (is_real(dtype)) return difference(actual, expected, std::max(epsilon_of(dtype), 3e-5));
  for (int64_t i = 0; i < expected[0].size(); ++i) {
    if (std::abs(actual[0].get(i) - expected[0].get(i)) > 1) {
      return text(actual[0].get(i), " at ", i, ", not ", expected[0].get(i));
    }
  }
  return "";
}

}  // namespace plait::testing
