// Costs are rough counts of cycles on a core with two vector multipliers and two load ports.
#include "backends/cpu/matmul/blocking.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

namespace plait::cpu::matmul {
namespace {

constexpr double kCyclesPerNanosecond = 3;
constexpr double kImpossible = std::numeric_limits<double>::infinity();
constexpr double kPhaseCycles = 8000;  // Starting and joining the threads once more.
constexpr double kItemCycles = 300;
constexpr double kFetchCycles = 4;      // Bringing a vector into L2, with most of the wait hidden.
constexpr int64_t kL1Bytes = 16 << 10;  // The share of L1 that one block may take.
constexpr int64_t kL2Words = 128 << 10;
constexpr int64_t kPanelBytes = kPanelLanes * kWordBytes;  // For each step.
// Factors smaller than this are likely to be in the cache already.
constexpr int64_t kPrefetchedBytes = 128 << 10;

bool is_half(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }

bool same_for_all_batches(const Factor& factor) {
  for (int axis = 0; axis < factor.memory.rank() - 2; ++axis) {
    if (factor.varies_on(axis)) return false;
  }
  return true;
}

// One way to assign the factors to rows and lanes, with its cost.
class Candidate {
 public:
  Candidate(const Product& product, const Machine& machine, DType element, int lane_factor,
            Spread spread)
      : product_(product),
        machine_(machine),
        registers_(registers_of(machine.isa)),
        rows_(product.factors[1 - lane_factor]),
        lanes_(product.factors[lane_factor]),
        group_(32 / bits_of(element)),
        spread_(registers_.words_of(spread)),
        steps_(ceil_div(rows_.depth(), group_ * spread_)) {
    const auto element_of = [&](int factor) {
      return product.in_integers && factor == 0 ? DType::u8 : element;
    };
    b_.spread = spread, b_.spread_words = spread_;
    b_.rows = {1 - lane_factor, element_of(1 - lane_factor), Supply::by_block, rows_.indices(),
               kTileRows};
    b_.lanes = {lane_factor, element_of(lane_factor), Supply::by_block, lanes_.indices(),
                kPanelLanes / spread_};
    b_.arithmetic = element == DType::f32    ? Arithmetic::f32
                    : element == DType::bf16 ? Arithmetic::bf16_pairs
                    : lane_factor == 1       ? Arithmetic::u8_rows_s8_lanes
                                             : Arithmetic::s8_rows_u8_lanes;
    choose_row_supply();
    choose_lane_supply();
    choose_finish();
  }

  double cycles() const {
    const bool spreadable = lanes_.panel_stride == 0 && (lanes_.runs_along_depth || !lanes_.reader);
    if (rows_.panel_stride != 0 || (spread_ > 1 && !spreadable)) return kImpossible;
    if (!lanes_.segment_offsets.empty() || (!rows_.segment_offsets.empty() && spread_ > 1))
      return kImpossible;
    return work_cycles() + row_vectors() * copy_cycles(rows_, b_.rows, false) +
           lane_vectors() * steps_ * copy_cycles(lanes_, b_.lanes, true);
  }

  Blocking finished() {
    b_.nanoseconds = static_cast<double>(batch_count(product_)) *
                     (cycles() + kFetchCycles * (row_vectors() + lane_vectors() * steps_)) /
                     kCyclesPerNanosecond;
    choose_items();
    choose_blocks();
    return b_;
  }

 private:
  int64_t lane_vectors() const {
    return ceil_div(lanes_.indices() * spread_, registers_.vector_lanes);
  }
  double row_vectors() const {
    return static_cast<double>(rows_.indices()) * steps_ * spread_ / registers_.vector_lanes;
  }
  bool has_few_rows() const { return rows_.indices() <= kFewRows; }
  // Each step of depth is then in another page, so wide and shallow blocks read memory best.
  bool streams_runs() const {
    return rows_.indices() <= 4 * kFewRows && !lanes_.runs_along_depth &&
           lanes_.panel_stride == 0 && lanes_.has_matrix_strides &&
           stored_bytes(lanes_) > kPrefetchedBytes;
  }
  static int64_t stored_bytes(const Factor& factor) {
    return bytes_of(factor.memory.dtype, factor.indices() * factor.depth());
  }
  int64_t l2_block_bytes() const { return (machine_.isa >= Isa::avx512 ? 256 : 128) << 10; }

