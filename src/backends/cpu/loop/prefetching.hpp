// Has the chains of a loop fetch what comes next, so that memory works while they do.
#pragma once

#include "backends/cpu/loop/tile_walk.hpp"

namespace plait::cpu {

// `ops` run at each tile of `walk`. The nest's first `inputs` operands are read.
void add_prefetches(std::vector<TileOp>& ops, const LoopNest& nest, const TileWalk& walk,
                    int inputs, Isa isa);

}  // namespace plait::cpu
