// Attention for many queries. A block of them lies across the lanes, so scores come out transposed,
// the softmax needs no shuffles, and K and V are read by broadcasts.
#include "backends/cpu/attention/forward.hpp"
#include "backends/cpu/attention/query_block.hpp"

namespace plait::cpu::attention {
namespace {

constexpr int64_t kTileKeys = 96, kUnitTileKeys = 128;
// The blocks of an item share each tile of K and V, while their own state fits the second cache.
constexpr int64_t kMaxItemBlocks = 8, kItemStateBytes = 256 << 10;

// A bf16 operand as 32-bit words that each hold two channels, if its strides allow.
std::optional<Operand> as_words(Operand operand) {
  if (operand.dtype != DType::bf16 || std::exchange(operand.strides.back(), 2) != 1)
    return std::nullopt;
  int64_t odd = operand.offset | operand.shape.back();
  for (int64_t& stride : operand.strides) odd |= std::exchange(stride, stride / 2);
  if (odd % 2 != 0) return std::nullopt;
  operand.dtype = DType::f32, operand.offset /= 2, operand.shape.back() /= 2;
  return operand;
}

class BlockedForward final : public Forward {
 public:
  BlockedForward(const ForwardProblem& problem, const KernelRequest& request)
      : Forward(problem, request, true), width_(kBlockVectors * simd.lanes) {
    const int64_t keys = geometry.keys;
    if (whole_rows_ || keys <= kTileKeys * 3 / 2) {
      tile_keys_ = keys;
    } else if (modifier_.has_mask_matrix()) {
      tile_keys_ = kMaxBlockRows;  // A causal mask then cuts through only one tile of each block.
    } else if (simd.matrix_unit) {
      tile_keys_ = kUnitTileKeys;
    } else {
      tile_keys_ = round_up(ceil_div(keys, ceil_div(keys, kTileKeys)), 16);
    }
    block_floats_ = (k.depth() + v.depth()) * width_;
    // Beside the products of a matrix unit, turning V round takes long.
    const int64_t sharing = simd.matrix_unit ? 2 : 1;
    const int64_t spare_blocks =
        sharing * geometry.units * geometry.blocks / (8 * request.options.nthr);
    const int64_t most = std::min({k.has_rows_of(DType::f32) ? kMaxItemBlocks / 2 : kMaxItemBlocks,
                                   sharing * kItemStateBytes / (block_floats_ * 4), spare_blocks});
    const int64_t parts =
        splits_ > 1 ? geometry.blocks : ceil_div(geometry.blocks, std::max<int64_t>(most, 1));
    item_blocks_ = ceil_div(geometry.blocks, parts);

    blocks_offset_ = slot_.take(item_blocks_ * block_floats_ * 4);
    scores_offset_ = slot_.take(tile_keys_ * width_ * 4);
    k.reserve(tile_keys_, slot_);
    v.reserve(tile_keys_, slot_);
    if (simd.matrix_unit) v.reserve_rows_of_key_pairs(tile_keys_, slot_);
    modifier_.reserve(tile_keys_, width_, slot_);
    weights_.reserve(tile_keys_, width_, slot_);
    // Rows a large power of two apart share few cache sets, which hurts V's walk down its columns
    // first. Copying K pays only if several blocks use the copy.
    const bool k_collides = k.key_stride() % 512 == 0;
    k_in_place_ = k.has_rows_of(DType::f32) && (!k_collides || item_blocks_ < 3);
    v_in_place_ = v.has_rows_of(DType::f32) && (v.key_stride() <= 128 || v.key_stride() % 128 != 0);
    kv_stays_cached_ =
        !k_collides && bytes_of(k.operand().dtype, keys * (k.depth() + v.depth())) <= 512 << 10;
    const bool coarse = request.step.outputs[0].dtype != DType::f32 && !whole_rows_;
    exponentiate_ = in_pairs && weights_.empty() ? simd.exponentiate_paired
                    : coarse                     ? simd.exponentiate_coarse
                                                 : simd.exponentiate;
    plan_phases(ceil_div(geometry.blocks, item_blocks_), "query blocks");
  }

 private:
  struct Block : QueryBlock {
    Softmax softmax;
    Tile queries, sums;  // Both transposed.
    bool has_sums = false;
    bool hopeful = true;  // Until its scores have once risen too fast.
  };

  // One tile of K and V, read when a block first needs it.
  struct KeyTile {
    Span keys;
    Factor k{}, v{};  // V is transposed.
  };

  struct Item {
    Site& site;
    std::byte* slot;
    Lookahead& ahead;
    Modifier::Bound modifier, weights;
  };

  Span blocks_of(int64_t part) const {
    return {part * item_blocks_, std::min(geometry.blocks, (part + 1) * item_blocks_)};
  }

  void attend(Site& site, int64_t unit, int64_t part, int64_t split,
              const Frame& frame) const override {
    Lookahead ahead;
    const Item item{
        site, frame.slot, ahead, {modifier_, site, frame.slot}, {weights_, site, frame.slot}};
    Block storage[kMaxItemBlocks];
    const std::span blocks(storage, blocks_of(part).size());
    Span live;
    for (size_t i = 0; i < blocks.size(); ++i) {
      blocks[i].start(geometry.block(blocks_of(part).begin + i), item.modifier, geometry,
                      !whole_rows_);
      live = live | blocks[i].live_keys();
    }
    live = share_of(live, split);
    live = live.empty() ? Span{} : Span{live.begin - live.begin % 2, live.end};
    // Tiles start at fixed keys, so that a block's bits do not depend on its companions.
    const int64_t first = live.begin / tile_keys_ * tile_keys_;
    for (int64_t key = first, next = key + tile_keys_;;
         key = std::exchange(next, next + tile_keys_)) {
      KeyTile tile{live & Span{key, next}};
      const Span next_keys = live & Span{next, next + tile_keys_};
      const bool last = next_keys.empty();
      if (key == first) announce_ends(site, unit, part, ahead);
      if (!last) announce_tile(site, blocks_of(part), next_keys, ahead);
      for (size_t i = 0; i < blocks.size(); ++i) {
        Block& block = blocks[i];
        // With a single tile, the blocks take turns in memory that stays in the first cache.
        if (key == first) load(item, block, last ? 0 : i);
        block.for_each_piece(
            tile.keys, [&](Span rows, Span keys) { add_piece(item, block, rows, tile, keys); });
        if (!last) continue;
        begin_sums(block);
        deliver(site, unit, split, {block.rows, 0, block.sums, true}, block.softmax, frame);
      }
      if (last) break;
    }
  }

