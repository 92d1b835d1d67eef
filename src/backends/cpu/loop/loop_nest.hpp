// Orders a loop's axes for memory, and cuts it into tiles. The cut does not depend on the number of
// threads, so sums come out the same for any.
#pragma once

#include "backends/cpu/kernels/tile_code.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu {

struct LoopNest {
  // The step's inputs, then its outputs, with axes merged where possible and the innermost last.
  std::vector<Operand> operands;
  Dims shape;
  Tiling tiling;
  bool has_sparse_output = false;  // The last is large, and has gaps that other steps may fill.
  int first_walked_axis = -1;      // If not the innermost: the one that changes from tile to tile.

  bool has_consecutive_rows() const;  // In every operand, along the innermost axis.
  int64_t bytes() const;              // That all the operands take.
};

// Whether a loop only moves whole bytes from one tensor to another.
bool is_plain_copy(const Step& step);

// Tiles are `scale` times the size that suits L1.
LoopNest plan_nest(const Step& step, int64_t scale, Isa isa);

}  // namespace plait::cpu
