// A matmul step as a product.
#pragma once

#include "backends/cpu/matmul/product.hpp"

namespace plait::cpu::matmul {

Product product_of_matmul(const Step& step, Isa isa);

}  // namespace plait::cpu::matmul
