// A loop's operands, with their axes in the order of memory and merged where they can be.
#pragma once

#include "backends/cpu/kernels/tile_code.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu {

// A few registers of this many floats, and the operands' tiles, fit in L1 together.
constexpr int64_t kTileElements = 2048;
// A run of lanes this long repays the work of starting it.
constexpr int64_t kStretch = 256;

struct LoopNest {
  explicit LoopNest(const Step& step);

  // The step's inputs, then its outputs. The innermost axis is last, and the first two are spare.
  std::vector<Operand> operands;
  Dims shape;
  std::vector<Dims> step_axes;     // That each axis is made of, the outermost first.
  Tiling tiling;                   // Only its reductions are known, until the tiles are cut.
  bool has_sparse_output = false;  // The last is large, and has gaps that other steps may fill.
  int first_walked_axis = -1;      // If not the innermost: the one that changes from tile to tile.

  bool has_consecutive_rows() const;  // In every operand, along the innermost axis.
  int64_t bytes() const;              // That all the operands take.
};

// These leave out what is only repeated.
int64_t distinct_elements(const Operand& operand);
int64_t distinct_bytes(const Operand& operand);

// More than 1 where an operand leaves gaps, as one part of a concatenation does for the others.
double sparseness(const Operand& operand);

// Whether a loop only moves whole bytes from one tensor to another.
bool is_plain_copy(const Step& step);

}  // namespace plait::cpu
