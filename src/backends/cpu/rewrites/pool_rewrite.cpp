// Picks the layout of a pooling, or a quicker op that does the same.
#include <algorithm>

#include "backends/cpu/rewrites/product_rewrites.hpp"
#include "backends/cpu/windows/geometry.hpp"

namespace plait::cpu {
namespace {

using ir::Expr;
using ir::Pool;
using windows::Axis;

// One window over all of each plane is a reduction, which is read in any layout without a copy.
bool is_global(const Axis& axis) {
  return axis.outputs == 1 && axis.kernel == axis.inputs && axis.pad_begin == 0 &&
         axis.dilation == 1;
}

// A resize finds its pixels in f32, which is exact enough up to this extent.
bool tiles_the_image(const Axis& axis) {
  constexpr int64_t kLongestResized = 1 << 20;
  return axis.kernel == axis.stride && axis.pad_begin == 0 && axis.dilation == 1 &&
         axis.outputs * axis.kernel <= axis.inputs && axis.inputs <= kLongestResized;
}

// Whether its gradient is itself an average, over windows that are all as large.
bool is_own_adjoint(const Axis& axis, bool counts_padding) {
  const auto suits = [&](int64_t pad) {
    return pad >= 0 && pad < (counts_padding ? axis.kernel : 1);
  };
  return axis.stride == 1 && axis.dilation == 1 && suits(axis.pad_begin) && suits(axis.pad_end) &&
         axis.reach_of(axis.outputs) == axis.pad_begin + axis.inputs + axis.pad_end;
}

}  // namespace

Expr specialised_pool(Expr pool, Facts& facts) {
  Pool op = *pool.node().as<Pool>();
  const Expr first = pool.arg(0);
  const windows::Geometry geometry =
      op.backward ? windows::geometry_of(op.window, op.kernel, pool.shape(), first.shape())
                  : windows::geometry_of(op.window, op.kernel, first.shape(), pool.shape());
  const bool maximum = op.kind == Pool::Kind::max,
             global = std::ranges::all_of(geometry, is_global);
  const auto count = static_cast<double>(element_count(op.kernel));
  op.channels_last = facts.inner_axis(pool) == 1;

  if (global && !op.backward) {
    const AxisSet axes = axis_bit(pool.rank()) - axis_bit(2);
    return with_type(maximum ? reduce(Fn::max, first, axes) : reduce(Fn::add, first, axes) / count,
                     pool.dtype());
  }
  if (op.backward && !maximum) {
    const Expr shares = with_type(first / count, pool.dtype());
    if (global) return broadcast(shares, pool.shape());
    // A resize is slow on very short rows.
    const bool has_long_rows = op.channels_last || first.extent(-1) >= 4;
    if (element_count(first.shape()) > 0 && has_long_rows &&
        std::ranges::all_of(geometry, tiles_the_image)) {
      const ir::Resize repeat{.filter = ir::Resize::Filter::nearest_exact,
                              .scales = std::vector<double>(op.kernel.size())};
      Dims covered = first.shape();
      for (size_t i = 0; i < op.kernel.size(); ++i) covered[2 + i] *= op.kernel[i];
      Expr result = make(repeat, {shares}, pool.dtype(), covered);
      for (int axis = pool.rank(); axis-- > 2;)
        result = padded(result, axis, 0, pool.extent(axis) - covered[axis]);
      if (!op.channels_last || covered == pool.shape()) return result;
    }
    const bool counts_padding = op.kind == Pool::Kind::average_with_padding;
    if (std::ranges::all_of(
            geometry, [&](const Axis& axis) { return is_own_adjoint(axis, counts_padding); })) {
      op.backward = false, op.kind = Pool::Kind::average_with_padding;
      for (size_t i = 0; i < op.kernel.size(); ++i) {
        op.window.pads_begin[i] = op.kernel[i] - 1 - op.window.pads_begin[i];
        op.window.pads_end[i] = op.kernel[i] - 1 - op.window.pads_end[i];
      }
    }
  }
  const ir::Node node = pool.node();
  return {pool.graph(), pool.graph().add(op, node.args, node.dtype, node.shape)};
}

}  // namespace plait::cpu
