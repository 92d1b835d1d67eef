// The forms that a convolution's weights [OC, IC / groups, kernel...] take for each method.
#pragma once

#include "backends/cpu/rewrites/facts.hpp"

namespace plait::cpu {

Dims kernel_of(ir::Expr weights);

// With unit strides, the adjoint of a convolution is a convolution by these weights.
ir::Expr turned_round(ir::Expr weights, int64_t groups);

// The weights of one group that does the work of all, with zeros between them.
ir::Expr without_groups(ir::Expr weights, int64_t groups);

// An image with its channels repeated, to give one for each of `pairs`, which are [groups, outputs,
// inputs]. It has only one channel along the axis `repeated` of those.
ir::Expr with_channel_for_each_pair(ir::Expr image, const Dims& pairs, int repeated);

// [16, IC, OC]: a 3 x 3 kernel at the points of F(2 x 2, 3 x 3).
ir::Expr at_winograd_points(ir::Expr weights);
// The same from [9, ...] to [16, ...], whatever the layout of each tap.
ir::Expr taps_at_winograd_points(ir::Expr taps);
// If `product` is the one in at_winograd_points(), the matrix that undoes its first factor.
std::optional<ir::Expr> winograd_inverse(ir::Expr product);

}  // namespace plait::cpu
