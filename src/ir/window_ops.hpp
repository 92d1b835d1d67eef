// Ops that slide a window over spatial axes. Their tensors are logically [N, C, spatial...];
// channels-last is a matter of strides.
#pragma once

#include <vector>

#include "base/dims.hpp"
#include "base/dtype.hpp"
#include "ir/matmul_op.hpp"

namespace plait::ir {

// One entry for each spatial axis. A dense window has dilation 1.
struct Window {
  Dims strides, pads_begin, pads_end, dilations;
  bool operator==(const Window&) const = default;
};

// Weights are [OC, IC / groups, kernel...]. A transposed convolution is `backward_data`.
struct Conv {
  enum class Direction : uint8_t {
    forward,           // (x, w) -> y
    backward_data,     // (dy, w) -> dx
    backward_weights,  // (x, dy) -> dw
  };
  Direction direction = Direction::forward;
  Window window;
  int64_t groups = 1;

  // Only the CPU back end's own rewrites set the fields below.
  enum class Method : uint8_t {
    library,
    product,    // Forward, with w as [groups, IC / groups * taps, OC / groups].
    winograd,   // Forward, with w transformed: [16, IC, OC], packed.
    depthwise,  // Forward, with w as f32 [taps, C]; or dw, as f32 [parts, taps, C].
  };
  Method method = Method::library;
  bool channels_last = false;   // How to lay out the result, and the library's arguments.
  Dims kernel;                  // Where w no longer shows it.
  bool taps_outermost = false;  // The order of a product's depth.
  // x is padded already, and has a plane for each channel and each phase of the strides.
  bool shifts_planes = false;
  MatMul product;     // Whether w is packed, and whether it is multiplied as integers.
  int pad_value = 0;  // For integers: what x is outside its bounds, in the range of u8.

  bool operator==(const Conv&) const = default;
};

// Forward: (x) -> y. Backward: (dy) -> dx for an average, (dy, x) -> dx for a maximum. The shape of
// y may call for a last window that overhangs pads_end; the overhang never counts.
struct Pool {
  enum class Kind : uint8_t { max, average_with_padding, average_without_padding };
  Kind kind = Kind::max;
  bool backward = false;
  Dims kernel;
  Window window;
  bool channels_last = false;  // How to lay out the result. Set by the CPU back end.
  bool operator==(const Pool&) const = default;
};

// Forward: (x) -> y. Backward, its adjoint: (dy) -> dx. Values are those of ATen's upsample ops.
struct Resize {
  enum class Filter : uint8_t {
    nearest,        // floor(o * step)
    nearest_exact,  // floor((o + 0.5) * step)
    linear,
    cubic,
  };
  Filter filter = Filter::linear;
  bool backward = false;
  bool antialias = false;
  bool align_corners = false;
  // For each spatial axis, the forward scale factor that coordinates follow, or 0 to derive it
  // from the two sizes.
  std::vector<double> scales;

  // An integer image is resized along its last axis first, and what overshoots is clamped before
  // the other axes, as in Pillow.
  bool clamps_between_axes(DType result) const {
    return filter == Filter::cubic && is_integer(result);
  }
  bool operator==(const Resize&) const = default;
};

}  // namespace plait::ir
