#include "compiler/canonicalise.hpp"

#include <algorithm>
#include <cmath>

#include "ir/rewrite.hpp"

namespace plait::compiler {
namespace {

using ir::Expr;
using ir::Rewritten;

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
    const bool steps = !is_real(node.dtype) || (apply && rounds(apply->fn));
    const bool passes = exact[id] && (ir::is_view(node.op) || ir::is_elementwise(node.op));
    for (const ir::NodeId arg : node.args) exact[arg] = exact[arg] || steps || passes;
  }
  return exact;
}

// Takes the zeros that `image` has at the ends of one spatial axis into the window, if it can.
bool absorb_zeros(Expr& image, ir::Window& window, const Dims& weights) {
  const auto* concat = image.node().as<ir::Concat>();
  if (!concat || concat->axis < 2) return false;
  const auto zeros_in = [&](int part) -> int64_t {
    const std::optional<Scalar> value = ir::literal_value(image.arg(part));
    return value && value->real == 0 ? image.arg(part).extent(concat->axis) : 0;
  };
  const int last = static_cast<int>(image.node().args.size()) - 1, axis = concat->axis - 2;
  const int64_t before = zeros_in(0), after = zeros_in(last);
  // Kernels are slow on windows that hold nothing but padding.
  const int64_t reach = (weights[concat->axis] - 1) * window.dilations[axis];
  int64_t &begin = window.pads_begin[axis], &end = window.pads_end[axis];
  if (last == 0 || last != int{before > 0} + int{after > 0} || std::min(begin, end) < 0 ||
      std::max(begin + before, end + after) > reach) {
    return false;
  }
  begin += before, end += after;
  image = image.arg(before > 0 ? 1 : 0);
  return true;
}

// Models that come from TensorFlow, and causal ones, pad in an op of their own.
Rewritten with_own_padding(Expr conv) {
  ir::Conv op = *conv.node().as<ir::Conv>();
  if (op.direction != ir::Conv::Direction::forward) return std::nullopt;
  Expr image = conv.arg(0);
  while (absorb_zeros(image, op.window, conv.arg(1).shape())) continue;
  if (image == conv.arg(0)) return std::nullopt;
  return ir::make(op, {image, conv.arg(1)}, conv.dtype(), conv.shape());
}

Rewritten simplify(Expr x, bool exact) {
  if (x.node().as<ir::Conv>()) return with_own_padding(x);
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

}  // namespace

void canonicalise(ir::Graph& graph) {
  const std::vector<bool> exact = exactly_needed(graph);
  rewrite(graph, [&](Expr x) { return simplify(x, exact[x.id()]); });
}

}  // namespace plait::compiler
