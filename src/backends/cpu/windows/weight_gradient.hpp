// The gradient of a convolution's weights, as a product whose depth is the pixels.
#pragma once

#include "backends/cpu/kernel_factories.hpp"
#include "backends/cpu/matmul/product.hpp"

namespace plait::cpu::windows {

// The second argument is [parts, groups, outputs, pixels], and the result
// [parts, groups, outputs, taps * inputs].
matmul::Product product_of_weight_gradient(const KernelRequest& request);

}  // namespace plait::cpu::windows
