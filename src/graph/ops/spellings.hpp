// Expressions and attributes that the lowerings of several families share.
#pragma once

#include "base/axis_orders.hpp"
#include "graph/ops/call.hpp"

namespace plait::graph {

using ir::Expr;

inline Expr fn(Fn function, Expr x) { return ir::apply(function, {x}); }
// Reals are computed in f32; other types stay as they are.
inline Expr widened(Expr x) { return is_real(x.dtype()) ? cast(x, DType::f32) : x; }
inline Expr zero_unless(Expr condition, Expr x) { return select(condition, x, like(x, 0)); }

// Small literal exponents become products and roots.
Expr power(Expr x, Expr exponent);
Expr mean(Expr x, AxisSet axes);
// The adjoint of broadcasting `shape` to x's.
Expr sum_to(Expr x, const Dims& shape);
// Axes `first` to the last.
AxisSet axes_from(Expr x, int first);
Dims without_axes(const Dims& shape, AxisSet axes);
// Views a vector, or one element, so that it broadcasts along `axis` of x.
Expr along(Expr vector, Expr x, int axis, std::string_view name);

// Whether each element of a tensor of this shape survives dropout at `rate`.
Expr dropout_mask(const Dims& shape, Expr seed, Expr offset, Expr rate);
inline Expr dropped(Expr x, Expr mask, Expr rate) { return zero_unless(mask, x / (1 - rate)); }

inline constexpr std::string_view kDataFormat = " data_format:NXC|NCX=NXC";
int channel_axis(const Call& op, Expr x);
// Between the op's data_format and the [N, C, spatial...] of the core IR.
Dims channels_first_order(const Call& op, int rank);
Expr to_channels_first(const Call& op, Expr x);
Expr from_channels_first(const Call& op, Expr x);

}  // namespace plait::graph
