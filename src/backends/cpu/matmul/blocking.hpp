// Decides how a product is computed: which factor lies across the lanes, what is copied, and how
// the work is cut into cache blocks and items.
#pragma once

#include <algorithm>

#include "backends/cpu/matmul/product.hpp"

namespace plait::cpu::matmul {

// Up to this many rows, the lanes are streamed past them; beyond it they are blocked for L2.
constexpr int64_t kFewRows = 48;

constexpr int64_t kMostBlockRuns = 64;
// Rows that lie side by side are read in place if their steps are at most this many words apart.
constexpr int64_t kMostRowStep = 96;

enum class Supply : uint8_t {
  in_place,
  by_block,  // Each item copies the blocks that it needs into its slot.
  up_front,  // A first phase copies the whole factor into the workspace.
};

// One factor's part in the work. Extents count its indices.
struct Side {
  int factor = 0;
  DType element = DType::f32;
  Supply supply = Supply::in_place;
  // Items share out whole units as evenly as they can.
  int64_t indices = 0, unit = 1, items = 1;

  int64_t units() const { return ceil_div(indices, unit); }
  int64_t item_start(int64_t item) const {
    return std::min(indices, item * units() / items * unit);
  }
  int64_t most_per_item() const { return std::min(indices, ceil_div(units(), items) * unit); }
};

struct Blocking {
  Side rows, lanes;
  Arithmetic arithmetic = Arithmetic::f32;
  Spread spread = Spread::one;
  int spread_words = 1;
  const MatrixUnit* matrix_unit = nullptr;  // If the tiles run on one.
  int64_t tile_rows = kTileRows, tile_lanes = 0;
  // Whether the sums are turned round, so that the rows' indices run along the lanes of the result.
  bool transposes_sums = false;
  bool sums_in_output = false;

  int64_t block_lanes = 0, block_depth = 0;  // What one pass over an item's rows multiplies by.
  // The end of the depth, if it is a block of its own because lanes that are otherwise read in
  // place end within a vector, and must be copied there.
  int64_t ragged_depth = 0;
  int64_t row_step = 0;       // Tile::row_step.
  bool joins_strips = false;  // Whether one call of a tile takes all the strips that it can.
  int64_t run_steps = 0;      // Not 0 if the rows are read in place, run by run.
  int64_t rows_per_copy = kTileRows;
  int64_t rows_per_band = kTileRows;  // How many rows of sums go to the epilogue together.
  int64_t rows_per_prefetch = kTileRows;
  int64_t batches_per_item = 1;
  bool lanes_vary_fastest = true;    // From one item to the next.
  bool depth_varies_fastest = true;  // From one block of an item to the next.
  bool prefetches_rows = false, prefetches_lanes = false, prefetches_output = true;
  bool prefetches_matrices = false;  // The next ones of the batch, whole.
  int64_t steps_per_turn = 0;
  double nanoseconds = 0;
};

Blocking choose_blocking(const Product& product, const Machine& machine);

int64_t batch_count(const Product& product);

}  // namespace plait::cpu::matmul
