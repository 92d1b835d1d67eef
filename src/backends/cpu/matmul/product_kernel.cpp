// Walks a product's items, cache blocks and register tiles.
#include <algorithm>
#include <bit>

#include "backends/cpu/matmul/blocking.hpp"
#include "backends/cpu/matmul/finisher.hpp"
#include "backends/cpu/matmul/matrix_run.hpp"
#include "backends/cpu/matmul/packer.hpp"
#include "base/text.hpp"

namespace plait::cpu::matmul {
namespace {

constexpr int kMaxAxes = 8 * sizeof(AxisSet);
constexpr int64_t kWordsPerCopyItem = 8 << 10;

class ProductKernel final : public Kernel {
 public:
  ProductKernel(const Product& product, const Blocking& blocking, Isa isa)
      : b_(blocking),
        batch_(product.output.shape.begin(), product.output.shape.end() - 2),
        batches_(batch_count(product)),
        depth_(product.factors[0].depth()),
        vector_shift_(std::countr_zero<unsigned>(registers_of(isa).vector_lanes)),
        rows_(product.factors[b_.rows.factor], b_.rows.element, b_.spread_words, isa),
        lanes_(product.factors[b_.lanes.factor], b_.lanes.element, b_.spread_words, isa),
        kernels_(
            (product.in_integers ? integer_kernels : real_kernels)(isa, b_.arithmetic, b_.spread)),
        unit_kernels_(b_.matrix_unit ? &matrix_unit_kernels(isa, b_.arithmetic) : nullptr),
        slot_(needs_.slot_bytes),
        finisher_(product, b_, isa, slot_),
        block_copy_bytes_(lanes_.packed_lanes_bytes(b_.block_lanes, b_.block_depth)),
        run_(product, b_, finisher_, block_copy_bytes_) {
    plan_copies(isa);
    if (!b_.sums_in_output) {
      // With one block of depth, sums are finished before the next band overwrites them.
      sums_span_item_ = b_.block_depth < depth_ || b_.ragged_depth > 0;
      const int64_t lanes = sums_span_item_ ? b_.lanes.most_per_item() : b_.block_lanes;
      const int64_t rows = b_.rows.most_per_item();
      sum_stride_ = (ceil_div(lanes * b_.spread_words, 16) | 1) * 16;
      sums_offset_ = slot_.take((sums_span_item_ ? rows : std::min(rows, b_.rows_per_band)) *
                                sum_stride_ * kWordBytes);
    }
    items_ = ceil_div(batches_, b_.batches_per_item) * b_.rows.items * b_.lanes.items;
    needs_.phases.push_back({items_, b_.nanoseconds});
    constexpr const char* kSupplies[] = {"in place", "copied by block", "copied up front"};
    needs_.name =
        text(product.name, ", ", b_.matrix_unit ? "AMX " : "", b_.lanes.element, ": ",
             b_.rows.indices, " rows ", kSupplies[static_cast<int>(b_.rows.supply)], " x ",
             b_.lanes.indices, " lanes ", lanes_.factor().panel_stride != 0 ? "packed, " : "",
             kSupplies[static_cast<int>(b_.lanes.supply)], ", ", b_.rows.items, " x ",
             b_.lanes.items, " items");
  }

  void run(int phase, int64_t item, const Frame& frame) const override {
    if (phase == 0 && copy_depth_ > 0) return copy_up_front(item, frame);
    Place place;
    locate(item, frame, place);
    const int64_t end = std::min(batches_, place.batch + b_.batches_per_item);
    while (true) {
      run_.start(place.run, matrices_at_once(place, end), frame.buffers, place.origin);
      multiply_item(item, place, frame);
      place.batch += place.run.matrices;
      if (place.batch == end) break;
      place.origin[run_.axis()] += place.run.matrices - 1;
      for (size_t axis = batch_.size() - 1; ++place.origin[axis] == batch_[axis]; --axis)
        place.origin[axis] = 0;
      locate_sources(frame, place);
    }
    if (b_.matrix_unit) b_.matrix_unit->release();
  }

 private:
  // One item's share of one matrix of the batch.
  struct Place {
    int64_t batch;
    Band band;
    Source rows, lanes;
    int64_t origin[kMaxAxes];
    MatrixRun::Current run;  // This matrix and those that follow it take each tile in turn.
  };

