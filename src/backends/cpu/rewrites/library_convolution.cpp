#include "backends/cpu/rewrites/library_convolution.hpp"

#include "backends/cpu/onednn/library.hpp"
#include "backends/cpu/rewrites/convolution_weights.hpp"
#include "backends/cpu/windows/geometry.hpp"

namespace plait::cpu {
namespace {

using ir::Conv;
using ir::Expr;

// Windows that hold only padding add nothing to a gradient, and oneDNN has no fast code for them.
Expr without_idle_windows(Expr dy, const Dims& x, const Dims& kernel, ir::Window& window) {
  const windows::Geometry geometry = windows::geometry_of(window, kernel, x, dy.shape());
  for (size_t i = 0; i < kernel.size(); ++i) {
    const windows::Axis& axis = geometry[windows::kAxes - kernel.size() + i];
    const windows::Range busy = axis.windows_over({0, axis.inputs});
    if (busy.size() == 0 || busy.begin * axis.stride > axis.pad_begin) continue;
    dy = slice(dy, 2 + static_cast<int>(i), busy.begin, busy.size());
    window.pads_begin[i] -= busy.begin * axis.stride;
    window.pads_end[i] -= (axis.outputs - busy.end) * axis.stride;
  }
  return dy;
}

}  // namespace

Expr library_convolution(Expr conv, bool channels_last, Facts& facts) {
  Conv op = *conv.node().as<Conv>();
  op.channels_last = channels_last;
  Expr first = conv.arg(0), second = conv.arg(1);
  if (op.direction == Conv::Direction::backward_weights) {
    second = without_idle_windows(second, first.shape(), kernel_of(conv), op.window);
  } else {
    if (op.direction == Conv::Direction::backward_data)
      first = without_idle_windows(first, conv.shape(), kernel_of(second), op.window);
    if (facts.is_constant(second)) second = materialise(second);
  }
  return make(op, {first, second}, conv.dtype(), conv.shape());
}

bool has_tuned_code(Expr conv) {
  return onednn::has_tuned_convolution(*conv.node().as<Conv>(),
                                       {conv.arg(0).shape(), conv.arg(1).shape(), conv.shape()});
}

}  // namespace plait::cpu
