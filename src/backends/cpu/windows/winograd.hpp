// 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): 16 products for each 2 x 2 tile of the result,
// in place of 36. Its transforms only add and halve, and no input reaches a result outside its
// window.
#pragma once

#include "backends/cpu/kernel_factories.hpp"

namespace plait::cpu::windows {

constexpr int kWinogradPoints = 16;

// The image is f32 with contiguous channels, a multiple of 16 of them. The weights are transformed
// and packed: [16, OC / 64, IC * 64].
KernelPtr make_winograd_kernel(const KernelRequest& request);

}  // namespace plait::cpu::windows
