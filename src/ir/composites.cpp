#include "ir/composites.hpp"

#include <cmath>

#include "ir/expr.hpp"

namespace plait::ir {
namespace {

struct Exponentials {
  Expr shift, terms, sum;
};

// With inf_as_zero, a row of only -inf gets a shift of 0 and a sum of 1.
Exponentials exponentials(Expr x, int axis, bool inf_as_zero) {
  const Expr top = reduce(Fn::max, x, axis_bit(axis));
  const Expr masked = equal(top, -INFINITY);
  const Expr shift = inf_as_zero ? select(masked, like(top, 0), top) : top;
  const Expr terms = apply(Fn::exp, {x - shift});
  const Expr sum = reduce(Fn::add, terms, axis_bit(axis));
  return {shift, terms, inf_as_zero ? select(masked, like(sum, 1), sum) : sum};
}

}  // namespace

void expand_composites(Graph& graph) {
  for (NodeId id = 0, count = graph.size(); id < count; ++id) {
    if (!is<Softmax, LogSumExp>(graph[id].op)) continue;
    const Node node = graph[id];
    graph.current_origin = node.origin;
    const Expr x = cast(Expr(graph, node.args[0]), DType::f32);
    Expr result;
    if (const auto* op = node.as<Softmax>()) {
      const Exponentials parts = exponentials(x, op->axis, op->inf_as_zero);
      result = parts.terms * (1 / parts.sum);
    } else if (const auto* op = node.as<LogSumExp>()) {
      const Exponentials parts = exponentials(x, op->axis, op->inf_as_zero);
      // An infinite maximum is the result itself, although its sum is NaN.
      result = select(equal(apply(Fn::abs, {parts.shift}), INFINITY), parts.shift,
                      parts.shift + apply(Fn::log, {parts.sum}));
    }
    graph.replace(id, with_type(result, node.dtype).id());
  }
  graph.tidy();
}

}  // namespace plait::ir
