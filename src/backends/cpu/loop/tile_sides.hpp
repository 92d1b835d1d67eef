// Cuts a loop into tiles that span two given axes. The cut does not depend on the number of
// threads.
#pragma once

#include "backends/cpu/loop/loop_nest.hpp"

namespace plait::cpu {

struct TileAxes {
  int row = 0, lane = 0;
};

// Sets the rest of the nest's tiling. Tiles are `scale` times the size that suits L1.
void cut_into_tiles(LoopNest& nest, const LoopProgram& program, TileAxes axes, int64_t scale,
                    Isa isa);

}  // namespace plait::cpu
