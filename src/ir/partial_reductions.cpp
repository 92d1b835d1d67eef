#include "ir/partial_reductions.hpp"

#include "base/axis_orders.hpp"

namespace plait::ir {

Expr reduce_in_parts(Expr reduction, int axis, int64_t count, Parts parts) {
  const auto [fn, axes] = *reduction.node().as<Reduce>();
  const Expr x = reduction.arg(0);
  const int64_t extent = x.extent(axis), each = extent / count, whole = each * count;
  const bool interleaved = parts == Parts::interleaved;
  const Dims shape =
      spliced(x.shape(), axis, axis + 1, interleaved ? Dims{each, count} : Dims{count, each});
  const AxisSet across = axis_bit(axis + interleaved);
  const AxisSet within = (after_splitting(axes, axis) | axis_bit(axis + 1)) & ~across;
  const Expr partial = reduce(fn, reshape(slice(x, axis, 0, whole), shape), within);
  Expr result = reshape(reduce(fn, partial, across), reduction.shape());
  if (whole < extent)
    result = apply(fn, {result, reduce(fn, slice(x, axis, whole, extent - whole), axes)});
  return with_type(result, reduction.dtype());
}

}  // namespace plait::ir
