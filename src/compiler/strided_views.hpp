// What the view ops do to strides.
#pragma once

#include <optional>

#include "base/operand.hpp"
#include "ir/graph.hpp"

namespace plait::compiler {

// The strides of `new_shape` over the same elements in row-major order, if there are any.
std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& new_shape);

// `view` of its argument, which lies at `arg`; none for a reshape that needs a copy.
std::optional<Operand> viewed(const ir::Node& view, const Operand& arg);

// The strides that the argument of `view` must have for the view to have `strides`; none unless the
// view is one to one and strides can express it.
std::optional<Dims> strides_before(const ir::Node& view, const Dims& arg_shape,
                                   const Dims& strides);

// Whether `strides` are gap-free with the axes in `order`. Axes of extent 1 do not matter.
bool lies_in_order(const Dims& shape, const Dims& strides, const Dims& order);

}  // namespace plait::compiler
