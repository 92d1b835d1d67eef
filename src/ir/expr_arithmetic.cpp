// The elementwise functions, reductions and products of ir/expr.hpp.
#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "ir/expr.hpp"
#include "ir/promotion.hpp"
#include "ir/queries.hpp"

namespace plait::ir {
namespace {

bool is_literal(Expr x, double value) {
  const std::optional<Scalar> scalar = literal_value(x);
  return scalar && scalar->real == value;
}

std::optional<Expr> fold_literals(Fn fn, const std::vector<Expr>& args, bool integers,
                                  DType dtype) {
  Scalar values[3];
  for (size_t i = 0; i < args.size(); ++i) {
    const std::optional<Scalar> value = literal_value(args[i]);
    if (!value) return std::nullopt;
    values[i] = *value;
  }
  const auto& [a, b, c] = values;
  Graph& graph = args[0].graph();
  return integers
             ? integer_literal(graph, evaluate_integer(fn, a.integer, b.integer, c.integer), dtype)
             : literal(graph, evaluate_real(fn, a.real, b.real, c.real), dtype);
}

// The argument that `fn` returns unchanged, if there is one.
std::optional<Expr> passed_through(Fn fn, const std::vector<Expr>& args) {
  if (fn == Fn::select) {
    if (literal_value(args[0])) return args[is_literal(args[0], 0) ? 2 : 1];
    if (args[1] == args[2]) return args[1];
  }
  const bool is_whole = args[0].node().as<Cast>() && !is_real(args[0].arg(0).dtype());
  if (rounds(fn) && is_whole) return args[0];
  const bool additive = fn == Fn::add || fn == Fn::sub;
  if (additive || fn == Fn::mul || fn == Fn::div || fn == Fn::pow) {
    if (is_literal(args[1], additive ? 0 : 1)) return args[0];
  }
  return std::nullopt;
}

Expr filled(Expr like_this, double value, DType dtype, const Dims& shape) {
  return broadcast(literal(like_this.graph(), value, dtype), shape);
}

Dims reduced_shape(Dims shape, AxisSet axes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (contains(axes, axis)) shape[axis] = 1;
  }
  return shape;
}

Expr as_real(Expr x) { return is_real(x.dtype()) ? x : cast(x, DType::f32); }

}  // namespace

Expr apply(Fn fn, std::vector<Expr> args) {
  const FnFacts& facts = facts_of(fn);
  require(std::ssize(args) == facts.arity, facts.name, " takes ", facts.arity, " arguments");
  Dims shape = args[0].shape();
  for (const Expr& arg : args) {
    if (arg.node().shape != shape) shape = broadcast_shapes(shape, arg.node().shape);
  }
  // Arithmetic is done before broadcasting, on as few elements as possible.
  for (Expr& arg : args) arg = unbroadcast(arg);

  if (fn == Fn::select) args[0] = cast(args[0], DType::boolean);
  const std::span values = std::span(args).subspan(fn == Fn::select);
  DType dtype = promoted_type(values);
  if (!is_real(dtype) && !facts.takes_integers()) dtype = DType::f32;
  if (dtype == DType::boolean && !facts.takes_reals()) {
    fn = fn == Fn::bit_and ? Fn::min : fn == Fn::bit_or ? Fn::max : Fn::ne;
  } else {
    require(is_integer(dtype) || facts.takes_reals(), facts.name, " takes integers, not ", dtype);
  }
  for (Expr& value : values) {
    if (is_real(dtype) && !is_real(value.dtype())) value = cast(value, DType::f32);
    if (is_integer(dtype) && !is_integer(value.dtype())) value = cast(value, dtype);
  }
  if (commutes(fn) && literal_value(args[0])) std::swap(args[0], args[1]);

  DType result = facts.result == FnFacts::test ? DType::boolean : dtype;
  if (fn == Fn::philox) result = DType::s64;
  // A sum of booleans is their "or"; keeping them at 0 and 1 lets kernels treat them as reals.
  if (result == DType::boolean && fn == Fn::add) fn = Fn::max;
  if (const auto folded = fold_literals(fn, args, is_integer(dtype), result)) {
    return broadcast(*folded, shape);
  }
  if (const auto same = passed_through(fn, args)) return broadcast(cast(*same, result), shape);

  Dims least = args[0].shape();
  for (const Expr& arg : args) {
    if (arg.node().shape != least) least = broadcast_shapes(least, arg.node().shape);
  }
  for (Expr& arg : args) arg = broadcast(arg, least);
  return broadcast(make(Apply{fn}, args, result, std::move(least)), shape);
}

