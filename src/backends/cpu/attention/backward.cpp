// Attention's backward pass. It recomputes the probabilities tile by tile from the saved
// log-sum-exp, laid out as in the forward kernel: queries across the lanes.
#include <cmath>

#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/attention/flush_subnormals.hpp"
#include "backends/cpu/attention/kv_reader.hpp"
#include "backends/cpu/attention/query_block.hpp"

namespace plait::cpu {
namespace attention {
namespace {

constexpr int64_t kTileKeys = 64, kMergeKeys = 128;
constexpr int64_t kMaxGroupBlocks = 4, kGroupStateBytes = 384 << 10;

// With too few units for the threads, the queries of each are dealt to several items. Each then has
// its own dK and dV to clear and to add up, at about a twentieth of a unit's cost.
int64_t splits_for(const Geometry& geometry, int nthr) {
  const auto cost = [&](int64_t splits) {
    return static_cast<double>(ceil_div(geometry.units * splits, nthr)) * (1.0 / splits + 0.05);
  };
  int64_t best = 1;
  for (int64_t splits = 2; splits <= std::min<int64_t>(geometry.blocks / 2, 32); ++splits) {
    if (cost(splits) < cost(best)) best = splits;
  }
  return best;
}

enum Result : uint8_t { kDq, kDk, kDv, kDs };

class Backward final : public Kernel {
 public:
  Backward(const KernelRequest& request, const ir::AttentionBackward& op)
      : simd_(request.options.isa),
        inputs_(request.step.inputs),
        outputs_(request.step.outputs),
        k_(inputs_[1]),
        v_(inputs_[2]),
        geometry_(q().shape, inputs_[1].shape.end()[-2],
                  op.group_axis < 0 ? 0 : axis_bit(op.group_axis), simd_.lanes),
        modifier_(op.modifier, std::span(inputs_).subspan(6), geometry_, true, request.options.isa),
        weights_(op.weights, std::span(inputs_).subspan(6), geometry_, true, request.options.isa),
        gradient_(op.gradient, std::span(inputs_).subspan(6), geometry_, true, request.options.isa),
        width_(kBlockVectors * simd_.lanes),
        k_stride_(padded_stride(k_.depth())),
        v_stride_(padded_stride(v_.depth())) {
    if (op.bf16_products) simd_.matrix_unit = matrix_unit_for(request.options, geometry_);
    in_pairs_ = simd_.matrix_unit || (op.bf16_products && prefers_pairs(request.options));
    outputs_.resize(4, Operand{.buffer = -1});
    const int64_t keys = geometry_.keys;
    tile_keys_ = keys <= 128 ? keys : round_up(ceil_div(keys, ceil_div(keys, kTileKeys)), 2);
    skips_ = !wants(kDs) && weights_.is_linear() && gradient_.is_linear();
    block_floats_ = (2 * k_.depth() + v_.depth() + k_stride_ + v_stride_) * width_;
    splits_ = splits_for(geometry_, request.options.nthr);
    group_blocks_ = std::clamp<int64_t>(kGroupStateBytes / (block_floats_ * 4), 1, kMaxGroupBlocks);
    sums_floats_ = keys * (k_stride_ + v_stride_);

    Carver slot(needs_.slot_bytes);
    blocks_offset_ = slot.take(group_blocks_ * block_floats_ * 4);
    for (int64_t& offset : tile_offsets_) offset = slot.take(tile_keys_ * width_ * 4);
    sums_offset_ = slot.take(splits_ == 1 ? sums_floats_ * 4 : 0);
    k_.reserve(tile_keys_, slot);
    v_.reserve(tile_keys_, slot);
    k_again_.reserve(in_pairs_ ? tile_keys_ : 0, slot);
    if (simd_.matrix_unit) k_again_.reserve_rows_of_key_pairs(tile_keys_, slot);
    for (Modifier* program : {&modifier_, &weights_, &gradient_}) {
      program->reserve(tile_keys_, width_, slot);
    }

    needs_.name = "attention backward" + method_of(simd_, in_pairs_);
    const double products =
        1.0 * geometry_.units * geometry_.rows() * keys * (k_.depth() + v_.depth());
    needs_.phases = {{geometry_.units * splits_, geometry_.units * 500.0 + products / simd_.lanes}};
    if (splits_ == 1) return;
    needs_.workspace_bytes = geometry_.units * splits_ * sums_floats_ * 4;
    needs_.phases.push_back({geometry_.units * ceil_div(keys, kMergeKeys),
                             static_cast<double>(needs_.workspace_bytes) * 0.05});
  }