  // The lanes of one block, ready for the tiles.
  struct ReadyLanes {
    Lanes lanes;
    int64_t words;
    int64_t tail_start;  // From here on, the lanes are `tail`, and the tiles are plain ones.
    Lanes tail;
  };

  // A Tile's, at the first lane of a strip.
  struct Results {
    float* sums;
    const float* addend = nullptr;
    uint16_t* narrow_sums = nullptr;
  };

  void plan_copies(Isa isa) {
    const bool halves =
        b_.arithmetic == Arithmetic::f16_lanes || b_.arithmetic == Arithmetic::bf16_lanes;
    const bool narrow = halves || b_.arithmetic == Arithmetic::bf16_pair_lanes;
    lane_bytes_ = halves ? 2 : kWordBytes;
    tail_kernels_ = narrow ? &real_kernels(isa, Arithmetic::f32, b_.spread) : &kernels_;
    // Tiles read whole vectors, which a plain matrix may not have.
    const Factor& lanes = lanes_.factor();
    tail_unit_ = lanes.panel_stride != 0 || !lanes.segment_offsets.empty() ? 1 : 1 << vector_shift_;
    copies_tail_ = b_.lanes.supply == Supply::in_place && b_.spread_words == 1 &&
                   b_.lanes.indices % tail_unit_ != 0;
    if (b_.rows.supply == Supply::by_block) {
      rows_offset_ = slot_.take(rows_.packed_rows_bytes(b_.rows_per_copy, b_.block_depth));
    }
    if (b_.lanes.supply == Supply::by_block || copies_tail_) {
      lanes_offset_ =
          slot_.take(copies_tail_ ? lanes_.packed_lanes_bytes(kPanelLanes, b_.block_depth)
                                  : block_copy_bytes_ * run_.most_matrices());
    }
    if (b_.rows.supply != Supply::in_place || b_.lanes.supply != Supply::in_place || copies_tail_) {
      staging_offset_ = slot_.take(kStagingBytes);
    }
    if (b_.rows.supply != Supply::up_front && b_.lanes.supply != Supply::up_front) return;
    const bool of_rows = b_.rows.supply == Supply::up_front;
    const int64_t indices = (of_rows ? b_.rows : b_.lanes).indices;
    needs_.workspace_bytes = of_rows ? rows_.packed_rows_bytes(indices, depth_)
                                     : lanes_.packed_lanes_bytes(indices, depth_);
    copy_depth_ = round_up(kWordsPerCopyItem / std::min<int64_t>(indices, kPanelLanes), 64);
    needs_.phases.push_back({ceil_div(indices, kPanelLanes) * ceil_div(depth_, copy_depth_),
                             static_cast<double>(needs_.workspace_bytes) / 24});
  }

  int64_t matrices_at_once(const Place& place, int64_t end) const {
    if (run_.most_matrices() == 1) return 1;
    const int64_t count = std::min(
        {run_.most_matrices(), end - place.batch, batch_[run_.axis()] - place.origin[run_.axis()]});
    // Ragged lanes at the end of their memory are copied, a matrix at a time.
    const Block whole{0, round_up(b_.lanes.indices, tail_unit_), 0, depth_};
    const bool can_read =
        !copies_tail_ || (lanes_.can_read(place.lanes, whole) &&
                          lanes_.can_read(run_.lanes_after(place.lanes, count - 1), whole));
    return can_read ? count : 1;
  }

  Rows shared_rows(const Frame& frame, const Block& block) const {
    const Rows all = rows_.packed_rows(frame.workspace, depth_);
    return {all[block.index] + rows_.steps_of(block.depth) * b_.spread_words * kWordBytes,
            all.stride};
  }

  Lanes shared_lanes(const Frame& frame, const Block& block) const {
    Lanes lanes = lanes_.packed_lanes(frame.workspace, b_.lanes.indices, depth_);
    lanes.data += block.index * b_.spread_words / kPanelLanes * lanes.panel_stride +
                  lanes_.steps_of(block.depth) * lanes.step;
    return lanes;
  }