Expr cast(Expr x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Dims shape = x.shape();
  if (const std::optional<Scalar> value = literal_value(x)) {
    return broadcast(is_real(x.dtype()) ? literal(x.graph(), value->real, dtype)
                                        : integer_literal(x.graph(), value->integer, dtype),
                     shape);
  }
  x = unbroadcast(x);
  // Widening to f32 and back changes nothing.
  if (x.node().as<Cast>() && x.dtype() == DType::f32 && bits_of(dtype) <= 16 &&
      x.arg(0).dtype() == dtype) {
    return broadcast(x.arg(0), shape);
  }
  return broadcast(make(Cast{}, {x}, dtype, x.shape()), shape);
}

Expr with_type(Expr x, DType dtype) {
  if (x.dtype() != DType::f32 || !is_real(dtype) || bits_of(dtype) != 16) return cast(x, dtype);
  // A few views may stand between the op and the caller; the retyped op goes under them.
  constexpr size_t kMaxViews = 4;
  std::vector<Expr> chain = {x};
  while (is_view(chain.back().node().op) && chain.size() <= kMaxViews) {
    chain.push_back(chain.back().arg(0));
  }
  if (!is<Apply, Reduce, Softmax, MatMul, Conv, Pool, Resize>(chain.back().node().op)) {
    return cast(x, dtype);
  }
  NodeId retyped = -1;
  for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
    Node node = link->node();
    if (retyped >= 0) node.args = {retyped};
    retyped = x.graph().add(std::move(node.op), std::move(node.args), dtype, std::move(node.shape));
  }
  return {x.graph(), retyped};
}

Expr like(Expr x, double value) {
  const bool whole = !is_real(x.dtype()) && std::abs(value) < 0x1p63 && value == std::trunc(value);
  return literal(x.graph(), value, whole ? DType::s64 : DType::f32);
}

Expr reduce(Fn fn, Expr x, AxisSet axes) {
  const bool selects = fn == Fn::max || fn == Fn::min;
  require(selects || fn == Fn::add || fn == Fn::mul, "cannot reduce by ", facts_of(fn).name);
  require(uint64_t{axes} >> x.rank() == 0, "a reduced axis is out of range for shape ", x.shape());
  const DType dtype = is_real(x.dtype()) ? DType::f32 : selects ? x.dtype() : DType::s64;
  const Dims shape = reduced_shape(x.shape(), axes);
  if (element_count(x.node().shape) == 0) {
    const double bound = fn == Fn::min ? INFINITY : dtype == DType::boolean ? 0 : -INFINITY;
    return filled(x, selects ? bound : fn == Fn::mul, dtype, shape);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.extent(axis) == 1) axes &= ~axis_bit(axis);
  }
  if (axes == 0 || x.dtype() == DType::boolean) x = cast(x, dtype);
  return axes == 0 ? x : make(Reduce{fn, axes}, {x}, dtype, shape);
}

Expr cumsum(Expr x, int64_t axis) {
  const int along = x.axis(axis);
  const DType dtype = is_real(x.dtype()) ? DType::f32 : DType::s64;
  x = cast(x, dtype);
  return x.extent(along) <= 1 ? x : make(CumSum{along}, {x}, dtype, x.shape());
}

Expr softmax(Expr x, int64_t axis, bool inf_as_zero) {
  return make(Softmax{x.axis(axis), inf_as_zero}, {as_real(x)}, DType::f32, x.shape());
}

Expr log_sum_exp(Expr x, int64_t axis, bool inf_as_zero) {
  return make(LogSumExp{x.axis(axis), inf_as_zero}, {as_real(x)}, DType::f32,
              reduced_shape(x.shape(), axis_bit(x.axis(axis))));
}

Expr matmul(Expr a, Expr b) {
  const Dims left = a.shape(), right = b.shape();
  require(left.size() >= 2 && right.size() >= 2 && a.extent(-1) == b.extent(-2),
          "matrices of shapes ", left, " and ", right, " cannot be multiplied");
  const Dims batch =
      broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const auto batched = [&](int64_t rows, int64_t columns) {
    Dims shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const int64_t rows = a.extent(-2), depth = a.extent(-1), columns = b.extent(-1);
  if (depth == 0) return filled(a, 0, DType::f32, batched(rows, columns));
  a = broadcast(as_real(a), batched(rows, depth));
  b = broadcast(as_real(b), batched(depth, columns));
  return make(MatMul{}, {a, b}, DType::f32, batched(rows, columns));
}

}  // namespace plait::ir