  void choose_row_supply() {
    if (rows_.reader || rows_.depth_stride() != 1 || rows_.depth() % (group_ * spread_) != 0)
      return;
    const DType stored = rows_.memory.dtype;
    if (stored == b_.rows.element) {
      b_.rows.supply = Supply::in_place;
    } else if (b_.arithmetic == Arithmetic::f32 && b_.spread == Spread::vector && is_half(stored)) {
      b_.rows.supply = Supply::in_place;
      b_.arithmetic = stored == DType::f16 ? Arithmetic::f16_rows : Arithmetic::bf16_rows;
    }
  }

  void choose_lane_supply() {
    if (lanes_.reader) return;
    const DType stored = lanes_.memory.dtype;
    const bool packed = lanes_.panel_stride != 0;
    if (spread_ > 1) {
      if (b_.spread == Spread::vector && !packed && lanes_.indices() == 1 &&
          lanes_.depth_stride() == 1 && stored == b_.lanes.element &&
          lanes_.depth() % (group_ * spread_) == 0) {
        b_.lanes.supply = Supply::in_place;
      }
      return;
    }
    const bool may_widen = b_.arithmetic == Arithmetic::f32 && is_half(stored) &&
                           lanes_.indices() >= kPanelLanes &&
                           rows_.indices() <= (packed ? kFewRows : kFewRows / 2);
    if (may_widen && lanes_.group == 2 && lanes_.depth() % 2 == 0) {
      b_.lanes.supply = Supply::in_place;
      b_.arithmetic = Arithmetic::bf16_pair_lanes;
      return;
    }
    if (packed ? lanes_.group != group_ : (group_ != 1 || lanes_.index_stride() != 1)) return;
    // Rows far apart crowd into a few sets of the cache, which matters once they are reused often.
    const bool compact = packed || std::abs(lanes_.depth_stride()) <= 2 * kPanelLanes;
    if (stored == b_.lanes.element && (compact || rows_.indices() <= kFewRows / 2)) {
      b_.lanes.supply = Supply::in_place;
    } else if (may_widen) {
      b_.lanes.supply = Supply::in_place;
      b_.arithmetic = stored == DType::f16 ? Arithmetic::f16_lanes : Arithmetic::bf16_lanes;
    }
  }

  // How slow it is to write the output along a factor's index.
  int64_t output_stride(const Side& side) const {
    const int64_t stride = std::abs(product_.output.strides.end()[side.factor - 2]);
    return side.indices == 1 ? std::numeric_limits<int64_t>::max() : stride;
  }

  void choose_finish() {
    b_.transposes_sums = spread_ > 1 || output_stride(b_.rows) < output_stride(b_.lanes);
    b_.sums_in_output = !b_.transposes_sums && product_.output.dtype == DType::f32 &&
                        product_.output.strides.end()[b_.lanes.factor - 2] == 1;
  }

  double step_cycles(int64_t rows, int64_t vectors) const {
    if (rows == 0 || vectors == 0) return 0;
    double operations = static_cast<double>(rows * vectors), latency = 4;
    const bool emulated = product_.in_integers ? !has_byte_dot_products(machine_.isa)
                                               : group_ == 2 && !machine_.prefers_bf16_pairs;
    if (emulated)
      operations = operations * (rows * vectors > 16 ? 1.3 : 1) * group_ + 2.0 * (rows + vectors);
    if (b_.arithmetic == Arithmetic::f16_lanes || b_.arithmetic == Arithmetic::bf16_lanes)
      operations += 2.0 * vectors;
    if (b_.arithmetic == Arithmetic::bf16_pair_lanes) operations += 1.0 * vectors;
    if (b_.arithmetic == Arithmetic::f16_rows || b_.arithmetic == Arithmetic::bf16_rows)
      operations += 2.0 * rows;
    return std::max({operations / 2, (rows + vectors) * 0.6, latency});
  }

