// Builds core IR as expressions. These functions are the shape rules: each checks its arguments,
// throws an Error that says what disagrees, and simplifies where that is free.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.hpp"

namespace plait::ir {

class Expr {
 public:
  Expr() = default;
  Expr(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  Graph& graph() const { return *graph_; }
  NodeId id() const { return id_; }
  // Valid until the next node is added.
  const Node& node() const { return (*graph_)[id_]; }
  Expr arg(int index) const { return {*graph_, node().args[index]}; }

  DType dtype() const { return node().dtype; }
  Dims shape() const { return node().shape; }
  int rank() const { return node().rank(); }
  // Checks `axis`, which counts from the end if negative, and returns it counted from the start.
  int axis(int64_t axis) const;
  int64_t extent(int64_t axis) const { return node().shape[this->axis(axis)]; }

  bool operator==(const Expr&) const = default;

 private:
  Graph* graph_ = nullptr;
  NodeId id_ = -1;
};

// ---- Ports and sources. Empty strides mean row-major.

Expr input(Graph& graph, Port port);
// Casts to the port's type if need be; the port takes the value's shape.
void output(Expr value, Port port);
// Constants of one element become literals.
Expr constant(Graph& graph, BlobPtr data, DType dtype, const Dims& shape, Dims strides = {});
Expr literal(Graph& graph, double value, DType dtype);
Expr integer_literal(Graph& graph, int64_t value, DType dtype = DType::s64);
// Each element is its own coordinate on `axis`, as s64.
Expr iota(Graph& graph, const Dims& shape, int64_t axis);

// The value of a literal, or of a view of one.
std::optional<Scalar> literal_value(Expr x);

// ---- Elementwise. Arguments broadcast as in NumPy. Mixed types promote to the real one, two
// different real types to f32, and integers to the wider; a literal does not widen its class.

Expr apply(Fn fn, std::vector<Expr> args);
// Rounds: a chain that is fused keeps the effect of every cast.
Expr cast(Expr x, DType dtype);
// Gives a real `x` another real type, as the result of an op that computes in f32. Unlike a cast,
// this need not round while the value stays inside a fused step.
Expr with_type(Expr x, DType dtype);
// A literal in x's graph and of x's class: f32 for a real x, so that the number stays exact.
Expr like(Expr x, double value);

inline Expr select(Expr condition, Expr a, Expr b) { return apply(Fn::select, {condition, a, b}); }
inline Expr operator-(Expr x) { return apply(Fn::neg, {x}); }

#define PLAIT_BINARY(name, fn, first, second)                                 \
  inline Expr name(Expr a, Expr b) { return apply(Fn::fn, {first, second}); } \
  inline Expr name(Expr a, double b) { return name(a, like(a, b)); }          \
  inline Expr name(double a, Expr b) { return name(like(b, a), b); }
PLAIT_BINARY(operator+, add, a, b)
PLAIT_BINARY(operator-, sub, a, b)
PLAIT_BINARY(operator*, mul, a, b)
PLAIT_BINARY(operator/, div, a, b)
PLAIT_BINARY(maximum, max, a, b)
PLAIT_BINARY(minimum, min, a, b)
PLAIT_BINARY(equal, eq, a, b)
PLAIT_BINARY(not_equal, ne, a, b)
PLAIT_BINARY(operator<, lt, a, b)
PLAIT_BINARY(operator<=, le, a, b)
PLAIT_BINARY(operator>, lt, b, a)
PLAIT_BINARY(operator>=, le, b, a)
#undef PLAIT_BINARY

// ---- Reductions. The axes stay, with extent 1. Reals reduce to f32; integer sums to s64.

Expr reduce(Fn fn, Expr x, AxisSet axes);
Expr cumsum(Expr x, int64_t axis);
Expr softmax(Expr x, int64_t axis, bool inf_as_zero = false);      // Gives f32.
Expr log_sum_exp(Expr x, int64_t axis, bool inf_as_zero = false);  // Gives f32.

// ---- Views and data movement.

Dims broadcast_shapes(const Dims& a, const Dims& b);
Expr broadcast(Expr x, const Dims& shape);  // Adds leading axes too.
Expr reshape(Expr x, const Dims& shape);
Expr transpose(Expr x, const Dims& order);
Expr swap_axes(Expr x, int64_t a, int64_t b);
// `count` elements of `axis`, the first at `start`.
Expr slice(Expr x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
Expr concat(const std::vector<Expr>& parts, int64_t axis);
// Data and indices have one rank, and broadcast against each other off the axis.
Expr gather(Expr data, Expr indices, int64_t axis);
Expr scatter(Expr base, Expr indices, Expr updates, int64_t axis, bool accumulate);

// Both have rank 2 or more, and their batch dimensions broadcast. Reals give f32; with_type()
// makes the step store a narrower type.
Expr matmul(Expr a, Expr b);

// Adds a node unchecked, for ops whose shape rule lives with their lowering or their pattern.
Expr make(Op op, const std::vector<Expr>& args, DType dtype, Dims shape);

}  // namespace plait::ir
