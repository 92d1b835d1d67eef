// Kernels that run oneDNN's primitives. Only this folder includes oneDNN's headers.
#pragma once

#include <array>

#include "backends/cpu/kernel_factories.hpp"
#include "backends/cpu/matmul/product.hpp"

namespace plait::cpu::onednn {

// Any direction. Its images are dense, in the order that the op states.
KernelPtr make_convolution(const KernelRequest& request);
// Whether that would run more than reference code in f32. The shapes are those of the two
// arguments and of the result.
bool has_tuned_convolution(const ir::Conv& op, const std::array<Dims, 3>& shapes);
// Whether a step that make_convolution() runs can have its epilogue as post-ops.
bool accepts_epilogue(const Step& step);

// Runs a single-threaded primitive on each block of the result. Null if oneDNN has no tuned code
// for the product's types and strides.
KernelPtr try_make_product(const matmul::Product& product, const matmul::Machine& machine);

}  // namespace plait::cpu::onednn
