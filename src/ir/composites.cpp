#include "ir/composites.hpp"

#include <cmath>

#include "ir/rewrite.hpp"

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
  rewrite(graph, [](Expr x) -> Rewritten {
    if (!is<Softmax, LogSumExp>(x.node().op)) return std::nullopt;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): adding nodes moves them.
    const Node node = x.node();
    const Expr input = cast(x.arg(0), DType::f32);
    if (const auto* op = node.as<Softmax>()) {
      const Exponentials parts = exponentials(input, op->axis, op->inf_as_zero);
      return parts.terms * (1 / parts.sum);
    }
    const auto* op = node.as<LogSumExp>();
    const Exponentials parts = exponentials(input, op->axis, op->inf_as_zero);
    // An infinite maximum is the result itself, although its sum is NaN.
    return select(equal(apply(Fn::abs, {parts.shift}), INFINITY), parts.shift,
                  parts.shift + apply(Fn::log, {parts.sum}));
  });
}

}  // namespace plait::ir
