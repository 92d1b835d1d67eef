#include "backends/cpu/matmul/blocking.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/last_level_cache.hpp"
#include "backends/cpu/matmul/arrangement.hpp"

namespace plait::cpu::matmul {
namespace {

constexpr double kCyclesPerNanosecond = 3;
constexpr double kPhaseCycles = 8000;  // Starting and joining the threads once more.
constexpr double kItemCycles = 300;
constexpr double kFetchCycles = 4;      // Bringing a vector into L2, with most of the wait hidden.
constexpr int64_t kL1Bytes = 16 << 10;  // The share of L1 that one block may take.
constexpr int64_t kL2Words = 128 << 10;
constexpr int64_t kPanelBytes = kPanelLanes * kWordBytes;  // For each step.
// Factors smaller than this are likely to be in the cache already.
constexpr int64_t kPrefetchedBytes = 128 << 10;

bool same_for_all_batches(const Factor& factor) {
  for (int axis = 0; axis < factor.memory.rank() - 2; ++axis) {
    if (factor.varies_on(axis)) return false;
  }
  return true;
}

// Cuts an arrangement into items and cache blocks.
class Cutter : Arrangement {
 public:
  explicit Cutter(const Arrangement& arrangement) : Arrangement(arrangement) {}

  Blocking finished() {
    b_.nanoseconds = static_cast<double>(batch_count(product_)) *
                     (cycles() + kFetchCycles * (row_vectors() + lane_vectors() * steps_)) /
                     kCyclesPerNanosecond;
    choose_ragged_lanes();
    choose_items();
    choose_blocks();
    choose_bands();
    choose_prefetching();
    return b_;
  }

 private:
  int64_t segments() const {
    return std::ssize(rows_.segment_offsets) + std::ssize(lanes_.segment_offsets);
  }
  bool only_narrows() const { return bits_of(product_.output.dtype) == 16 && !product_.epilogue; }
  bool has_few_rows() const { return rows_.indices() <= kFewRows; }
  bool is_shallow() const { return may_join_strips() && steps_ * spread_ <= 32; }
  // Each step of depth is then in another page, so wide and shallow blocks read memory best.
  bool streams_runs() const {
    return rows_.indices() <= (b_.matrix_unit ? 1 : 4) * kFewRows && !lanes_.runs_along_depth &&
           lanes_.panel_stride == 0 && lanes_.has_matrix_strides &&
           lanes_.indices() > 4 * kPanelLanes &&
           stored_bytes(lanes_) > (rows_.indices() > kFewRows ? 8 : 1) * kPrefetchedBytes;
  }
  static int64_t stored_bytes(const Factor& factor) {
    return bytes_of(factor.memory.dtype, factor.indices() * factor.depth());
  }
  // Tiles narrower than a panel take turns at its lines, which no processor follows from memory.
  bool crosses_panels_in_memory() const {
    return registers_.tile_lanes() < kPanelLanes &&
           !(machine_.plan_fits_cache && fits_last_level_cache(stored_bytes(lanes_)));
  }
  int64_t l2_block_bytes() const { return (machine_.isa >= Isa::avx512 ? 256 : 128) << 10; }

  // The time that the slowest thread takes with the items and supplies as they now are.
  double span_cycles(double work) const {
    const double batches = static_cast<double>(batch_count(product_));
    const double row_share = 1.0 * b_.rows.most_per_item() / b_.rows.indices;
    const double lane_share = 1.0 * b_.lanes.most_per_item() / b_.lanes.indices;
    double first_phase = 0, item = kItemCycles + work * row_share * lane_share;
    const auto add_supply = [&](const Factor& factor, const Side& side, double vectors,
                                double share) {
      const double copy = vectors * copy_cycles(factor, side, &side == &b_.lanes);
      item += share * (vectors * kFetchCycles + (side.supply == Supply::up_front ? 0 : copy));
      if (side.supply == Supply::up_front) first_phase += copy;
    };
    add_supply(rows_, b_.rows, row_vectors(), row_share);
    add_supply(lanes_, b_.lanes, 1.0 * lane_vectors() * steps_, lane_share);
    const int nthr = machine_.nthr;
    if (first_phase > 0) first_phase = std::min(first_phase, first_phase / nthr + kPhaseCycles);
    const double items = batches * b_.rows.items * b_.lanes.items;
    // Threads never keep perfect pace, so part of an item is lost at the end.
    const double rounds = std::ceil(items / nthr) + (nthr > 1 ? 0.12 : 0);
    return first_phase + rounds * item + (nthr > 1 && items > 1 ? kPhaseCycles / 3 : 0);
  }

