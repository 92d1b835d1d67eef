// Convolutions that run as products.
#pragma once

#include "runtime/schedule.hpp"

namespace plait::cpu::windows {

// False for an output of short lines with gaps between them, each of which would be a product too
// small to repay reading the weights.
bool suits_product(const Step& step);

}  // namespace plait::cpu::windows
