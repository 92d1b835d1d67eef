// How the domain of a loop is spread over threads.
#pragma once

#include "backends/cuda/lower/program.hpp"

namespace plait::cuda {

// The domain is rows of one line each, and reductions run along the line. Without any, it is all
// one line. A line is cut into splits, each a block's; a split into chunks, taken in turn; and a
// chunk into `unroll` runs of `run` elements for each of the row's `lanes` threads.
struct LoopShape {
  // Rearranges the operands to [row axes..., line axes...].
  LoopShape(std::vector<Operand>& operands, size_t input_count, AxisSet reduced_axes,
            const Limits& limits);

  Dims rows, line;
  int64_t run = 1, unroll = 1, lanes = 1, chunks = 1, splits = 1;
  int64_t block_rows = 1;
  bool rows_inner = false;  // Neighbouring threads take neighbouring rows, as memory has them.
  // Lines of odd length start anywhere. Then runs follow the alignment of operand number `lead`,
  // and the first and last of a line hang over its ends.
  bool ragged = false;
  size_t lead = 0;
  std::vector<bool> vectors;  // For each operand, whether a run is one aligned access.
  bool fills_device = true;
  bool clustered = false;  // The splits run together and exchange sums, so one kernel is enough.

  int64_t runs() const { return ceil_div(element_count(line) + (ragged ? run - 1 : 0), run); }
  bool has_partials() const { return splits > 1 && !clustered; }
  int64_t threads() const { return lanes * block_rows; }
  int64_t row_blocks() const { return ceil_div(element_count(rows), block_rows); }

 private:
  void spread_elements(const Limits& limits);
  void spread_ragged_elements();
  void spread_reduction(const Limits& limits);
};

}  // namespace plait::cuda