  // Tiles read whole vectors, which only the last few steps of a matrix lack the memory for.
  void choose_ragged_lanes() {
    constexpr int64_t kLastSteps = 16;
    if (b_.lanes.supply == Supply::in_place && lanes_.panel_stride == 0 && spread_ == 1 &&
        lanes_.indices() % registers_.vector_lanes != 0 && steps_ > 8 * kLastSteps &&
        batch_count(product_) == 1 && !streams_runs() && b_.run_steps == 0 && segments() == 0) {
      b_.ragged_depth = kLastSteps;
    }
  }

  int64_t most_item_panels() const {
    if (streams_runs() || has_few_rows()) {
      const bool needs_long_runs =
          streams_runs() && rows_.indices() <= kTileRows / 2 && crosses_panels_in_memory();
      return std::max<int64_t>(8, (needs_long_runs ? 512 : 128) / rows_.indices());
    }
    if (b_.rows.supply == Supply::by_block && rows_.reader) return 8;
    // A shallow product is bound by its output, which is best written in whole rows.
    const int64_t shallow = l2_block_bytes() / (std::max<int64_t>(steps_, 16) * kPanelBytes);
    return std::max<int64_t>(4, shallow);
  }

  // A matrix unit is quick enough to wait for factors that are read again.
  int64_t most_item_rows() const {
    return b_.sums_in_output || spread_ > 1 || b_.matrix_unit ? 1536 : 384;
  }

  void choose_items() {
    const int64_t least_lane_items = ceil_div(b_.lanes.units(), most_item_panels());
    // A few panels would not share out evenly. What is copied up front is kept in whole ones.
    if (spread_ == 1 && lanes_.has_matrix_strides && b_.lanes.units() > 1 &&
        b_.lanes.units() < 4 * int64_t{machine_.nthr} &&
        (lanes_.indices() > rows_.indices() || b_.lanes.supply == Supply::in_place)) {
      b_.lanes.unit = lanes_.panel_stride == 0 ? registers_.vector_lanes : kPanelLanes / 2;
    }
    const int64_t least_row_items = ceil_div(b_.rows.indices, most_item_rows());
    // Only the smaller factor may be copied up front, and quantised weights are never expanded
    // whole.
    const bool rows_are_smaller = rows_.indices() <= lanes_.indices();
    Supply& smaller = rows_are_smaller ? b_.rows.supply : b_.lanes.supply;
    const Factor& shared_factor = rows_are_smaller ? rows_ : lanes_;
    const bool expands = &shared_factor == &product_.factors[1] && !product_.in_integers &&
                         bits_of(shared_factor.memory.dtype) <= 8;
    // A matrix unit would wait longer for a copy in another core's cache than for one of its own.
    const bool may_share = smaller == Supply::by_block && !b_.matrix_unit && rows_.depth() > 0 &&
                           !expands && same_for_all_batches(shared_factor) &&
                           (!shared_factor.reader || shared_factor.indices() <= 4 * kPanelLanes);
    const Supply own_supply = smaller;
    const double work = work_cycles();
    const auto counts = [&](int64_t least, int64_t most) {
      std::vector<int64_t> all;
      for (const int64_t scale : {1, 2, 3, 4, 8}) {
        for (const int64_t count : {least * scale, round_up(least, machine_.nthr) * scale}) {
          if (!std::ranges::contains(all, std::min(count, most)))
            all.push_back(std::min(count, most));
        }
      }
      return all;
    };
    Blocking best = b_;
    double least_cycles = INFINITY;
    const auto row_counts = counts(least_row_items, b_.rows.units());
    for (const int64_t lane_items : counts(least_lane_items, b_.lanes.units())) {
      for (const int64_t row_items : row_counts) {
        for (int shared = 0; shared <= may_share; ++shared) {
          b_.lanes.items = lane_items, b_.rows.items = row_items;
          smaller = shared ? Supply::up_front : own_supply;
          // Narrow items break up the runs of a streamed factor.
          const double cycles =
              span_cycles(work) *
              (streams_runs() ? 1 + 0.1 * lane_items / machine_.nthr / least_lane_items : 1);
          if (cycles < least_cycles) least_cycles = cycles, best = b_;
        }
      }
    }
    b_ = best;
    const int64_t batches = batch_count(product_);
    const double item_cycles =
        b_.nanoseconds * kCyclesPerNanosecond / batches / b_.rows.items / b_.lanes.items;
    b_.batches_per_item =
        std::clamp<int64_t>(static_cast<int64_t>(20 * kItemCycles / (item_cycles + 1)), 1,
                            ceil_div(batches, machine_.nthr));
    b_.lanes_vary_fastest = b_.rows.most_per_item() <= b_.lanes.most_per_item();
  }

  struct BlockLimits {
    int64_t lanes, steps;
  };

