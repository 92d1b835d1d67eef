#include "compiler/canonicalise.hpp"

#include <cmath>

#include "ir/expr.hpp"

namespace plait::compiler {
namespace {

using ir::Expr;
using Rewritten = std::optional<Expr>;

template <class Rule>
void rewrite(ir::Graph& graph, const Rule& rule) {
  for (ir::NodeId id = 0, count = graph.size(); id < count; ++id) {
    graph.current_origin = graph[id].origin;
    const Expr x(graph, id);
    if (const Rewritten result = rule(x)) {
      graph.replace(id, ir::broadcast(ir::with_type(*result, x.dtype()), x.shape()).id());
    }
  }
  graph.tidy();
}

// The argument of `x`, if it is `fn` of one, or a broadcast of that.
Rewritten argument_of(Fn fn, Expr x) {
  if (x.node().as<ir::Broadcast>()) x = x.arg(0);
  const auto* apply = x.node().as<ir::Apply>();
  return apply && apply->fn == fn ? Rewritten(x.arg(0)) : std::nullopt;
}

Rewritten literal_power(Expr base, double exponent) {
  const Expr x = ir::cast(base, DType::f32);
  if (exponent == 0) return ir::like(x, 1);
  if (exponent == 0.5) return ir::apply(Fn::sqrt, {x});
  if (exponent == -0.5) return ir::apply(Fn::rsqrt, {x});
  if (exponent != std::trunc(exponent) || std::abs(exponent) > 4) return std::nullopt;
  Expr product = x;
  for (int factors = 1; factors < std::abs(exponent); ++factors) product = product * x;
  return exponent < 0 ? 1 / product : product;
}

// Nodes whose last bit matters, because a step function turns it into a whole unit.
std::vector<bool> exactly_needed(const ir::Graph& graph) {
  std::vector<bool> exact(graph.size());
  for (ir::NodeId id = graph.size(); id-- > 0;) {
    const ir::Node& node = graph[id];
    const auto* apply = node.as<ir::Apply>();
    const bool steps =
        !is_real(node.dtype) || (apply && (apply->fn == Fn::floor || apply->fn == Fn::round));
    const bool passes = exact[id] && (ir::is_view(node.op) || ir::is_elementwise(node.op));
    for (const ir::NodeId arg : node.args) exact[arg] = exact[arg] || steps || passes;
  }
  return exact;
}

Rewritten simplify(Expr x, bool exact) {
  const auto* apply = x.node().as<ir::Apply>();
  if (!apply || !is_real(x.dtype()) || x.node().args.size() != 2) return std::nullopt;
  const Fn fn = apply->fn;
  const Expr a = x.arg(0), b = x.arg(1);
  const std::optional<Scalar> literal = ir::literal_value(b);
  if (fn == Fn::pow && literal) return literal_power(a, literal->real);
  if (fn == Fn::mul && argument_of(Fn::sigmoid, b) == a) return ir::apply(Fn::silu, {a});
  if (fn == Fn::mul && argument_of(Fn::sigmoid, a) == b) return ir::apply(Fn::silu, {b});
  if (fn != Fn::div || exact) return std::nullopt;
  if (literal && std::isnormal(static_cast<float>(1 / literal->real)))
    return a * (1 / literal->real);
  if (const Rewritten square = argument_of(Fn::sqrt, b)) {
    return ir::apply(Fn::rsqrt, {ir::cast(*square, DType::f32)}) * a;
  }
  return std::nullopt;
}

Rewritten reduce_in_two_steps(Expr x) {
  constexpr int64_t kWorthSharing = 1 << 16, kFewRows = 8, kFewColumns = 1024, kMaxParts = 64;
  const auto* op = x.node().as<ir::Reduce>();
  if (!op) return std::nullopt;
  const ir::Reduce reduce = *op;
  Dims shape = x.arg(0).shape();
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
  const int64_t whole = extent / parts * parts;
  shape[outer] = whole / parts;
  shape.insert(shape.begin() + outer, parts);
  const AxisSet below = axis_bit(outer) - 1;
  const Expr partial =
      ir::reduce(reduce.fn, ir::reshape(ir::slice(x.arg(0), outer, 0, whole), shape),
                 (reduce.axes & below) | (reduce.axes & ~below) << 1);
  const Expr result = ir::reshape(ir::reduce(reduce.fn, partial, axis_bit(outer)), x.shape());
  if (whole == extent) return result;
  const Expr rest = ir::slice(x.arg(0), outer, whole, extent - whole);
  return ir::apply(reduce.fn, {result, ir::reduce(reduce.fn, rest, reduce.axes)});
}

Rewritten select_between_halves(Expr x) {
  constexpr int64_t kWorthVectors = 8;
  const auto* concat = x.node().as<ir::Concat>();
  if (!concat || x.node().args.size() != 2 || concat->axis != x.rank() - 1 || x.rank() > kMaxRank ||
      x.arg(0).shape() != x.arg(1).shape() || x.arg(0).extent(-1) < kWorthVectors) {
    return std::nullopt;
  }
  Dims half = x.arg(0).shape();
  half.insert(half.end() - 1, 1);
  const Expr is_second = ir::cast(ir::iota(x.graph(), {2, 1}, 0), DType::boolean);
  return ir::reshape(
      ir::select(is_second, ir::reshape(x.arg(1), half), ir::reshape(x.arg(0), half)), x.shape());
}

}  // namespace

void canonicalise(ir::Graph& graph) {
  const std::vector<bool> exact = exactly_needed(graph);
  rewrite(graph, [&](Expr x) { return simplify(x, exact[x.id()]); });
}

void prepare_loops(ir::Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<bool> feeds_elementwise(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (!ir::is_elementwise(graph[id].op)) continue;
    for (const ir::NodeId arg : graph[id].args) feeds_elementwise[arg] = uses[arg] == 1;
  }
  rewrite(graph, [&](Expr x) {
    const Rewritten joined = feeds_elementwise[x.id()] ? select_between_halves(x) : std::nullopt;
    return joined ? joined : reduce_in_two_steps(x);
  });
}

}  // namespace plait::compiler