  void copy_up_front(int64_t item, const Frame& frame) const {
    static constexpr int64_t kFirstBatch[kMaxAxes] = {};
    const bool of_rows = b_.rows.supply == Supply::up_front;
    const Packer& packer = of_rows ? rows_ : lanes_;
    const int64_t parts = ceil_div(depth_, copy_depth_);
    const int64_t index = item / parts * kPanelLanes, depth = item % parts * copy_depth_;
    const Block block{index, std::min<int64_t>(kPanelLanes, packer.factor().indices() - index),
                      depth, std::min(copy_depth_, depth_ - depth)};
    const Source source = packer.source(frame.buffers, kFirstBatch);
    std::byte* staging = frame.slot + staging_offset_;
    if (of_rows) return packer.pack_rows(source, block, shared_rows(frame, block), staging);
    packer.pack_lanes(source, block, shared_lanes(frame, block), staging);
  }

  void locate(int64_t item, const Frame& frame, Place& place) const {
    place.batch = 0, place.band = {0, b_.rows.indices, 0, b_.lanes.indices};
    if (items_ > 1) {
      const int64_t per_matrix = b_.rows.items * b_.lanes.items, within = item % per_matrix;
      const int64_t row_item =
          b_.lanes_vary_fastest ? within / b_.lanes.items : within % b_.rows.items;
      const int64_t lane_item =
          b_.lanes_vary_fastest ? within % b_.lanes.items : within / b_.rows.items;
      const int64_t row = b_.rows.item_start(row_item), lane = b_.lanes.item_start(lane_item);
      place.batch = item / per_matrix * b_.batches_per_item;
      place.band = {row, b_.rows.item_start(row_item + 1) - row, lane,
                    b_.lanes.item_start(lane_item + 1) - lane};
    }
    int64_t rest = place.batch;
    for (int axis = static_cast<int>(batch_.size()) - 1; axis >= 0; --axis) {
      place.origin[axis] = rest == 0 ? 0 : rest % batch_[axis];
      rest = rest == 0 ? 0 : rest / batch_[axis];
    }
    locate_sources(frame, place);
  }

  void locate_sources(const Frame& frame, Place& place) const {
    place.rows = rows_.source(frame.buffers, place.origin);
    place.lanes = lanes_.source(frame.buffers, place.origin);
  }

  // The block of an item's lanes that starts at `lane` and `depth`.
  Block lane_block(const Band& item, int64_t lane, int64_t depth) const {
    const int64_t whole = depth_ - b_.ragged_depth;
    // An item may start within a packed panel, whose rest is then a block.
    const int64_t skipped = lanes_.factor().panel_stride != 0 ? lane % kPanelLanes : 0;
    const int64_t most =
        skipped > 0 ? std::min(b_.block_lanes, kPanelLanes - skipped) : b_.block_lanes;
    return {lane, std::min(most, item.lane + item.lanes - lane), depth,
            std::min(b_.block_depth, (depth < whole ? whole : depth_) - depth)};
  }

  // Moves on to the item's next block, if it has one. Deep blocks follow their panels down, and
  // shallow ones follow their runs across.
  bool advance(const Band& item, Block& block) const {
    const bool more_lanes = block.index + block.indices < item.lane + item.lanes;
    const bool more_depth = block.depth + block.depths < depth_;
    if (!more_lanes && !more_depth) return false;
    if (b_.depth_varies_fastest ? more_depth : !more_lanes) {
      block = lane_block(item, b_.depth_varies_fastest ? block.index : item.lane,
                         block.depth + block.depths);
    } else {
      block =
          lane_block(item, block.index + block.indices, b_.depth_varies_fastest ? 0 : block.depth);
    }
    return true;
  }

  Prefetcher prefetch_lanes(const Frame& frame, const Place& place, const Block& block) const {
    if (b_.lanes.supply != Supply::up_front) return lanes_.prefetcher(place.lanes, block);
    const Lanes lanes = shared_lanes(frame, block);
    return Prefetcher::of(lanes.data, ceil_div(block.indices * b_.spread_words, kPanelLanes),
                          lanes_.steps_of(block.depths) * lanes.step, lanes.panel_stride);
  }

  Prefetcher prefetch_rows(const Frame& frame, const Place& place, const Block& block) const {
    if (b_.rows.supply != Supply::up_front) return rows_.prefetcher(place.rows, block);
    const Rows rows = shared_rows(frame, block);
    return Prefetcher::of(rows.data, block.indices,
                          rows_.steps_of(block.depths) * b_.spread_words * kWordBytes, rows.stride);
  }