  BlockLimits limits_across_runs() const {
    const int64_t panel = kPanelLanes / spread_;
    const bool copied = b_.lanes.supply == Supply::by_block;
    if (rows_.indices() > (copied ? kTileRows : kTileRows / 2)) return {panel, 128};
    if (copied) return {4 * panel, 16};
    // Runs that are whole pages apart all fall in one set of L1.
    const bool crowds = bytes_of(lanes_.memory.dtype, lanes_.depth_stride()) % 4096 == 0;
    const int64_t runs_followed = crowds || crosses_panels_in_memory() ? 12 : 24;
    return {lanes_.indices(), machine_.follows_streams ? runs_followed : 32};
  }

  BlockLimits limits_down_panels() const {
    if (b_.lanes.supply == Supply::by_block) return {kPanelLanes, 2 * kL1Bytes / kPanelBytes};
    if (rows_.indices() > kTileRows) return {kPanelLanes, 512};
    return {kPanelLanes, lanes_.panel_stride != 0 && crosses_panels_in_memory() ? 256 : 4096};
  }

  // Deep blocks store their sums least often, but narrow ones read the rows again and again.
  BlockLimits limits_in_l2() const {
    int64_t lanes = b_.lanes.most_per_item();
    if (b_.matrix_unit) return {lanes, 512};
    const bool rereads_cheaply =
        b_.rows.supply != Supply::by_block && spread_ == 1 &&
        rows_.indices() * rows_.depth() <=
            std::max<int64_t>(kL2Words, 2 * lanes_.indices() * rows_.depth());
    if (rereads_cheaply && lanes_.panel_stride != 0) {
      const int64_t panels = l2_block_bytes() / 2 / (std::max<int64_t>(steps_, 1) * kPanelBytes);
      lanes = std::min(lanes, std::max<int64_t>(panels, 1) * kPanelLanes);
    }
    const int64_t steps =
        std::min<int64_t>(l2_block_bytes() / (words_of(lanes) * kWordBytes),
                          (b_.rows.supply == Supply::by_block ? 768 : 4096) / spread_);
    return {lanes, steps + steps / 2};  // A little over the budget is better than one more pass.
  }

  void choose_blocks() {
    const bool follows_panels = has_few_rows() && spread_ == 1 && lanes_.has_matrix_strides;
    auto [most_lanes, most_steps] = streams_runs()   ? limits_across_runs()
                                    : follows_panels ? limits_down_panels()
                                                     : limits_in_l2();
    b_.block_lanes = std::min(b_.lanes.most_per_item(), most_lanes);
    if (segments() > 0) most_steps = steps_;
    int64_t depth_unit = std::min<int64_t>(most_steps, std::max(1, 16 / spread_));
    if (b_.run_steps > 0) {
      depth_unit = b_.run_steps;
      most_steps = std::clamp<int64_t>(most_steps / depth_unit, 1, kMostBlockRuns) * depth_unit;
    }
    const int64_t blocks = std::max<int64_t>(1, ceil_div(steps_, most_steps));
    b_.block_depth =
        std::max<int64_t>(1, round_up(ceil_div(steps_, blocks), depth_unit)) * group_ * spread_;
    b_.depth_varies_fastest = !streams_runs();
  }

  int64_t words_of(int64_t lanes) const {
    return round_up(lanes * spread_, registers_.vector_lanes);
  }

  void choose_bands() {
    // Transposing takes whole squares.
    const int64_t tile_rows = b_.tile_rows, square_rows = std::lcm(tile_rows, 16);
    const int64_t band_unit = b_.transposes_sums ? square_rows : tile_rows;
    b_.rows_per_copy = rows_.runs_along_depth ? tile_rows : square_rows;
    // Finding windows is worth sharing between more rows, and so is the call of a shallow tile.
    if (!rows_.has_matrix_strides || (rows_.runs_along_depth && may_join_strips())) {
      const int64_t strip_bytes = tile_rows * ceil_div(b_.block_depth, group_) * kWordBytes;
      b_.rows_per_copy =
          std::max(b_.rows_per_copy, std::min<int64_t>(kL1Bytes / strip_bytes, 8) * tile_rows);
    }
    b_.rows_per_band =
        std::max<int64_t>(1, kL1Bytes / kWordBytes / words_of(b_.block_lanes) / band_unit) *
        band_unit;
    // One call should take several strips, unless that scatters its stores too widely.
    if (is_shallow() && (b_.sums_in_output || only_narrows()) && b_.block_lanes <= 1024)
      b_.rows_per_band = std::max<int64_t>(b_.rows_per_band, 4 * kTileRows);
  }