  void announce_tile(Site& site, Span blocks, Span keys, Lookahead& ahead) const {
    for (int64_t i = blocks.end; i-- > blocks.begin;)
      modifier_.announce(site, geometry.block(i), keys, ahead);
    if (blocks.begin > 0 && kv_stays_cached_) return;
    v.announce(site, keys, ahead);
    k.announce(site, keys, ahead);
  }

  // What this item writes, and what the next one, which a task usually goes on to, reads first.
  void announce_ends(Site& site, int64_t unit, int64_t part, Lookahead& ahead) const {
    if (splits_ > 1) return;
    const Span own = blocks_of(part);
    if (blocks_of(++part).empty()) part = 0, ++unit;
    if (unit < geometry.units) {
      Site next(geometry, simd, site.buffers, unit);
      for (int64_t i = blocks_of(part).end; i-- > blocks_of(part).begin;) {
        next.announce(q, geometry.block(i), {0, k.depth()}, ahead);
      }
      announce_tile(next, blocks_of(part), {0, tile_keys_}, ahead);
    }
    for (int64_t i = own.end; i-- > own.begin;) {
      site.announce(output_, geometry.block(i), {0, v.depth()}, ahead);
    }
  }

  void load(const Item& item, Block& block, size_t place) const {
    float* state = floats_at(item.slot, blocks_offset_) + place * block_floats_;
    block.queries = fetch_across_lanes(item.site, q_pairs_ ? *q_pairs_ : q, block.rows, state);
    if (in_pairs && !q_pairs_) simd.pair_rows(block.queries, state);
    block.sums = {state + k.depth() * width_, width_, v.depth(), block.rows.size()};
    block.softmax.start();
  }

  void begin_sums(Block& block) const {
    if (!std::exchange(block.has_sums, true))
      std::fill_n(block.sums.data, v.depth() * width_, 0.0f);
  }

  void read(const Item& item, KeyTile& tile) const {
    const auto rows_of = [&](const KvReader& reader, bool in_place) {
      return in_place ? reader.in_place(item.site, tile.keys.begin)
                      : factor(reader.expand(item.site, tile.keys, item.slot));
    };
    tile.k = in_pairs ? k.channel_pairs(item.site, tile.keys, item.slot) : rows_of(k, k_in_place_);
    tile.v = in_pairs ? v.key_pairs(item.site, tile.keys, item.slot)
                      : rows_of(v, v_in_place_).transposed();
  }

  void add_piece(const Item& item, Block& block, Span rows, KeyTile& tile, Span keys) const {
    const int64_t lane = rows.begin - block.rows.begin, key = keys.begin - tile.keys.begin;
    const Tile scores{floats_at(item.slot, scores_offset_), width_, keys.size(), rows.size()};
    const Patch patch{rows, keys.begin, scores, true};
    const Running running = block.softmax.from(lane);
    const Survey survey = item.modifier.survey(patch, block.ranges);
    if (!whole_rows_ && survey.is_negligible(running.maximum, rows.size())) return;
    if (!tile.k.data) read(item, tile);

    const int64_t per_word = in_pairs ? 2 : 1;
    const auto product = [&](const Finish& finish) {
      simd.product(in_pairs, tile.k.from(key), factor(block.queries).from(0, lane),
                   ceil_div(k.depth(), per_word), scores, finish, item.ahead);
    };
    while (!exponentiate_(scores, item.modifier.compute(patch, block.ranges, survey, product),
                          running, block.hopeful)) {
      block.hopeful = false;
    }
    float weights_scale = 1;
    if (!weights_.empty()) {
      if (whole_rows_) normalise(patch, running.sum);
      weights_scale = item.weights.apply(patch);
      if (!whole_rows_ && weights_scale != 1) simd.scale(scores, weights_scale);
      if (in_pairs) simd.pair_rows(scores, scores.data);
    }
    if (whole_rows_ || rows.size() < block.rows.size()) begin_sums(block);
    const bool first = !std::exchange(block.has_sums, true);
    const Finish finish{whole_rows_ ? Finish::add
                        : first     ? Finish::store
                                    : Finish::rescale,
                        weights_scale, running.rescale};
    simd.product(in_pairs, tile.v.from(0, key / per_word), factor(scores),
                 ceil_div(keys.size(), per_word),
                 {block.sums.data + lane, width_, v.depth(), rows.size()}, finish, item.ahead);
  }

  int64_t width_, tile_keys_, block_floats_, item_blocks_, blocks_offset_, scores_offset_;

  bool kv_stays_cached_, k_in_place_, v_in_place_;
  Exponentiate exponentiate_;
  std::optional<Operand> q_pairs_ = in_pairs ? as_words(q) : std::nullopt;
};

}  // namespace

KernelPtr make_blocked_forward(const ForwardProblem& problem, const KernelRequest& request) {
  return std::make_unique<BlockedForward>(problem, request);
}

}  // namespace plait::cpu::attention
