// The SIMD transforms of F(2 x 2, 3 x 3), on one tile and whole vectors of channels.
#pragma once

#include <cstdint>

#include "backends/cpu/matmul/micro_kernel.hpp"

namespace plait::cpu::windows {

// The 2 x 2 results of a tile. A pixel has room for a panel of channels.
struct WinogradResults {
  float* pixels;
  int64_t row_stride;

  float* at(int row, int column) const {
    return pixels + row * row_stride + column * matmul::kPanelLanes;
  }
};

struct WinogradTransforms {
  // From the 4 x 4 pixels of a tile, row by row, to 16 points that lie `point_stride` floats apart.
  void (*input)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);
  // From 16 points to 2 x 2 pixels. Returns whether they are all finite.
  bool (*output)(const float* points, int64_t point_stride, int64_t channels,
                 const WinogradResults& results);
  // The transforms add pixels together, which can overflow or cancel infinities. This replaces the
  // results that are not finite by plain sums over their windows. `weights` is one panel's.
  void (*repair)(const float* const* pixels, int64_t inputs, const float* weights,
                 int64_t point_stride, int64_t channels, const WinogradResults& results);
};

WinogradTransforms winograd_transforms_of(Isa isa);

}  // namespace plait::cpu::windows