  // Whether items are whole matrices from beyond L2, with tiles long enough to hide a prefetch.
  bool streams_small_matrices() const {
    constexpr int64_t kLeastSide = 16, kBeyondL2 = 4 << 20;
    const int64_t bytes = stored_bytes(rows_) + stored_bytes(lanes_) +
                          bytes_of(product_.output.dtype, rows_.indices() * lanes_.indices());
    return b_.rows.items * b_.lanes.items == 1 && !rows_.reader && !lanes_.reader &&
           segments() == 0 && !b_.matrix_unit &&
           std::min(lanes_.indices(), rows_.depth()) >= kLeastSide &&
           rows_.indices() >= kTileRows && bytes <= kPrefetchedBytes &&
           bytes * batch_count(product_) >= kBeyondL2;
  }

  void choose_prefetching() {
    const bool copied = b_.lanes.supply == Supply::by_block;
    const auto is_large = [&](const Factor& factor) {
      return stored_bytes(factor) * (same_for_all_batches(factor) ? 1 : batch_count(product_)) >
             kPrefetchedBytes;
    };
    // With few indices on the other side, the hardware's own prefetchers often keep up.
    const auto is_cached = [&](const Factor& factor, const Factor& other) {
      return machine_.weights_stay_cached && stored_bytes(factor) <= kCachedBytes &&
             other.indices() <= 3 * kTileRows;
    };
    const bool follows = machine_.follows_streams;
    const bool keeps_up =
        lanes_.panel_stride != 0
            ? is_cached(lanes_, rows_) ||
                  (follows && rows_.indices() <= kTileRows && !crosses_panels_in_memory())
            : (follows && is_cached(lanes_, rows_)) ||
                  (rows_.indices() <= kTileRows / 2 && lanes_.memory.dtype == DType::f32);
    // Shallow lanes are little beside the output, and prefetching them would keep the strips apart.
    b_.prefetches_lanes = is_large(lanes_) && (copied || !keeps_up) &&
                          !(is_shallow() && rows_.indices() > 4 * kTileRows);
    // The hardware sees strips of very short rows as one stream.
    b_.prefetches_rows = rows_.has_matrix_strides && is_large(rows_) && !is_shallow() &&
                         !(follows && is_cached(rows_, lanes_)) &&
                         rows_.indices() > std::max(kFewRows, lanes_.indices()) &&
                         rows_.runs_along_depth &&
                         (b_.spread != Spread::vector || b_.rows.supply == Supply::by_block);
    b_.prefetches_matrices = streams_small_matrices();
    // An item of several matrices has no next block to fetch.
    if (b_.batches_per_item > 1 || b_.prefetches_matrices)
      b_.prefetches_lanes = b_.prefetches_rows = false;
    b_.joins_strips =
        may_join_strips() && !b_.prefetches_rows && !b_.prefetches_lanes && !b_.prefetches_matrices;
    b_.prefetches_output = !(follows && b_.joins_strips) && !b_.prefetches_matrices;
    b_.rows_per_prefetch = b_.tile_rows;
    // Whole rows lie end to end, and a longer stretch of them makes longer streams.
    if (b_.block_depth >= rows_.depth() && rows_.depth() > 0) {
      const int64_t rows = (64 << 10) / bytes_of(rows_.memory.dtype, rows_.depth());
      b_.rows_per_prefetch = std::clamp<int64_t>(rows / b_.tile_rows, 1, 8) * b_.tile_rows;
    }
    // A turn should start only as many lines as the core can wait for at once.
    const double lines_per_step =
        (b_.prefetches_lanes ? 4.0 * kTileRows / b_.rows.most_per_item() : 0) +
        (b_.prefetches_rows
             ? 24.0 * spread_ / std::max<int64_t>(words_of(b_.block_lanes), kPanelLanes)
             : 0);
    b_.steps_per_turn =
        lines_per_step == 0
            ? b_.block_depth
            : 2 * std::clamp<int64_t>(static_cast<int64_t>(6 / lines_per_step), 2, 32);
    if (b_.matrix_unit) {
      b_.steps_per_turn = MatrixBlock::kSide / (rows_.indices() > MatrixBlock::kSide ? 2 : 1);
      // Its own loads keep the caches busy, so only a wait for memory is worth hiding.
      b_.prefetches_lanes &= !machine_.plan_fits_cache;
      b_.prefetches_rows &= !machine_.plan_fits_cache;
    }
    if (segments() > 0) {
      b_.steps_per_turn = steps_ / segments();
      b_.prefetches_rows = false;
      b_.prefetches_lanes &= lanes_.segment_offsets.empty();
    }
  }
};

}  // namespace

int64_t batch_count(const Product& product) {
  int64_t count = 1;
  for (int axis = 0; axis < product.output.rank() - 2; ++axis) count *= product.output.shape[axis];
  return count;
}

Blocking choose_blocking(const Product& product, const Machine& machine) {
  return Cutter(Arrangement::cheapest(product, machine)).finished();
}

}  // namespace plait::cpu::matmul
