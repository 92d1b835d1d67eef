// Finding the tiles of a small product takes as long as running them. Where the rows need no copy
// and nothing is left to finish, a run of matrices along one axis takes each tile in turn.
#pragma once

#include "backends/cpu/matmul/finisher.hpp"

namespace plait::cpu::matmul {

class MatrixRun {
 public:
  // Lanes that are copied lie `copy_bytes` apart.
  MatrixRun(const Product& product, const Blocking& blocking, const Finisher& finisher,
            int64_t copy_bytes);

  int axis() const { return axis_; }  // The innermost that has several matrices.
  int64_t most_matrices() const { return most_matrices_; }
  // The lanes that are `count` matrices further on.
  Source lanes_after(Source lanes, int64_t count) const {
    lanes.offset += count * lane_elements_;
    return lanes;
  }

  // Runs the tile on its own matrix and those that follow. Only its rows are left where they were.
  void multiply(MicroKernel kernel, Tile& tile, int64_t matrices) const {
    const std::byte* first_rows = tile.rows;
    for (kernel(tile); matrices > 1; --matrices) {
      tile.rows += row_bytes_, tile.lanes += lane_bytes_, tile.sums += sums_;
      if (tile.addend) tile.addend += addend_;
      if (tile.narrow_sums) tile.narrow_sums += narrow_sums_;
      kernel(tile);
    }
    tile.rows = first_rows;
  }

 private:
  int axis_ = 0;
  int64_t most_matrices_ = 1;
  // From one matrix to the next.
  int64_t row_bytes_ = 0, lane_bytes_ = 0, lane_elements_ = 0;
  int64_t sums_ = 0, addend_ = 0, narrow_sums_ = 0;
};

}  // namespace plait::cpu::matmul
