// Once a channels-last image is padded, a row of a window's taps is one run of its memory.
#pragma once

#include "backends/cpu/rewrites/facts.hpp"

namespace plait::cpu {

// Moves the padding of `op`, which has its kernel and no negative padding, into the image.
// `result` is the shape of the forward result. Each row gains `spare` more pixels at its end.
ir::Expr padded_channels_last(ir::Expr image, ir::Conv& op, const Dims& result, int64_t spare);

}  // namespace plait::cpu
