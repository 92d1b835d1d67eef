#include "compiler/attention/operands.hpp"

#include <algorithm>

#include "compiler/attention/score_path.hpp"

namespace plait::compiler::attention {
namespace {

using ir::Expr;

constexpr int kMaxWrappers = 8;

Expr under_views(Expr x) {
  while (ir::is<ir::Broadcast, ir::Reshape>(x.node().op)) x = x.arg(0);
  return x;
}

bool is_scalar(Expr x) { return element_count(under_views(x).node().shape) == 1; }

// Quantised values, scales and zero points are all read as they are stored.
Placed uncast(Axes& axes, Placed at) {
  at = axes.base(std::move(at));
  const Expr x = at.value;
  if (!x.node().as<ir::Cast>() || x.dtype() != DType::f32) return at;
  return axes.base({x.arg(0), at.order});
}

}  // namespace

Placed stored_operand(Axes& axes, Placed operand, std::vector<Expr>* scales) {
  for (int i = 0; i < kMaxWrappers; ++i) {
    operand = axes.base(std::move(operand));
    const Expr x = operand.value;
    if (scales && applies(x, Fn::mul) && (is_scalar(x.arg(0)) || is_scalar(x.arg(1)))) {
      const int scalar = is_scalar(x.arg(1)) ? 1 : 0;
      scales->push_back(under_views(x.arg(scalar)));
      operand.value = x.arg(1 - scalar);
    } else if (scales && applies(x, Fn::div) && is_scalar(x.arg(1))) {
      scales->push_back(1 / ir::cast(under_views(x.arg(1)), DType::f32));
      operand.value = x.arg(0);
    } else if (unwidened(x) != x) {
      operand.value = x.arg(0);
    } else {
      break;
    }
  }
  return operand;
}

KvOperand::KvOperand(Axes& axes, const Placed& operand, Order keys, Order depth,
                     std::vector<Expr>* scales)
    : axes_(axes), keys_(std::move(keys)), depth_(std::move(depth)) {
  if (!match_dequantisation(stored_operand(axes, operand, nullptr))) {
    data_ = stored_operand(axes, operand, scales);
  }
}

// [cast]((x - zero_point) * scale), where any part but x may be missing.
bool KvOperand::match_dequantisation(Placed at) {
  ir::Graph& graph = at.value.graph();
  const bool rounds = at.value.node().as<ir::Cast>() && is_real(at.value.dtype()) &&
                      bits_of(at.value.dtype()) == 16;
  const DType rounded_to = rounds ? at.value.dtype() : DType::f32;
  if (rounds) at = axes_.base({at.value.arg(0), at.order});
  const auto is_data = [&](Expr x) { return !x.node().as<ir::Broadcast>(); };
  Placed scale{ir::literal(graph, 1, DType::f32)}, zero_point{ir::literal(graph, 0, DType::f32)};
  if (applies(at.value, Fn::mul) && is_real(at.value.dtype())) {
    const int data = is_data(at.value.arg(0)) ? 0 : 1;
    scale = uncast(axes_, {at.value.arg(1 - data), at.order});
    at = stored_operand(axes_, {at.value.arg(data), at.order}, nullptr);
  }
  if (applies(at.value, Fn::sub) && is_real(at.value.dtype())) {
    zero_point = uncast(axes_, {at.value.arg(1), at.order});
    at.value = at.value.arg(0);
  }
  at = axes_.base(at);
  if (at.value.node().as<ir::Cast>() && is_real(at.value.dtype()) &&
      bits_of(at.value.dtype()) > 8) {
    at = axes_.base({at.value.arg(0), at.order});
  }
  if (bits_of(at.value.dtype()) > 8 || at.value.dtype() == DType::boolean) return false;
  data_ = at, parameters_ = {scale, zero_point}, rounded_to_ = rounded_to;
  return true;
}

Expr KvOperand::data(std::vector<Order> target) const {
  target.insert(target.end(), {keys_, depth_});
  return axes_.view(data_, target);
}

std::optional<ir::KvGroups> KvOperand::append_groups(std::vector<Order> target,
                                                     std::vector<Expr>& args) const {
  if (parameters_.empty()) return std::nullopt;
  const Order varying = axes_.parts(joined(parameters_[0].order, parameters_[1].order));
  // A group is the inner factors of an axis, along which neither parameter varies.
  const auto group_size = [&](const Order& axis) {
    Order groups = axes_.parts(axis);
    while (!groups.empty() && !std::ranges::contains(varying, groups.back())) groups.pop_back();
    target.push_back(groups);
    return axes_.extent(axis) / axes_.extent(groups);
  };
  const ir::KvGroups groups{group_size(keys_), group_size(depth_), rounded_to_};
  for (const Placed& parameter : parameters_) args.push_back(axes_.view(parameter, target));
  return groups;
}

}  // namespace plait::compiler::attention
