// A matmul step as a product.
#pragma once

#include "backends/cpu/kernel_factories.hpp"
#include "backends/cpu/matmul/product.hpp"

namespace plait::cpu::matmul {

Machine machine_of(const KernelRequest& request);

// Weights [..., K, N], or packed as `op` says, as a factor.
Factor weights_factor(const Operand& weights, const ir::MatMul& op, int64_t depth, int64_t columns);

Product product_of_matmul(const Step& step, Isa isa);

}  // namespace plait::cpu::matmul