  void run(int phase, int64_t item, const Frame& frame) const override {
    const FlushSubnormals flush;
    if (phase == 1) return merge(item, frame);
    Site site(geometry_, simd_, frame.buffers, item / splits_);
    float* sums = splits_ == 1 ? floats_at(frame.slot, sums_offset_)
                               : floats_at(frame.workspace, item * sums_floats_ * 4);

    Lookahead ahead;
    Item state{site,
               frame.slot,
               sums,
               ahead,
               {modifier_, site, frame.slot},
               {weights_, site, frame.slot},
               {gradient_, site, frame.slot}};
    // Dealing the blocks round gives every split the same mix of short and long causal rows.
    for (int64_t next = item % splits_; next < geometry_.blocks;) {
      Block blocks[kMaxGroupBlocks];
      int64_t count = 0;
      for (; count < group_blocks_ && next < geometry_.blocks; ++count, next += splits_) {
        load(state, block_at(next), count, blocks[count]);
      }
      run_group(state, std::span(blocks, count), next, item);
    }
    if (simd_.matrix_unit) simd_.matrix_unit->release();
    clear_sums(state, geometry_.keys);
    if (splits_ == 1) write_sums(site, sums, {state.written, geometry_.keys});
  }

 private:
  struct Block : QueryBlock {
    Tile q_across, d_out_across, dq_across;  // A query to a lane.
    Tile q, d_out;                           // A query to a row.
    alignas(64) float lse[kMaxBlockRows], delta[kMaxBlockRows];
  };

  struct KeyTile {
    Span keys;
    Factor k{}, v{}, k_by_keys{};
  };

  struct Item {
    Site& site;
    std::byte* slot;
    float* sums;
    Lookahead& ahead;
    Modifier::Bound modifier, weights, gradient;
    int64_t cleared = 0, written = 0;  // The keys whose sums have been, from the first on.
  };

  const Operand& q() const { return inputs_[0]; }
  const Operand& d_out() const { return inputs_[3]; }
  bool wants(Result result) const { return outputs_[result].buffer >= 0; }
  int64_t words(int64_t count) const { return in_pairs_ ? ceil_div(count, 2) : count; }

  // The block with the most keys comes last, so that its pass can write out dK and dV as it goes.
  Span block_at(int64_t position) const { return geometry_.block(geometry_.blocks - 1 - position); }

  void clear_sums(Item& item, int64_t end) const {
    if (end <= item.cleared) return;
    const Tile fresh = sums_for(kDk, item.sums, {std::exchange(item.cleared, end), end});
    std::fill_n(fresh.data, fresh.rows * fresh.stride, 0.0f);
  }

  // A key's dK is followed by its dV.
  Tile sums_for(Result result, float* sums, Span keys) const {
    const int64_t stride = k_stride_ + v_stride_;
    return {sums + keys.begin * stride + (result == kDv ? k_stride_ : 0), stride, keys.size(),
            result == kDv ? v_.depth() : k_.depth()};
  }

  void load(const Item& item, Span rows, int64_t place, Block& block) const {
    Site& site = item.site;
    block.start(rows, item.modifier, geometry_, skips_);
    float* next = floats_at(item.slot, blocks_offset_) + place * block_floats_;
    const auto take = [&](int64_t floats) { return std::exchange(next, next + floats * width_); };
    block.q_across = fetch_across_lanes(site, q(), rows, take(k_.depth()));
    block.d_out_across = fetch_across_lanes(site, d_out(), rows, take(v_.depth()));
    block.dq_across = {take(k_.depth()), width_, k_.depth(), rows.size()};
    std::fill_n(block.dq_across.data, k_.depth() * width_, 0.0f);
    block.q = {take(k_stride_), k_stride_, rows.size(), k_.depth()};
    block.d_out = {take(v_stride_), v_stride_, rows.size(), v_.depth()};
    site.fetch(q(), {rows, 0, block.q, false});
    site.fetch(d_out(), {rows, 0, block.d_out, false});
    fetch_across_lanes(site, inputs_[4], rows, block.lse);
    fetch_across_lanes(site, inputs_[5], rows, block.delta);
    for (const Tile& tile : {block.q_across, block.d_out_across, block.q, block.d_out}) {
      if (in_pairs_) simd_.pair_rows(tile, tile.data);
    }
  }

