// The SIMD transforms of F(2 x 2, 3 x 3), on one tile and whole vectors of channels.
#pragma once

#include <cstdint>

#include "base/isa.hpp"

namespace plait::cpu::windows {

struct WinogradTransforms {
  // From the 4 x 4 pixels of a tile, row by row, to 16 points that lie `point_stride` floats apart.
  void (*input)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);
  // From 16 points to 2 x 2 pixels.
  void (*output)(const float* points, int64_t point_stride, int64_t channels, float* pixels,
                 int64_t row_stride, int64_t pixel_stride);
};

WinogradTransforms winograd_transforms_of(Isa isa);

}  // namespace plait::cpu::windows
