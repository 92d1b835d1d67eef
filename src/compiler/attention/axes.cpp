#include "compiler/attention/axes.hpp"

#include <algorithm>

namespace plait::compiler::attention {

Order joined(Order first, const Order& second) {
  first.append_range(second);
  return first;
}

Order Axes::add(int64_t extent) {
  if (extent == 1) return {};
  factors_.push_back({extent});
  return {static_cast<int>(factors_.size()) - 1};
}

void Axes::fix(const Order& order) {
  for (const int factor : parts(order)) factors_[factor].fixed = true;
}

Order Axes::parts(const Order& order) const {
  Order all;
  all.reserve(order.size() + 2);
  for (const int factor : order) {
    if (factors_[factor].parts.empty()) {
      all.push_back(factor);
    } else {
      all = joined(std::move(all), parts(factors_[factor].parts));
    }
  }
  return all;
}

int64_t Axes::extent(const Order& order) const {
  int64_t product = 1;
  for (const int factor : order) product *= factors_[factor].extent;
  return product;
}

std::optional<std::vector<Order>> Axes::by_axis(const Placed& tensor) {
  Order left = parts(tensor.order);
  std::ranges::reverse(left);
  std::vector<Order> axes;
  for (int64_t missing : tensor.value.shape()) {
    axes.emplace_back();
    while (missing > 1) {
      const int factor = left.back();
      const int64_t size = factors_[factor].extent;
      if (missing % size == 0) {
        axes.back().push_back(factor);
        left.pop_back();
        missing /= size;
        continue;
      }
      if (size % missing != 0 || factors_[factor].fixed) return std::nullopt;
      const int outer = add(missing)[0], inner = add(size / missing)[0];
      factors_[factor].parts = {outer, inner};
      left.back() = inner;
      left.push_back(outer);
    }
  }
  return axes;
}

std::optional<Placed> Axes::under(const Placed& view) {
  const ir::Node& node = view.value.node();
  if (node.as<ir::Reshape>()) return Placed{view.value.arg(0), view.order};
  if (!ir::is<ir::Transpose, ir::Broadcast>(node.op)) return std::nullopt;
  const auto axes = by_axis(view);
  if (!axes) return std::nullopt;
  Placed argument{view.value.arg(0)};
  const auto* transpose = node.as<ir::Transpose>();
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (argument.value.extent(axis) == 1) continue;
    const auto position =
        transpose ? std::ranges::find(transpose->order, axis) - transpose->order.begin() : axis;
    argument.order = joined(std::move(argument.order), (*axes)[position]);
  }
  return argument;
}

Placed Axes::base(Placed tensor) {
  while (std::optional<Placed> argument = under(tensor)) tensor = std::move(*argument);
  // Merging the base's axes could force a copy, so the factors follow them where they can.
  by_axis(tensor);
  return tensor;
}

ir::Expr Axes::view(const Placed& tensor, const std::vector<Order>& target) const {
  const Order own = parts(tensor.order);
  Dims split, order, kept, whole, shape;
  for (const int factor : own) split.push_back(factors_[factor].extent);
  for (const Order& axis : target) {
    shape.push_back(extent(axis));
    for (const int factor : parts(axis)) {
      const auto found = std::ranges::find(own, factor);
      if (found != own.end()) order.push_back(found - own.begin());
      whole.push_back(factors_[factor].extent);
      kept.push_back(found != own.end() ? whole.back() : 1);
    }
  }
  const ir::Expr moved = ir::transpose(ir::reshape(tensor.value, split), order);
  return ir::reshape(ir::broadcast(ir::reshape(moved, kept), whole), shape);
}

}  // namespace plait::compiler::attention
