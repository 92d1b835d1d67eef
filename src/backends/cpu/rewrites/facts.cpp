#include "backends/cpu/rewrites/facts.hpp"

#include <algorithm>

namespace plait::cpu {
namespace {

int finest_axis(const Dims& shape, const Dims& strides) {
  int finest = static_cast<int>(shape.size()) - 1;
  for (int axis = finest - 1; axis >= 0; --axis) {
    if (shape[axis] > 1 && strides[axis] != 0 &&
        (shape[finest] == 1 || strides[axis] < strides[finest])) {
      finest = axis;
    }
  }
  return finest;
}

// The axis of a reshaped tensor that has the finest steps of `axis`, be that split, joined or not.
std::optional<int> axis_ending_with(const Dims& from, int axis, const Dims& to) {
  const int64_t inside = element_count({from.begin() + axis + 1, from.end()});
  int64_t passed = 1;
  for (int last = static_cast<int>(to.size()) - 1; last >= 0; passed *= to[last--]) {
    if (passed == inside && to[last] > 1) return last;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> axis_after_reshape(const Dims& from, int axis, const Dims& to) {
  const int64_t outside = element_count({from.begin(), from.begin() + axis});
  int64_t passed = 1;
  for (int kept = 0; kept < std::ssize(to); passed *= to[kept++]) {
    if (passed == outside && to[kept] == from[axis]) return kept;
  }
  return std::nullopt;
}

ir::Expr padded(ir::Expr x, int axis, int64_t before, int64_t after, double value) {
  if (before == 0 && after == 0) return x;
  const auto border = [&](int64_t extent) {
    Dims shape = x.shape();
    shape[x.axis(axis)] = extent;
    return broadcast(literal(x.graph(), value, x.dtype()), shape);
  };
  return ir::concat({border(before), x, border(after)}, axis);
}

Facts::Entry& Facts::of(ir::Expr x) {
  const ir::Graph& graph = x.graph();
  while (std::ssize(entries_) <= x.id()) {
    const ir::Node& node = graph[static_cast<ir::NodeId>(entries_.size())];
    const bool constant =
        !node.as<ir::Input>() &&
        std::ranges::all_of(node.args, [&](ir::NodeId arg) { return entries_[arg].constant; });
    entries_.push_back({constant, derive_inner_axis(graph, node)});
  }
  return entries_[x.id()];
}

int Facts::derive_inner_axis(const ir::Graph& graph, const ir::Node& node) const {
  if (const auto* op = node.as<ir::Input>())
    return finest_axis(node.shape, graph.inputs[op->index].strides);
  if (const auto* op = node.as<ir::Constant>()) return finest_axis(node.shape, op->strides);
  if (const auto* op = node.as<ir::Transpose>()) {
    return static_cast<int>(std::ranges::find(op->order, entries_[node.args[0]].inner_axis) -
                            op->order.begin());
  }
  if (const auto* op = node.as<ir::Conv>(); op && op->channels_last) return 1;
  if (const auto* op = node.as<ir::Pool>(); op && op->channels_last) return 1;
  if (node.as<ir::Reshape>()) {
    const Dims& from = graph[node.args[0]].shape;
    const int inner = entries_[node.args[0]].inner_axis;
    if (inner >= 0 && inner < std::ssize(from) && from[inner] > 1)
      return axis_ending_with(from, inner, node.shape).value_or(node.rank() - 1);
  }
  if (ir::is<ir::Apply, ir::Cast, ir::Slice, ir::Concat, ir::Resize>(node.op)) {
    for (const ir::NodeId arg : node.args) {
      if (!graph[arg].as<ir::Broadcast>()) return entries_[arg].inner_axis;
    }
  }
  return node.rank() - 1;
}

}  // namespace plait::cpu