  void run_group(Item& item, std::span<Block> blocks, int64_t next_block,
                 int64_t item_number) const {
    Site& site = item.site;
    Span live;
    for (const Block& block : blocks) live = live | block.live_keys();
    const bool writes = splits_ == 1 && next_block >= geometry_.blocks;
    announce_after(item, blocks, next_block, item_number);
    for (int64_t key = live.begin - live.begin % 2; key < live.end; key += tile_keys_) {
      KeyTile tile{{key, std::min(live.end, key + tile_keys_)}};
      const Span next_keys = live & Span{tile.keys.end, tile.keys.end + tile_keys_};
      for (const Result result : {kDk, kDv}) {
        if (!writes || !wants(result)) continue;
        announce(site.at_key(outputs_[result], key), tile.keys.size(),
                 outputs_[result].shape.back(), item.ahead);
      }
      const Tile next_sums = sums_for(kDk, item.sums, next_keys);
      announce(strided(next_sums), next_sums.rows, next_sums.stride, item.ahead);
      k_.announce(site, next_keys, item.ahead);
      v_.announce(site, next_keys, item.ahead);
      clear_sums(item, tile.keys.end);
      for (Block& block : blocks) {
        modifier_.announce(site, block.rows, next_keys, item.ahead);
        block.for_each_piece(
            tile.keys, [&](Span rows, Span keys) { add_piece(item, block, rows, tile, keys); });
      }
      if (writes)
        write_sums(site, item.sums, {std::exchange(item.written, tile.keys.end), tile.keys.end});
    }
    for (const Block& block : blocks)
      site.store({block.rows, 0, block.dq_across, true}, outputs_[kDq]);
  }

  // What this group writes, and what the next one reads first.
  void announce_after(const Item& item, std::span<const Block> blocks, int64_t next_block,
                      int64_t item_number) const {
    for (const Block& block : blocks) {
      item.site.announce(outputs_[kDq], block.rows, {0, k_.depth()}, item.ahead);
    }
    if (next_block >= geometry_.blocks) {
      if (++item_number == geometry_.units * splits_) return;
      next_block = item_number % splits_;
    }
    Site next(geometry_, simd_, item.site.buffers, item_number / splits_);
    for (int64_t i = 0; i < group_blocks_ && next_block < geometry_.blocks;
         ++i, next_block += splits_) {
      next.announce(q(), block_at(next_block), {0, k_.depth()}, item.ahead);
      next.announce(d_out(), block_at(next_block), {0, v_.depth()}, item.ahead);
    }
    k_.announce(next, {0, tile_keys_}, item.ahead);
    v_.announce(next, {0, tile_keys_}, item.ahead);
  }

  void read(const Item& item, KeyTile& tile) const {
    if (in_pairs_) {
      tile.k = k_.channel_pairs(item.site, tile.keys, item.slot);
      tile.v = v_.channel_pairs(item.site, tile.keys, item.slot);
      tile.k_by_keys = k_again_.key_pairs(item.site, tile.keys, item.slot);
    } else {
      tile.k = factor(k_.expand(item.site, tile.keys, item.slot));
      tile.k_by_keys = tile.k.transposed();
      tile.v = v_.has_rows_of(DType::f32) ? v_.in_place(item.site, tile.keys.begin)
                                          : factor(v_.expand(item.site, tile.keys, item.slot));
    }
  }

