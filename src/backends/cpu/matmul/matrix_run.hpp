// Finding the tiles of a small product takes as long as running them. Where the rows need no copy
// and nothing is left to finish, a run of matrices along one axis takes each tile in turn. A run
// may be of one matrix, and may prefetch the next.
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

  // A run that is under way.
  struct Current {
    int64_t matrices = 1;
    Prefetcher next[3];  // Of the two factors and the output.
  };
  void start(Current& run, int64_t matrices, BufferTable buffers, const int64_t* batch_index) const;

  // Runs the tile on its own matrix and those that follow. Only its rows are left where they were.
  void multiply(MicroKernel kernel, Tile& tile, Current& run) const {
    const bool prefetches = !prefetched_.empty();
    const std::byte* first_rows = tile.rows;
    for (int64_t matrix = 0; matrix < run.matrices; ++matrix) {
      if (matrix > 0) {
        tile.rows += row_bytes_, tile.lanes += lane_bytes_, tile.sums += sums_;
        if (tile.addend) tile.addend += addend_;
        if (tile.narrow_sums) tile.narrow_sums += narrow_sums_;
      }
      if (prefetches) std::ranges::for_each(run.next, &Prefetcher::take_turn);
      kernel(tile);
    }
    tile.rows = first_rows;
  }

 private:
  void plan_prefetches(const Product& product, const Blocking& blocking);

  int axis_ = 0;
  int64_t most_matrices_ = 1;
  // From one matrix to the next.
  int64_t row_bytes_ = 0, lane_bytes_ = 0, lane_elements_ = 0;
  int64_t sums_ = 0, addend_ = 0, narrow_sums_ = 0;
  std::vector<Operand> prefetched_;
  int64_t calls_per_matrix_ = 1;
};

}  // namespace plait::cpu::matmul
