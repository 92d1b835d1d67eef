#include "compiler/prepare_loops.hpp"

#include "base/axis_orders.hpp"
#include "ir/partial_reductions.hpp"
#include "ir/rewrite.hpp"

namespace plait::compiler {
namespace {

using ir::Expr;
using ir::Rewritten;

Rewritten reduce_in_two_steps(Expr x) {
  constexpr int64_t kWorthSharing = 1 << 16, kFewRows = 8, kFewColumns = 1024, kMaxParts = 64;
  const auto* op = x.node().as<ir::Reduce>();
  if (!op) return std::nullopt;
  const ir::Reduce reduce = *op;
  const Dims shape = x.arg(0).shape();
  const int64_t results = element_count(x.shape()), total = element_count(shape);
  int outer = -1, inner = -1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] > 1) inner = axis;
    if (contains(reduce.axes, axis) && (outer < 0 || shape[outer] < kFewRows)) outer = axis;
  }
  if (total < kWorthSharing || results >= (contains(reduce.axes, inner) ? kFewRows : kFewColumns) ||
      total < results * kMaxParts * 16 || x.rank() > kMaxRank) {
    return std::nullopt;
  }
  const int64_t extent = shape[outer];
  int64_t parts = std::min(extent, kMaxParts);
  while (extent % parts != 0 && parts > kFewRows) --parts;
  return ir::reduce_in_parts(x, outer, parts, ir::Parts::consecutive);
}

Rewritten select_between_halves(Expr x) {
  constexpr int64_t kWorthVectors = 8;
  const auto* concat = x.node().as<ir::Concat>();
  if (!concat || x.node().args.size() != 2 || concat->axis != x.rank() - 1 || x.rank() > kMaxRank ||
      x.arg(0).shape() != x.arg(1).shape() || x.arg(0).extent(-1) < kWorthVectors) {
    return std::nullopt;
  }
  const Dims half = spliced(x.arg(0).shape(), concat->axis, concat->axis, {1});
  const Expr is_second = ir::cast(ir::iota(x.graph(), {2, 1}, 0), DType::boolean);
  return ir::reshape(
      ir::select(is_second, ir::reshape(x.arg(1), half), ir::reshape(x.arg(0), half)), x.shape());
}

// Moves an elementwise op with literals into the parts of a concatenation, where it joins the copy.
Expr applied_to_parts(Expr x, int concat_argument, Expr concat) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): adding nodes moves them.
  const ir::Node node = x.node(), whole = concat.node();
  std::vector<Expr> parts;
  for (const ir::NodeId id : whole.args) {
    const Expr part(x.graph(), id);
    std::vector<Expr> args;
    for (int i = 0; i < std::ssize(node.args); ++i) {
      Expr arg = i == concat_argument ? part : x.arg(i);
      while (i != concat_argument && ir::is_view(arg.node().op)) arg = arg.arg(0);
      args.push_back(arg);
    }
    const auto* apply = node.as<ir::Apply>();
    parts.push_back(apply ? ir::with_type(ir::apply(apply->fn, args), node.dtype)
                          : ir::cast(part, node.dtype));
  }
  return ir::make(whole.op, parts, node.dtype, node.shape);
}

// The one argument of an elementwise op that is not a literal, or -1.
int only_variable(Expr x) {
  int found = -1;
  for (int i = 0; i < std::ssize(x.node().args) && ir::is_elementwise(x.node().op); ++i) {
    if (!ir::literal_value(x.arg(i)) && std::exchange(found, i) >= 0) return -1;
  }
  return found;
}

}  // namespace

void prepare_loops(ir::Graph& graph, const Backend& backend) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<bool> feeds_elementwise(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (!ir::is_elementwise(graph[id].op)) continue;
    for (const ir::NodeId arg : graph[id].args) feeds_elementwise[arg] = uses[arg] == 1;
  }
  constexpr size_t kMostParts = 64;
  std::unordered_map<ir::NodeId, Expr> concats;  // What each node is, or has become.
  rewrite(graph, [&](Expr x) -> Rewritten {
    if (x.node().as<ir::Concat>() && feeds_elementwise[x.id()] &&
        x.node().args.size() <= kMostParts) {
      const Rewritten joined = select_between_halves(x);
      if (!joined) concats[x.id()] = x;
      return joined;
    }
    const int variable = only_variable(x);
    const auto concat = variable < 0 ? concats.end() : concats.find(x.arg(variable).id());
    if (concat == concats.end())
      return backend.splits_reductions() ? std::nullopt : reduce_in_two_steps(x);
    const Expr moved = applied_to_parts(x, variable, concat->second);
    if (feeds_elementwise[x.id()]) concats[x.id()] = moved;
    return moved;
  });
}

}  // namespace plait::compiler
