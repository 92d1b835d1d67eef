// The gradient of a depthwise convolution's weights: for each tap and channel, a dot product of the
// image with the result's gradient. It gives f32 [parts, taps, C], each a share of the pixels.
#pragma once

#include "backends/cpu/kernel_factories.hpp"

namespace plait::cpu::windows {

KernelPtr make_depthwise_gradient_kernel(const KernelRequest& request);

}  // namespace plait::cpu::windows