  // Multiplying one pair of matrices that are ready, and storing the result.
  double work_cycles() const {
    const int64_t rows = spread_ > 1 ? round_up(rows_.indices(), kTileRows) : rows_.indices();
    const int64_t vectors = lane_vectors(), width = registers_.tile_vectors;
    const auto strip_cycles = [&](int64_t height) {
      const int64_t whole_tiles = vectors / width;
      return whole_tiles * step_cycles(height, width) + step_cycles(height, vectors % width);
    };
    const int64_t whole_strips = rows / kTileRows;
    const double tiles = static_cast<double>(ceil_div(rows, kTileRows)) * ceil_div(vectors, width);
    double finish = b_.transposes_sums ? (spread_ > 1 ? 4 : 10) : 1;
    // Sums that wait through several blocks before they are turned round leave the cache.
    if (b_.transposes_sums && lanes_.indices() > 3 * kPanelLanes) finish += steps_ / 32.0;
    if (product_.epilogue) finish += 1.0 * std::ssize(product_.epilogue->program.code) / spread_;
    const Side& along = b_.transposes_sums ? b_.rows : b_.lanes;
    if (along.indices > 1 && output_stride(along) != 1)
      finish += 1.0 * registers_.vector_lanes / spread_;
    const int64_t result_rows = b_.transposes_sums ? lanes_.indices() : rows;
    return steps_ * (whole_strips * strip_cycles(kTileRows) + strip_cycles(rows % kTileRows)) +
           tiles * 30 + finish * rows * vectors + 4.0 * result_rows +
           (b_.transposes_sums ? 100 : 0);
  }

  // For each vector that is written.
  double copy_cycles(const Factor& factor, const Side& side, bool to_lanes) const {
    if (side.supply == Supply::in_place) return 0;
    const bool along_depth = factor.runs_along_depth || (to_lanes && spread_ > 1);
    const int64_t stride = along_depth ? factor.depth_stride() : factor.index_stride();
    double cycles = factor.reader || (to_lanes && !along_depth) ? 5 : 2;
    if (factor.has_matrix_strides && factor.panel_stride == 0 && stride != 1) {
      cycles += registers_.vector_lanes * group_;
    }
    if (to_lanes && spread_ > 1) return cycles + 1.0 * registers_.vector_lanes / spread_;
    return cycles + (along_depth == to_lanes ? 5 : 0) + (along_depth ? 0 : group_ - 1);
  }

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
    const double rounds = std::ceil(items / nthr) + (nthr > 1 ? 0.2 : 0);
    return first_phase + rounds * item + (nthr > 1 && items > 1 ? kPhaseCycles / 3 : 0);
  }