  // A task usually goes on to the next item, so its first block is worth fetching.
  Prefetcher prefetch_next_item(int64_t item, const Place& place, const Block& last,
                                const Frame& frame) const {
    if (item + 1 == items_ || b_.batches_per_item > 1) return {};
    Place next;
    locate(item + 1, frame, next);
    const Block first = lane_block(next.band, next.band.lane, 0);
    if (next.lanes.offset == place.lanes.offset && first.index == last.index && last.depth == 0)
      return {};
    return prefetch_lanes(frame, next, first);
  }

  void multiply_item(int64_t item, Place& place, const Frame& frame) const {
    Block block = lane_block(place.band, place.band.lane, 0);
    for (bool more = true; more;) {
      Block next = block;
      more = advance(place.band, next);
      Tile tile;
      tile.matrix_unit = b_.matrix_unit;
      if (b_.prefetches_lanes) {
        tile.next_lanes = more ? prefetch_lanes(frame, place, next)
                               : prefetch_next_item(item, place, block, frame);
      }
      multiply_block(place, block, tile, frame);
      block = next;
    }
  }

  ReadyLanes prepare_lanes(const Place& place, const Block& block, const Frame& frame) const {
    const int64_t words = block.indices * b_.spread_words;
    if (b_.lanes.supply == Supply::up_front) return {shared_lanes(frame, block), words, words, {}};
    const auto copy = [&](const Block& part, int64_t matrix = 0) {
      const Lanes lanes = lanes_.packed_lanes(
          frame.slot + lanes_offset_ + matrix * block_copy_bytes_, part.indices, part.depths);
      lanes_.pack_lanes(run_.lanes_after(place.lanes, matrix), part, lanes,
                        frame.slot + staging_offset_);
      return lanes;
    };
    if (b_.lanes.supply == Supply::by_block) {
      const Lanes first = copy(block);
      for (int64_t matrix = 1; matrix < place.run.matrices; ++matrix) copy(block, matrix);
      return {first, words, words, {}};
    }
    ReadyLanes ready{lanes_.lanes_in_place(place.lanes, block), words, words, {}};
    if (!copies_tail_ || block.index + block.indices < b_.lanes.indices) return ready;
    // Lanes past the end of a row are never stored, so all that matters is that they can be read.
    const Block whole{block.index, (words + tail_unit_ - 1) & -tail_unit_, block.depth,
                      block.depths};
    if (!lanes_.can_read(place.lanes, whole)) {
      ready.tail_start = words & -b_.tile_lanes;
      ready.tail = copy(
          {block.index + ready.tail_start, words - ready.tail_start, block.depth, block.depths});
    }
    return ready;
  }

  // `strip` is `offset` rows into the item, which has `rows_left` from there on.
  ConstRows prepare_rows(const Place& place, const Block& strip, int64_t offset,
                         const Frame& frame) const {
    if (b_.rows.supply == Supply::in_place) return rows_.rows_in_place(place.rows, strip);
    if (b_.rows.supply == Supply::up_front) return shared_rows(frame, strip);
    const Rows copy = rows_.packed_rows(frame.slot + rows_offset_, strip.depths);
    const int64_t within = b_.rows_per_copy == b_.tile_rows ? 0 : offset % b_.rows_per_copy;
    if (within == 0) {
      const int64_t rows = std::min(b_.rows_per_copy, place.band.rows - offset);
      rows_.pack_rows(place.rows, {strip.index, rows, strip.depth, strip.depths}, copy,
                      frame.slot + staging_offset_);
    }
    return {copy[within], copy.stride};
  }

  // A strip of one or two rows would wait for its own sums, so it takes two from the one before.
  int64_t strip_height(int64_t rows_left) const {
    if (b_.matrix_unit) return std::min(rows_left, b_.tile_rows);
    const bool evens =
        b_.spread_words == 1 && b_.rows.supply != Supply::by_block && rows_left <= kTileRows + 2;
    return rows_left <= kTileRows ? rows_left : evens ? kTileRows - 2 : kTileRows;
  }

