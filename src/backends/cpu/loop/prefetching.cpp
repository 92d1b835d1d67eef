#include "backends/cpu/loop/prefetching.hpp"

#include <cmath>

#include "backends/cpu/kernels/tile_stages.hpp"
#include "backends/cpu/last_level_cache.hpp"
#include "backends/cpu/matmul/micro_kernel.hpp"

namespace plait::cpu {
namespace {

bool touches(const TileOp& op, int place) {
  return op.to == place || std::ranges::contains(op.from, place) ||
         std::ranges::any_of(op.stages, [place](const Stage& stage) {
           return std::ranges::contains(std::span(stage.places, stage.place_count), place);
         });
}

// A rough time for a chain over the whole tile, and 0 for any other op.
double duration_of(const TileOp& op, const Tiling& tiling) {
  if (!tiling.is_spanned_by(op)) return 0;
  double duration = 0;
  for (const Stage& stage : op.stages) duration += is_slow(kStageSpecs[stage.code].fn) ? 5 : 1;
  return duration;
}

// At least `near` bytes, for an operand that moves by `move` from one tile to the next.
int64_t near_distance(const Operand& operand, const Tiling& tiling, int64_t move, int64_t near) {
  const int64_t row_bytes = tiling.max_lanes * place_units(operand);
  const int64_t row_step = operand.strides[tiling.row_axis] * place_units(operand);
  const bool dense = tiling.max_rows == 1 || row_step == row_bytes;
  // Most of what lies just ahead in a large tile is the tile itself.
  const int64_t tile_bytes = tiling.max_rows * row_bytes;
  if (dense) return move == tile_bytes || row_bytes > near || tile_bytes > 2 * near ? near : move;
  return move == tiling.max_rows * row_step ? round_up(ceil_div(near, row_bytes), 4) * row_step
                                            : move;
}

void spread_prefetches(std::vector<Stage>& stages, int parts) {
  const int64_t count = std::ssize(stages);
  for (int part = parts; part-- > 0;) {
    stages.insert(stages.begin() + part * count / parts,
                  {code_of({.kind = Stage::Kind::prefetch, .position = part})});
  }
}

void prefetch_tile(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t at = 0; at < lanes * op.to_step; at += 64)
      __builtin_prefetch(places[op.to].row<char>(r) + at, 0, 2);
  }
}

// Only chains prefetch as they go. Other ops that mostly write ask for their whole tile first.
void prefetch_output(std::vector<TileOp>& ops, const LoopNest& nest) {
  constexpr int64_t kLeastBytes = 6 << 20;
  const Operand& output = nest.operands.back();
  const int64_t bytes = bytes_of(output.dtype, element_count(output.shape));
  if (hardware_follows_streams() || nest.tiling.reduced_axes != 0 || nest.tiling.stream_stores ||
      output.strides[nest.tiling.lane_axis] != 1 || bits_of(output.dtype) < 8 ||
      bytes < kLeastBytes || 2 * bytes < nest.bytes()) {
    return;
  }
  ops.insert(ops.begin(), {.run = prefetch_tile,
                           .to = static_cast<int>(nest.operands.size()) - 1,
                           .to_step = place_units(output)});
}

}  // namespace

void add_prefetches(std::vector<TileOp>& ops, const LoopNest& nest, const TileWalk& walk,
                    int inputs, Isa isa) {
  const auto duration = [&](const TileOp& op) { return duration_of(op, nest.tiling); };
  if (std::ranges::none_of(ops, duration)) return prefetch_output(ops, nest);
  // Several ops fetch the next tile. One alone stays a little ahead of itself, because some
  // processors do not do that for masked loads.
  const bool alone = nest.tiling.count_spanning(ops) == 1;
  constexpr double kLongChain = 7;
  const bool is_long = duration(*std::ranges::max_element(ops, {}, duration)) >= kLongChain;
  if ((alone || !is_long) && outruns_prefetching(nest.bytes(), isa)) return;
  // Some processors keep up with the stores of one short chain by themselves.
  const bool needs_little_help = !is_long && hardware_follows_streams();
  // They also keep up with a reduction that reads one long row after another in narrow vectors.
  constexpr int64_t kLongRow = 512;
  if (needs_little_help && alone && isa < Isa::avx512 && nest.tiling.reduces_lanes() &&
      nest.tiling.max_lanes >= kLongRow) {
    return;
  }
  const bool is_quick = needs_little_help || (!is_long && nest.tiling.reduced_axes != 0);
  const int64_t near = is_quick ? 8 << 10 : is_long && inputs <= 1 ? 4 << 10 : 2 << 10;
  const int64_t places = alone && needs_little_help ? inputs : std::ssize(nest.operands);
  const bool in_halves = !alone && nest.tiling.max_lanes >= 128 && !hardware_follows_streams();
  const auto load = [&](const TileOp& op) {
    if (duration(op) == 0 || op.prefetches.size() == TileOp::kMostPrefetches) return HUGE_VAL;
    return (1 + static_cast<double>(op.prefetches.size())) / duration(op);
  };
  for (int place = 0; place < places; ++place) {
    const Operand& operand = nest.operands[place];
    const int64_t move = walk.usual_move(place);
    const int64_t ahead = alone ? near_distance(operand, nest.tiling, move, near) : move;
    if (operand.strides[nest.tiling.lane_axis] != 1 || move == 0 || operand.is_index ||
        bits_of(operand.dtype) < 8 || (place >= inputs && nest.tiling.stream_stores) ||
        std::ranges::none_of(ops, [place](const TileOp& op) { return touches(op, place); })) {
      continue;
    }
    // Each half of a row may go to another op, so that all of them keep memory busy.
    const int parts = in_halves && place_units(operand) == 4 ? 2 : 1;
    const int lane_bytes = static_cast<int>(place_units(operand)) / parts;
    for (int part = 0; part < parts; ++part) {
      const auto idlest = std::ranges::min_element(ops, {}, load);
      if (load(*idlest) == HUGE_VAL) break;
      // An op that runs before the first to touch the operand fetches for this very tile.
      const bool early = std::none_of(ops.begin(), idlest + 1,
                                      [place](const TileOp& op) { return touches(op, place); });
      idlest->prefetches.push_back(
          {place, lane_bytes, (early ? 0 : ahead) + part * nest.tiling.max_lanes * lane_bytes});
    }
  }
  // The next tile goes to L1 if there is room beside this one.
  constexpr int64_t kL1Bytes = 26 << 10;
  int64_t tile_bytes = 0;
  for (const TileOp& op : ops) {
    for (const TileOp::Prefetch& stream : op.prefetches)
      tile_bytes += nest.tiling.max_rows * nest.tiling.max_lanes * stream.lane_bytes;
  }
  for (TileOp& op : ops) {
    op.prefetches_to_l1 = alone || tile_bytes <= kL1Bytes;
    if (!op.is_compiled && !op.prefetches.empty())
      spread_prefetches(op.stages, prefetch_parts(matmul::registers_of(isa).vector_lanes));
  }
}

}  // namespace plait::cpu
