// Pooling and depthwise convolution: windows that keep the channels apart. Whatever the layout in
// memory, they are computed with the channels across the lanes.
#pragma once

#include "backends/cpu/kernel_factories.hpp"

namespace plait::cpu::windows {

KernelPtr make_stencil_kernel(const KernelRequest& request);

}  // namespace plait::cpu::windows