  // Spreads a prefetcher's lines over the strips of `rows` rows.
  void pace(Prefetcher& prefetcher, int64_t strip_steps, int64_t rows, const Tile& tile) const {
    if (prefetcher.lines_left == 0) return;
    prefetcher.lines_per_turn = ceil_div(prefetcher.lines_left * tile.steps_per_turn,
                                         strip_steps * ceil_div(rows, b_.tile_rows));
  }

  // At the item's first row. Sets the tile's strides to match.
  Results locate_results(const Place& place, const Block& block, Tile& tile,
                         const Frame& frame) const {
    const auto corner = [&]<class T>(const LaneOperand& operand, T*& at, int64_t& stride) {
      stride = operand.row_stride();
      at = operand.matrix<T>(frame.buffers, place.origin) + place.band.row * stride + block.index;
    };
    Results results{reinterpret_cast<float*>(frame.slot + sums_offset_)};
    tile.sum_stride = sum_stride_;
    if (const auto& output = finisher_.sums()) {
      corner(*output, results.sums, tile.sum_stride);
    } else if (sums_span_item_) {
      results.sums += (block.index - place.band.lane) * b_.spread_words;
    }
    tile.addend_stride = tile.sum_stride;
    if (block.depth > 0) {
      results.addend = results.sums;
    } else if (const auto& input = finisher_.addend()) {
      corner(*input, results.addend, tile.addend_stride);
    }
    if (const auto& output = finisher_.narrow_sums();
        output && block.depth + block.depths == depth_) {
      corner(*output, results.narrow_sums, tile.narrow_stride);
      tile.narrow_type = output->dtype();
    }
    return results;
  }

  void multiply_block(Place& place, const Block& block, Tile& tile, const Frame& frame) const {
    const Band& item = place.band;
    const ReadyLanes lanes = prepare_lanes(place, block, frame);
    const bool last = block.depth + block.depths == depth_;
    tile.steps = rows_.steps_of(block.depths);
    tile.ragged_bytes = b_.rows.supply == Supply::in_place ? rows_.ragged_bytes(block.depths) : 0;
    tile.steps_per_turn = b_.steps_per_turn;
    if (const Dims& offsets = rows_.factor().segment_offsets; !offsets.empty())
      tile.segment_offsets = offsets.data();
    if (const Dims& offsets = lanes_.factor().segment_offsets; !offsets.empty())
      tile.lane_offsets = offsets.data();
    DepthRun runs[kMostBlockRuns];
    // The rows of a tile that has runs are never read.
    if (b_.run_steps > 0) tile.runs = runs, tile.rows = frame.slot;
    tile.row_step = b_.row_step;
    const int64_t strip_steps = b_.prefetches_rows || b_.prefetches_lanes
                                    ? tile.steps * ceil_div(lanes.words, b_.tile_lanes)
                                    : 0;
    pace(tile.next_lanes, strip_steps, item.rows, tile);

    const Results results = locate_results(place, block, tile, frame);
    Streams streams;
    if (last || (b_.sums_in_output && item.rows > kFewRows)) {
      finisher_.locate_streams(frame.buffers, place.origin,
                               {item.row, item.rows, block.index, block.indices}, streams);
    }

    // What a call stores is prefetched just before it, which works for a few lines only.
    // The tiles of a wide strip come back to the same rows, while those are in L1.
    constexpr int64_t kStreamedSums = 512, kWideStrips = 8;
    const int64_t most_strips = !b_.joins_strips    ? 1
                                : streams.count > 0 ? kStreamedSums / kTileRows / lanes.words
                                : lanes.words > b_.tile_lanes ? kWideStrips
                                                              : item.rows;
    // Rows [located, even_end) are as far apart as those that were last located.
    int64_t located = 0, even_end = b_.run_steps > 0 ? 0 : item.rows;
    for (int64_t start = 0, next_prefetch = 0; start < item.rows; start += b_.rows_per_band) {
      const int64_t end = std::min(item.rows, start + b_.rows_per_band);
      float* band_sums =
          results.sums + (b_.sums_in_output || sums_span_item_ ? start * tile.sum_stride : 0);
      for (int64_t r = start; r < end; r += tile.strips * tile.row_count) {
        const Block strip{item.row + r, strip_height(end - r), block.depth, block.depths};
        if (b_.run_steps == 0) {
          const ConstRows rows = prepare_rows(place, strip, r, frame);
          tile.rows = rows.data, tile.row_stride = rows.stride;
          if (b_.rows.supply == Supply::by_block && b_.joins_strips)
            even_end = round_up(r + 1, b_.rows_per_copy);
        } else if (r + strip.indices > even_end) {
          const auto found =
              rows_.factor().reader->locate_runs(place.rows, strip, b_.run_steps, runs);
          located = r, even_end = r + found.even_indices;
          tile.row_stride = found.stride, tile.run_count = found.count;
        }
        tile.run_shift = (r - located) * tile.row_stride;
        tile.row_count = strip.indices;
        const int64_t even_strips = (std::min(end, even_end) - r) / kTileRows;
        tile.strips = strip.indices < kTileRows
                          ? 1
                          : std::max<int64_t>(std::min(even_strips, most_strips), 1);
        if (b_.prefetches_rows && r >= next_prefetch) {
          const int64_t ahead = b_.rows_per_prefetch, next = strip.index + ahead;
          const int64_t count = std::clamp<int64_t>(b_.rows.indices - next, 0, ahead);
          tile.next_rows = prefetch_rows(frame, place, {next, count, block.depth, block.depths});
          pace(tile.next_rows, strip_steps, std::min(ahead, item.rows - r), tile);
          next_prefetch += ahead;
        }
        multiply_strip(
            tile, lanes,
            {band_sums + (r - start) * tile.sum_stride,
             results.addend ? results.addend + r * tile.addend_stride : nullptr,
             results.narrow_sums ? results.narrow_sums + r * tile.narrow_stride : nullptr},
            streams, r, place.run);
      }
      if (last && finisher_.has_work()) {
        finisher_.finish(frame, place.origin,
                         {item.row + start, end - start, block.index, block.indices}, band_sums,
                         tile.sum_stride);
      }
    }
  }