  void choose_items() {
    const int64_t most_panels =
        streams_runs() || has_few_rows() ? std::max<int64_t>(8, 64 / rows_.indices()) : 4;
    const int64_t most_rows = b_.sums_in_output || spread_ > 1 ? 1536 : 384;
    const int64_t least_lane_items = ceil_div(b_.lanes.units(), most_panels);
    const int64_t least_row_items = ceil_div(b_.rows.indices, most_rows);
    // Only the smaller factor may be copied up front, and quantised weights are never expanded
    // whole.
    const bool rows_are_smaller = rows_.indices() <= lanes_.indices();
    Supply& smaller = rows_are_smaller ? b_.rows.supply : b_.lanes.supply;
    const Factor& shared_factor = rows_are_smaller ? rows_ : lanes_;
    const bool expands = &shared_factor == &product_.factors[1] && !product_.in_integers &&
                         bits_of(shared_factor.memory.dtype) <= 8;
    const bool may_share = smaller == Supply::by_block && rows_.depth() > 0 && !expands &&
                           same_for_all_batches(shared_factor) &&
                           (!shared_factor.reader || shared_factor.indices() <= 4 * kPanelLanes);
    const Supply own_supply = smaller;
    const double work = work_cycles();
    const auto counts = [&](int64_t least, int64_t most) {
      std::vector<int64_t> all;
      for (const int64_t scale : {1, 2, 3, 4, 8}) {
        for (const int64_t count : {least * scale, round_up(least, machine_.nthr) * scale}) {
          if (std::ranges::count(all, std::min(count, most)) == 0)
            all.push_back(std::min(count, most));
        }
      }
      return all;
    };
    Blocking best = b_;
    double least_cycles = kImpossible;
    const auto row_counts = counts(least_row_items, b_.rows.units());
    for (const int64_t lane_items : counts(least_lane_items, b_.lanes.units())) {
      for (const int64_t row_items : row_counts) {
        for (int shared = 0; shared <= may_share; ++shared) {
          b_.lanes.items = lane_items, b_.rows.items = row_items;
          smaller = shared ? Supply::up_front : own_supply;
          // Narrow items break up the runs of a streamed factor.
          const double cycles =
              span_cycles(work) *
              (streams_runs() ? 1 + 0.05 * lane_items / machine_.nthr / least_lane_items : 1);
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

  void choose_blocks() {
    const int64_t item_lanes = b_.lanes.most_per_item(), panel = b_.lanes.unit;
    const bool copied = b_.lanes.supply == Supply::by_block;
    int64_t most_steps = 0;
    b_.block_lanes = item_lanes;
    if (streams_runs()) {
      const bool one_strip = rows_.indices() <= kTileRows;
      if (copied) b_.block_lanes = std::min(item_lanes, one_strip ? 4 * panel : panel);
      most_steps = copied ? (one_strip ? 16 : 128) : (one_strip ? 8 : 64);
    } else if (has_few_rows() && spread_ == 1 && lanes_.has_matrix_strides) {
      b_.block_lanes = std::min(item_lanes, panel);
      most_steps = copied ? 2 * kL1Bytes / kPanelBytes : rows_.indices() <= kTileRows ? 4096 : 512;
    } else {
      // Deep blocks store their sums least often, but narrow ones read the rows again and again.
      const bool rereads_cheaply =
          b_.rows.supply != Supply::by_block && spread_ == 1 &&
          rows_.indices() * rows_.depth() <=
              std::max<int64_t>(kL2Words, 2 * lanes_.indices() * rows_.depth());
      if (rereads_cheaply && lanes_.panel_stride != 0) {
        const int64_t panels = l2_block_bytes() / 2 / (std::max<int64_t>(steps_, 1) * kPanelBytes);
        b_.block_lanes = std::min(item_lanes, std::max<int64_t>(panels, 1) * panel);
      }
      const int64_t words = round_up(b_.block_lanes * spread_, registers_.vector_lanes);
      most_steps = std::min<int64_t>(l2_block_bytes() / (words * kWordBytes), 4096 / spread_);
      if (b_.rows.supply == Supply::by_block)
        most_steps = std::min<int64_t>(most_steps, 768 / spread_);
      most_steps += most_steps / 2;  // A little over the budget is better than one more pass.
    }
    if (!rows_.segment_offsets.empty()) most_steps = steps_;
    const int64_t depth_unit = std::min<int64_t>(most_steps, std::max(1, 16 / spread_));
    const int64_t blocks = std::max<int64_t>(1, ceil_div(steps_, most_steps));
    b_.block_depth =
        std::max<int64_t>(1, round_up(ceil_div(steps_, blocks), depth_unit)) * group_ * spread_;

    const int64_t block_words = round_up(b_.block_lanes * spread_, registers_.vector_lanes);
    const int64_t band_unit = b_.transposes_sums ? 48 : kTileRows;
    b_.rows_per_copy = rows_.runs_along_depth ? kTileRows : 48;
    if (!rows_.has_matrix_strides) {  // Finding the windows is worth sharing between more rows.
      const int64_t strip_bytes = kTileRows * b_.block_depth / group_ * kWordBytes;
      b_.rows_per_copy =
          std::max(b_.rows_per_copy, std::min<int64_t>(kL1Bytes / strip_bytes, 8) * kTileRows);
    }
    b_.rows_per_band =
        std::max<int64_t>(1, kL1Bytes / kWordBytes / block_words / band_unit) * band_unit;

    const auto is_large = [&](const Factor& factor) {
      return stored_bytes(factor) * (same_for_all_batches(factor) ? 1 : batch_count(product_)) >
             kPrefetchedBytes;
    };
    // One strip of rows reads lanes in place as fast as the hardware's own prefetchers bring them.
    b_.prefetches_lanes =
        is_large(lanes_) && (copied || lanes_.panel_stride != 0 || rows_.indices() > kTileRows);
    b_.prefetches_rows = is_large(rows_) &&
                         rows_.indices() > std::max(kFewRows, lanes_.indices()) &&
                         rows_.runs_along_depth &&
                         (b_.spread != Spread::vector || b_.rows.supply == Supply::by_block);
    // Whole rows lie end to end, and a longer stretch of them makes longer streams.
    if (b_.block_depth >= rows_.depth() && rows_.depth() > 0) {
      const int64_t rows = (64 << 10) / bytes_of(rows_.memory.dtype, rows_.depth());
      b_.rows_per_prefetch = std::clamp<int64_t>(rows / kTileRows, 1, 8) * kTileRows;
    }
    b_.depth_varies_fastest = !streams_runs();
    // A turn should start only as many lines as the core can wait for at once.
    const double lines_per_step =
        (b_.prefetches_lanes ? 4.0 * kTileRows / b_.rows.most_per_item() : 0) +
        (b_.prefetches_rows ? 24.0 * spread_ / std::max<int64_t>(block_words, kPanelLanes) : 0);
    b_.steps_per_turn =
        lines_per_step == 0
            ? b_.block_depth
            : 2 * std::clamp<int64_t>(static_cast<int64_t>(6 / lines_per_step), 2, 32);
    if (!rows_.segment_offsets.empty()) {
      b_.steps_per_turn = steps_ / std::ssize(rows_.segment_offsets);
      b_.prefetches_rows = false;
    }
  }

  const Product& product_;
  const Machine& machine_;
  Registers registers_;
  const Factor &rows_, &lanes_;
  int group_, spread_;
  int64_t steps_;
  Blocking b_;
};

}  // namespace

int64_t batch_count(const Product& product) {
  int64_t count = 1;
  for (int axis = 0; axis < product.output.rank() - 2; ++axis) count *= product.output.shape[axis];
  return count;
}

Blocking choose_blocking(const Product& product, const Machine& machine) {
  std::vector<DType> elements = {product.in_integers ? DType::s8 : DType::f32};
  if (std::ranges::all_of(product.factors, [](const Factor& factor) {
        return factor.memory.dtype == DType::bf16;
      })) {
    elements.push_back(DType::bf16);
  }
  std::optional<Candidate> best;
  double least_cycles = kImpossible;
  for (const DType element : elements) {
    for (const int lane_factor : {1, 0}) {
      for (const Spread spread : {Spread::one, Spread::quad, Spread::vector}) {
        const Candidate candidate(product, machine, element, lane_factor, spread);
        const double cycles = candidate.cycles();
        if (cycles < least_cycles) least_cycles = cycles, best.emplace(candidate);
      }
    }
  }
  return best->finished();
}

}  // namespace plait::cpu::matmul
