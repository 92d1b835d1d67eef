#include "compiler/strided_views.hpp"

namespace plait::compiler {

std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides,
                                     const Dims& new_shape) {
  if (element_count(shape) == 0) return dense_strides(new_shape);
  Dims result(new_shape.size());
  // From the innermost axis out, new axes are cut from a run of evenly spaced elements.
  int64_t run = 1, stride = 1;
  size_t next = shape.size();
  for (size_t axis = new_shape.size(); axis-- > 0;) {
    while (run % new_shape[axis] != 0) {
      if (shape[--next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= shape[next];
    }
    result[axis] = stride;
    stride *= new_shape[axis];
    run /= new_shape[axis];
  }
  return result;
}

std::optional<Operand> viewed(const ir::Node& view, const Operand& arg) {
  Operand result{arg.buffer, arg.offset, arg.dtype, view.shape, arg.strides, arg.is_index};
  if (const auto* transpose = view.as<ir::Transpose>()) {
    result.strides = permuted(arg.strides, transpose->order);
  } else if (const auto* slice = view.as<ir::Slice>()) {
    result.offset += offset_of(slice->starts, arg.strides);
    for (int axis = 0; axis < view.rank(); ++axis) result.strides[axis] *= slice->steps[axis];
  } else if (view.as<ir::Broadcast>()) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (view.shape[axis] != arg.shape[axis]) result.strides[axis] = 0;
    }
  } else if (auto strides = reshaped_strides(arg.shape, arg.strides, view.shape)) {
    result.strides = std::move(*strides);
  } else {
    return std::nullopt;
  }
  return result;
}

std::optional<Dims> strides_before(const ir::Node& view, const Dims& arg_shape,
                                   const Dims& strides) {
  if (view.as<ir::Reshape>()) return reshaped_strides(view.shape, strides, arg_shape);
  const auto* transpose = view.as<ir::Transpose>();
  if (!transpose) return std::nullopt;
  Dims before(strides.size());
  for (int axis = 0; axis < view.rank(); ++axis) before[transpose->order[axis]] = strides[axis];
  return before;
}

bool lies_in_order(const Dims& shape, const Dims& strides, const Dims& order) {
  const Dims wanted = dense_strides(shape, order);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != wanted[axis]) return false;
  }
  return true;
}

}  // namespace plait::compiler