  void multiply_strip(Tile& tile, const ReadyLanes& ready, const Results& results,
                      const Streams& streams, int64_t row, MatrixRun::Current& run) const {
    for (int64_t lane = 0; lane < ready.words; lane += b_.tile_lanes) {
      const bool in_tail = lane >= ready.tail_start;
      const Lanes& lanes = in_tail ? ready.tail : ready.lanes;
      tile.lanes = lanes.data;
      if (!in_tail)
        tile.lanes += lane / kPanelLanes * lanes.panel_stride + lane % kPanelLanes * lane_bytes_;
      tile.lane_step = lanes.step;
      tile.lane_count = std::min(b_.tile_lanes, ready.words - lane);
      tile.sums = results.sums + lane;
      tile.addend = results.addend ? results.addend + lane : nullptr;
      tile.narrow_sums = results.narrow_sums ? results.narrow_sums + lane : nullptr;
      // A tile touches these only at its end, so there is time to fetch them first.
      streams.prefetch(row, tile.strips * tile.row_count, lane, tile.lane_count);
      const KernelsByWidth& kernels =
          unit_kernels_ ? *unit_kernels_
                        : (in_tail ? *tail_kernels_ : kernels_).of[tile.row_count - 1];
      run_.multiply(kernels[(tile.lane_count - 1) >> vector_shift_], tile, run);
    }
  }

  Blocking b_;
  Dims batch_;
  int64_t batches_, depth_;
  int vector_shift_;
  Packer rows_, lanes_;
  const MicroKernels& kernels_;
  const KernelsByWidth* unit_kernels_;
  Carver slot_;
  Finisher finisher_;
  int64_t block_copy_bytes_;  // Of the lanes of one matrix.
  MatrixRun run_;
  const MicroKernels* tail_kernels_ = nullptr;
  int64_t items_ = 1, tail_unit_ = 1, lane_bytes_ = kWordBytes, copy_depth_ = 0, sum_stride_ = 0;
  int64_t rows_offset_ = 0, lanes_offset_ = 0, staging_offset_ = 0, sums_offset_ = 0;
  bool copies_tail_ = false, sums_span_item_ = false;
};

}  // namespace

KernelPtr make_product_kernel(Product product, const Machine& machine) {
  fold_batches(product);
  return std::make_unique<ProductKernel>(product, choose_blocking(product, machine), machine.isa);
}

}  // namespace plait::cpu::matmul
