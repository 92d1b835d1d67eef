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

}  // namespace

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
  if (ir::is<ir::Apply, ir::Cast, ir::Slice, ir::Concat, ir::Resize>(node.op)) {
    for (const ir::NodeId arg : node.args) {
      if (!graph[arg].as<ir::Broadcast>()) return entries_[arg].inner_axis;
    }
  }
  return node.rank() - 1;
}

}  // namespace plait::cpu