  void add_piece(const Item& item, Block& block, Span rows, KeyTile& tile, Span keys) const {
    const int64_t lane = rows.begin - block.rows.begin, key = keys.begin - tile.keys.begin;
    const Patch p{rows,
                  keys.begin,
                  {floats_at(item.slot, tile_offsets_[0]), width_, keys.size(), rows.size()},
                  true};
    const Patch ds = p.on(floats_at(item.slot, tile_offsets_[1]));
    const Survey survey = item.modifier.survey(p, block.ranges);
    if (skips_ && survey.is_negligible(block.lse + lane, rows.size())) return;
    if (!tile.k.data) read(item, tile);

    const float scale = item.modifier.compute(p, block.ranges, survey, [&](const Finish& finish) {
      simd_.product(in_pairs_, tile.k.from(key), factor(block.q_across).from(0, lane),
                    words(k_.depth()), p.tile, finish, item.ahead);
    });
    simd_.probabilities(p.tile, scale, block.lse + lane);
    simd_.product(in_pairs_, tile.v.from(key), factor(block.d_out_across).from(0, lane),
                  words(v_.depth()), ds.tile, {}, item.ahead);
    const bool folds_scale = gradient_.only_scales() && !wants(kDs);
    simd_.score_gradient(ds.tile, item.weights.apply(ds), p.tile.data, block.delta + lane,
                         folds_scale ? item.gradient.scale() : 1);
    if (wants(kDs)) item.site.store(ds, outputs_[kDs]);
    if (!folds_scale) item.gradient.apply_fully(ds);

    // These two sum over the queries, which narrowing the rows pairs up.
    const auto add_to = [&](Result result, const Tile& scores, const Tile& other, float by) {
      simd_.product(in_pairs_, in_pairs_ ? narrow_rows(simd_, scores) : factor(scores),
                    factor(other).from(words(lane)), words(rows.size()),
                    sums_for(result, item.sums, keys), {Finish::add, by}, item.ahead);
    };
    if (wants(kDv)) add_to(kDv, p.tile, block.d_out, item.weights.apply_again(p));
    if (in_pairs_) simd_.pair_rows(ds.tile, p.tile.data);
    const Tile dq{block.dq_across.data + lane, width_, k_.depth(), rows.size()};
    simd_.product(in_pairs_, tile.k_by_keys.from(0, words(key)),
                  factor(in_pairs_ ? p.tile : ds.tile), words(keys.size()), dq, {Finish::add},
                  item.ahead);
    if (wants(kDk)) add_to(kDk, ds.tile, block.q, 1);
  }

  void write_sums(const Site& site, float* sums, Span keys) const {
    for (const Result result : {kDk, kDv}) {
      if (wants(result))
        simd_.store(sums_for(result, sums, keys), site.at_key(outputs_[result], keys.begin));
    }
  }

  void merge(int64_t item, const Frame& frame) const {
    const int64_t chunks = ceil_div(geometry_.keys, kMergeKeys), unit = item / chunks;
    const int64_t first = item % chunks * kMergeKeys;
    const Span keys{first, std::min(geometry_.keys, first + kMergeKeys)};
    float* sums = floats_at(frame.workspace, unit * splits_ * sums_floats_ * 4);
    Tile total = sums_for(kDk, sums, keys);
    total.lanes = total.stride;
    for (int64_t split = 1; split < splits_; ++split) {
      simd_.add(total, 1, total.data + split * sums_floats_);
    }
    write_sums(Site(geometry_, simd_, frame.buffers, unit), sums, keys);
  }

  Primitives simd_;
  std::vector<Operand> inputs_, outputs_;
  KvReader k_, v_, k_again_ = k_;
  Geometry geometry_;
  Modifier modifier_, weights_, gradient_;
  bool in_pairs_, skips_;
  int64_t width_, k_stride_, v_stride_, tile_keys_, block_floats_, group_blocks_, splits_;
  int64_t sums_floats_, blocks_offset_, sums_offset_, tile_offsets_[2];
};

}  // namespace
}  // namespace attention

KernelPtr make_attention_backward_kernel(const KernelRequest& request) {
  return std::make_unique<attention::Backward>(request, request.op<ir::AttentionBackward>());
}

}  // namespace plait::cpu
