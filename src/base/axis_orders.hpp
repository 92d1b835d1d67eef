// The usual orders of a tensor's axes, outermost first.
#pragma once

#include <algorithm>
#include <numeric>

#include "base/dims.hpp"

namespace plait {

inline Dims identity_order(size_t rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// The order that undoes a transposition by `order`.
inline Dims inverse_order(const Dims& order) {
  Dims inverse(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis)
    inverse[order[axis]] = static_cast<int64_t>(axis);
  return inverse;
}

// Of an image [N, C, spatial...].
inline Dims image_order(size_t rank, bool channels_last) {
  Dims order = identity_order(rank);
  if (channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

// `shape` with the axes from `first` up to `last` replaced by `middle`.
inline Dims spliced(const Dims& shape, int first, int last, const Dims& middle) {
  Dims result(shape.begin(), shape.begin() + first);
  result.append_range(middle);
  result.insert(result.end(), shape.begin() + last, shape.end());
  return result;
}

// `axes` once `axis` has been split in two. Only the outer part keeps its place in the set.
constexpr AxisSet after_splitting(AxisSet axes, int axis) {
  const AxisSet unmoved = axis_bit(axis + 1) - 1;
  return (axes & unmoved) | (axes & ~unmoved) << 1;
}

}  // namespace plait
