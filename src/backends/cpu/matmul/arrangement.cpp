#include "backends/cpu/matmul/arrangement.hpp"

#include <cstdlib>
#include <limits>

namespace plait::cpu::matmul {
namespace {

constexpr double kImpossible = std::numeric_limits<double>::infinity();

bool is_half(DType dtype) { return dtype == DType::bf16 || dtype == DType::f16; }

}  // namespace

Arrangement Arrangement::cheapest(const Product& product, const Machine& machine) {
  std::vector<DType> elements = {product.in_integers ? DType::s8 : DType::f32};
  if (std::ranges::all_of(product.factors, [](const Factor& factor) {
        return factor.memory.dtype == DType::bf16;
      })) {
    elements.push_back(DType::bf16);
  }
  std::optional<Arrangement> best;
  double least_cycles = kImpossible;
  const auto consider = [&](const Arrangement& candidate) {
    const double cycles = candidate.cycles();
    if (cycles < least_cycles) least_cycles = cycles, best.emplace(candidate);
  };
  for (const DType element : elements) {
    for (const int lane_factor : {1, 0}) {
      for (const Spread spread : {Spread::one, Spread::quad, Spread::vector})
        consider({product, machine, element, lane_factor, spread});
      if (machine.matrix_unit && element != DType::f32)
        consider({product, machine, element, lane_factor, Spread::one, machine.matrix_unit});
    }
  }
  return *best;
}

Arrangement::Arrangement(const Product& product, const Machine& machine, DType element,
                         int lane_factor, Spread spread, const MatrixUnit* unit)
    : product_(product),
      machine_(machine),
      registers_(registers_of(machine.isa)
                     .for_product(product.factors[1 - lane_factor].indices(), spread)),
      rows_(product.factors[1 - lane_factor]),
      lanes_(product.factors[lane_factor]),
      group_(32 / bits_of(element)),
      spread_(registers_.words_of(spread)),
      steps_(ceil_div(rows_.depth(), group_ * spread_)) {
  const auto element_of = [&](int factor) {
    return product.in_integers && factor == 0 ? DType::u8 : element;
  };
  b_.spread = spread, b_.spread_words = spread_;
  b_.matrix_unit = unit;
  if (unit) b_.tile_rows = MatrixBlock::kMostRows, registers_.tile_vectors = kMaxTileVectors;
  b_.tile_lanes = registers_.tile_lanes();
  b_.rows = {1 - lane_factor, element_of(1 - lane_factor), Supply::by_block, rows_.indices(),
             b_.tile_rows};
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

bool Arrangement::may_join_strips() const {
  // A call costs the same for a tile of half the width, which has half the work in each step.
  const int width = registers_.tile_vectors;
  const int64_t most_words = (lane_vectors() <= width ? 160 : 100) * kMaxTileVectors / width;
  // Stored rows are copied several strips at a time.
  const bool at_hand = b_.rows.supply == Supply::in_place || !rows_.reader;
  return at_hand && !b_.matrix_unit && lanes_.segment_offsets.empty() &&
         steps_ * spread_ <= most_words;
}

double Arrangement::cycles() const {
  const bool spreadable = lanes_.panel_stride == 0 && (lanes_.runs_along_depth || !lanes_.reader);
  if (rows_.panel_stride != 0 || (spread_ > 1 && !spreadable)) return kImpossible;
  if (const int64_t segments = std::ssize(rows_.segment_offsets);
      segments > 0 && (b_.rows.supply != Supply::in_place || b_.matrix_unit ||
                       (spread_ > 1 && !rows_.runs_along_depth) ||
                       rows_.depth() / segments % (group_ * spread_) != 0)) {
    return kImpossible;
  }
  if (!lanes_.segment_offsets.empty() && (lanes_.runs_along_depth || spread_ > 1))
    return kImpossible;
  return work_cycles() + row_vectors() * copy_cycles(rows_, b_.rows, false) +
         lane_vectors() * steps_ * copy_cycles(lanes_, b_.lanes, true);
}

void Arrangement::choose_row_supply() {
  constexpr int64_t kLeastSteps = 8;
  const DType stored = rows_.memory.dtype;
  if (stored == b_.rows.element && spread_ == 1 && !b_.matrix_unit &&
      rows_.run_depth % group_ == 0 && rows_.run_depth >= kLeastSteps * group_) {
    b_.rows.supply = Supply::in_place;
    b_.run_steps = rows_.run_depth / group_;
  }
  if (rows_.reader) return;
  // Rows that lie side by side are broadcast from where they are, if a step's lines stay cached.
  if (stored == DType::f32 && b_.rows.element == stored && spread_ == 1 &&
      rows_.index_stride() == 1 && rows_.depth_stride() > 1 &&
      rows_.depth_stride() <= kMostRowStep) {
    b_.rows.supply = Supply::in_place;
    b_.row_step = rows_.depth_stride() * kWordBytes;
  }
  if (rows_.depth_stride() != 1) return;
  // Each tile would copy the ends of its rows again.
  const bool is_ragged = rows_.depth() % (group_ * spread_) != 0;
  if (is_ragged && steps_ < 2 * kLeastSteps && lane_vectors() > registers_.tile_vectors) return;
  if (stored == b_.rows.element) {
    b_.rows.supply = Supply::in_place;
  } else if (b_.arithmetic == Arithmetic::f32 && b_.spread == Spread::vector && is_half(stored)) {
    b_.rows.supply = Supply::in_place;
    b_.arithmetic = stored == DType::f16 ? Arithmetic::f16_rows : Arithmetic::bf16_rows;
  }
}

void Arrangement::choose_lane_supply() {
  if (!lanes_.segment_offsets.empty()) b_.lanes.supply = Supply::in_place;
  if (lanes_.reader || !lanes_.segment_offsets.empty()) return;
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
  const bool may_widen = b_.arithmetic == Arithmetic::f32 && b_.run_steps == 0 && is_half(stored) &&
                         lanes_.indices() >= (packed ? kPanelLanes : registers_.vector_lanes) &&
                         rows_.indices() <= (packed ? kFewRows : kFewRows / 2);
  if (may_widen && lanes_.group == 2 && lanes_.depth() % 2 == 0) {
    b_.lanes.supply = Supply::in_place;
    b_.arithmetic = Arithmetic::bf16_pair_lanes;
    return;
  }
  // One line of each step of a panel falls in few sets of L1. Many rows repay a compact copy.
  if (packed && lanes_.indices() <= 16 && steps_ > 128 && rows_.indices() >= 2048) return;
  if (packed ? lanes_.group != group_ : (group_ != 1 || lanes_.index_stride() != 1)) return;
  // Rows far apart crowd into a few sets of the cache, which matters once they are reused often.
  // So do loads that straddle two lines.
  const int64_t stride = std::abs(lanes_.depth_stride());
  const bool straddles = stride % registers_.vector_lanes != 0 && rows_.indices() > 2 * kFewRows;
  const bool compact = packed || (stride <= 2 * kPanelLanes && !straddles);
  constexpr int64_t kCrowdingStride = 128, kNearStride = 1024;
  const bool spreads = stride % kCrowdingStride != 0 && stride <= kNearStride;
  const int64_t most_rows = spreads ? 2 * kFewRows : kFewRows / 2;
  if (stored == b_.lanes.element && (compact || rows_.indices() <= most_rows)) {
    b_.lanes.supply = Supply::in_place;
  } else if (may_widen) {
    b_.lanes.supply = Supply::in_place;
    b_.arithmetic = stored == DType::f16 ? Arithmetic::f16_lanes : Arithmetic::bf16_lanes;
  }
}

// How slow it is to write the output along a factor's index.
int64_t Arrangement::output_stride(const Side& side) const {
  const int64_t stride = std::abs(product_.output.strides.end()[side.factor - 2]);
  return side.indices == 1 ? std::numeric_limits<int64_t>::max() : stride;
}

void Arrangement::choose_finish() {
  b_.transposes_sums = spread_ > 1 || output_stride(b_.rows) < output_stride(b_.lanes);
  b_.sums_in_output = !b_.transposes_sums && product_.output.dtype == DType::f32 &&
                      product_.output.strides.end()[b_.lanes.factor - 2] == 1;
}

double Arrangement::step_cycles(int64_t rows, int64_t vectors) const {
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
  // Whole vectors of both factors come from L2, unless the lanes are few.
  if (b_.spread == Spread::vector && lanes_.indices() > 8) operations *= 1.15;
  return std::max({operations / 2, (rows + vectors) * 0.6, latency});
}

double Arrangement::finish_cycles() const {
  double finish = b_.transposes_sums ? (spread_ > 1 ? 4 : 10) : 1;
  // Sums that wait through several blocks before they are turned round leave the cache.
  if (b_.transposes_sums && lanes_.indices() > 3 * kPanelLanes) finish += steps_ / 32.0;
  if (product_.epilogue) finish += 1.0 * std::ssize(product_.epilogue->program.code) / spread_;
  const Side& along = b_.transposes_sums ? b_.rows : b_.lanes;
  if (along.indices > 1 && output_stride(along) != 1)
    finish += 1.0 * registers_.vector_lanes / spread_;
  return finish;
}

double Arrangement::unit_cycles() const {
  // A product of tiles takes 16 cycles, and waits a little for its factors.
  constexpr double kProductCycles = 24, kCallCycles = 200, kConfiguringCycles = 500;
  constexpr int64_t kSide = MatrixBlock::kSide;
  const int64_t rows = rows_.indices(), vectors = lane_vectors();
  const double calls = 1.0 * ceil_div(rows, b_.tile_rows) * ceil_div(vectors, kMaxTileVectors);
  return kProductCycles * ceil_div(rows, kSide) * vectors * ceil_div(steps_, kSide) +
         calls * kCallCycles * (steps_ % kSide == 0 ? 1 : 2) + kConfiguringCycles +
         (2 + finish_cycles()) * rows * vectors;
}

double Arrangement::work_cycles() const {
  if (b_.matrix_unit) return unit_cycles();
  const int64_t rows = spread_ > 1 ? round_up(rows_.indices(), kTileRows) : rows_.indices();
  const int64_t vectors = lane_vectors(), width = registers_.tile_vectors;
  const auto strip_cycles = [&](int64_t height) {
    const int64_t whole_tiles = vectors / width;
    return whole_tiles * step_cycles(height, width) + step_cycles(height, vectors % width);
  };
  const int64_t whole_strips = rows / kTileRows;
  const double tiles = static_cast<double>(ceil_div(rows, kTileRows)) * ceil_div(vectors, width);
  const int64_t result_rows = b_.transposes_sums ? lanes_.indices() : rows;
  const bool joins = may_join_strips() && vectors <= width;
  return steps_ * (whole_strips * strip_cycles(kTileRows) + strip_cycles(rows % kTileRows)) +
         tiles * (joins ? 12 : 30) + finish_cycles() * rows * vectors +
         (joins && !b_.transposes_sums ? 1.0 : 4.0) * result_rows + (b_.transposes_sums ? 100 : 0);
}

double Arrangement::copy_cycles(const Factor& factor, const Side& side, bool to_lanes) const {
  if (side.supply == Supply::in_place) return 0;
  const bool along_depth = factor.runs_along_depth || (to_lanes && spread_ > 1);
  const int64_t stride = along_depth ? factor.depth_stride() : factor.index_stride();
  double cycles = factor.reader || (to_lanes && !along_depth) ? 5 : 2;
  if (factor.has_matrix_strides && factor.panel_stride == 0 && stride != 1) {
    cycles += registers_.vector_lanes * group_;
  }
  if (to_lanes && spread_ > 1) return cycles + 1.0 * registers_.vector_lanes / spread_;
  // Transposing costs as much for a part of a square as for the whole.
  const int64_t across = to_lanes ? steps_ : side.indices;
  const double turning =
      5.0 * round_up(across, registers_.vector_lanes) / std::max<int64_t>(across, 1);
  return cycles + (along_depth == to_lanes ? turning : 0) + (along_depth ? 0 : group_ - 1);
}

}  // namespace plait::cpu::matmul
