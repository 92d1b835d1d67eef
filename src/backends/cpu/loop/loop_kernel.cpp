// Runs a loop step tile by tile. An item is a run of tiles along the axes that are not reduced.
// Where those are few, the reduced axes are cut into parts too, and each pass may be a phase.
#include <algorithm>
#include <cstring>

#include "backends/cpu/kernel_factories.hpp"
#include "backends/cpu/loop/prefetching.hpp"
#include "backends/cpu/loop/table_copy.hpp"
#include "backends/cpu/loop/tile_axes.hpp"

namespace plait::cpu {
namespace {

constexpr int64_t kItemsPerThread = 8;

double nanoseconds_per_element(const LoopProgram& program, std::span<const Operand> operands) {
  double cost = 0;
  for (const Operand& operand : operands) {
    const bool is_f8 = is_real(operand.dtype) && bits_of(operand.dtype) == 8;
    cost += is_f8 ? 0.4 : bits_of(operand.dtype) / 1000.0;
  }
  for (const Instruction& instruction : program.code) {
    cost += instruction.kind == Instruction::Kind::apply && is_slow(instruction.fn) ? 0.2 : 0.01;
  }
  return cost;
}

// The gradient of a norm reduces the same large tensors along each axis, in loops that should be
// woven. If this may be one of them, the buffer by which they know each other.
int shared_input(const Step& step) {
  std::vector<int> whole;
  for (const Operand& input : step.inputs) {
    if (element_count(input.shape) >= kUncachedElements && !std::ranges::contains(input.strides, 0))
      whole.push_back(input.buffer);
  }
  const bool reduces = std::get<Loop>(step.work).reduced_axes != 0;
  return reduces && whole.size() > 1 ? std::ranges::max(whole) : -1;
}

struct TiledLoop {
  // A loop that keeps next to nothing in L1 is better off with fewer and larger tiles.
  static TiledLoop of(const Step& step, Isa isa) {
    constexpr int64_t kWorthCuttingTwice = 1 << 15, kScale = 4;
    LoopNest nest(step);
    const TileAxes axes = choose_tile_axes(nest, std::get<Loop>(step.work).program, isa);
    TiledLoop usual(step, std::move(nest), axes, 1, isa);
    if (element_count(usual.nest.shape) < kWorthCuttingTwice || !usual.has_one_op_per_pass())
      return usual;
    TiledLoop large(step, usual.nest, axes, kScale, isa);
    const Tiling& tiling = large.nest.tiling;
    // Only a compiled chain is as quick on short rows as on one long one.
    const bool is_slowed = usual.nest.tiling.repeats_rows && !tiling.repeats_rows &&
                           !large.code.passes[0].each.back().is_compiled;
    return !is_slowed && large.has_one_op_per_pass() &&
                   large.code.scratch_bytes < 2 * tiling.max_rows * tiling.max_lanes
               ? large
               : usual;
  }

  TiledLoop(const Step& step, LoopNest uncut, TileAxes axes, int64_t scale, Isa isa)
      : nest(std::move(uncut)) {
    const LoopProgram& program = std::get<Loop>(step.work).program;
    cut_into_tiles(nest, program, axes, scale, isa);
    code = translate(program, std::span(nest.operands).first(step.inputs.size()),
                     std::span(nest.operands).last(step.outputs.size()), nest.tiling, isa);
  }

  bool has_one_op_per_pass() const {
    return std::ranges::all_of(code.passes, [&](const TileCode::Pass& pass) {
      return nest.tiling.count_spanning(pass.each) <= 1;
    });
  }

  // Whether any chain over whole tiles is.
  bool is_interpreted() const {
    return std::ranges::any_of(code.passes, [&](const TileCode::Pass& pass) {
      return std::ranges::any_of(pass.each, [&](const TileOp& op) {
        return nest.tiling.is_spanned_by(op) && !op.stages.empty() && !op.is_compiled;
      });
    });
  }

  LoopNest nest;
  TileCode code;
};

class LoopKernel final : public Kernel, TiledLoop {
 public:
  LoopKernel(const Step& step, const Options& options)
      : TiledLoop(of(step, options.isa)), tiles_(nest, false), sweep_(nest, true) {
    const int64_t elements = element_count(nest.shape);
    choose_parts();
    if (elements >= kUncachedElements) {
      // Later passes over a short sweep find it in L2.
      const bool is_revisited = parts_ == 1 && elements / tiles_.count() < kUncachedElements / 4;
      for (TileCode::Pass& pass :
           std::span(code.passes).first(is_revisited ? 1 : code.passes.size())) {
        add_prefetches(pass.each, nest, nest.tiling.one_tile ? tiles_ : sweep_,
                       static_cast<int>(step.inputs.size()), options.isa);
      }
    }

    constexpr double kItemNs = 1000;
    const double nanoseconds =
        nanoseconds_per_element(std::get<Loop>(step.work).program, nest.operands) *
        static_cast<double>(elements);
    auto items = static_cast<int64_t>(std::clamp<double>(
        nanoseconds / kItemNs, 1, options.nthr == 1 ? 1 : options.nthr * kItemsPerThread));
    const Operand& output = nest.operands.back();
    constexpr int64_t kWovenBytes = 128 << 10;
    const int shared = nest.has_sparse_output ? output.buffer : shared_input(step);
    if (nest.has_sparse_output) {
      const int64_t bytes = bytes_of(output.dtype, span_of(output.shape, output.strides));
      items = round_up(ceil_div(bytes, kWovenBytes), options.nthr);
    } else if (shared >= 0) {
      items = std::max(items, nest.bytes() / (2 * kWovenBytes));
    }
    needs_ = {is_interpreted() ? "loop, interpreted" : "loop", {}, 0, code.scratch_bytes};
    if (parts_ == 1) {
      needs_.phases = {{std::min(items, tiles_.count()), nanoseconds, shared}};
      return;
    }
    const int64_t tiles = tiles_.count();
    plan_phases(ceil_div(items, tiles), nanoseconds, options.isa);
    // A thread that takes a tile through all its passes finds it cached, if they share out evenly.
    takes_whole_tiles_ = nest.tiling.reduces_lanes() && count_sweeps() > 1 &&
                         8 * round_up(tiles, options.nthr) <= 9 * tiles;
    if (takes_whole_tiles_) needs_.phases = {{tiles, nanoseconds}};
    needs_.phases[0].shared_buffer = shared;
  }

  void run(int phase, int64_t item, const Frame& frame) const override {
    TilePosition at{code.start(frame.slot), nest.tiling.max_rows, nest.tiling.max_lanes};
    for (size_t i = 0; i < nest.operands.size(); ++i) {
      at.places[i].at = place_origin(nest.operands[i], frame.buffers);
    }
    run_list(code.prologue, at);
    const int64_t items = needs_.phases[phase].items;
    if (nest.tiling.one_tile) {
      tiles_.for_share(item, items, at, [&] { run_list(code.passes[0].each, at); });
    } else if (parts_ == 1) {
      tiles_.for_share(item, items, at, [&] {
        for (const TileCode::Pass& pass : code.passes) {
          run_list(pass.once, at);
          run_list(pass.publish, at);
          sweep(pass, 0, at);
        }
      });
    } else if (takes_whole_tiles_) {
      tiles_.for_share(item, items, at, [&] {
        for (int pass = 0; pass < std::ssize(code.passes); ++pass)
          run_parts(pass, item, 0, 1, at, frame);
      });
    } else {
      // Consecutive items go on through memory.
      const int64_t tiles = tiles_.count(), shares = items / tiles;
      const bool by_row = nest.tiling.reduces_lanes();
      const int64_t tile = by_row ? item / shares : item % tiles;
      const int64_t share = by_row ? item % shares : item / tiles;
      tiles_.for_share(tile, tiles, at, [&] { run_parts(phase, tile, share, shares, at, frame); });
    }
    if (nest.tiling.stream_stores) finish_streaming();
  }

 private:
  // Where the workspace holds one total: a row for each part of each tile.
  struct Partials {
    int place;
    int64_t count, bytes, offset;
    TileOp join;
  };

  int64_t count_sweeps() const {
    return std::ranges::count_if(code.passes,
                                 [](const TileCode::Pass& pass) { return !pass.each.empty(); });
  }

  // By shapes alone, so that the bits do not depend on the thread count. Parts also keep the
  // rounding errors of very long sums small.
  void choose_parts() {
    constexpr int64_t kWantedItems = 64, kEnoughTiles = 12, kLeastPartElements = 1 << 13;
    constexpr int64_t kLeastPartRows = 32, kMostAdditions = 1024, kMostParts = 1024;
    const Tiling& tiling = nest.tiling;
    const bool by_row = tiling.reduces_lanes();
    const int64_t length = sweep_.count() * (by_row ? tiling.max_lanes : tiling.max_rows);
    const int64_t for_threads =
        std::min({kWantedItems / tiles_.count(), length / kLeastPartRows,
                  element_count(nest.shape) / tiles_.count() / kLeastPartElements});
    const int64_t for_accuracy = std::min(length / (by_row ? 64 : 4) / kMostAdditions, kMostParts);
    parts_ = std::clamp<int64_t>(
        std::max(tiles_.count() < kEnoughTiles ? for_threads : 1, for_accuracy), 1, sweep_.count());
  }

  void plan_phases(int64_t shares, double nanoseconds, Isa isa) {
    Carver workspace(needs_.workspace_bytes);
    for (const TileCode::Pass& pass : code.passes) {
      const bool sweeps = !pass.each.empty();
      needs_.phases.push_back(
          {tiles_.count() * (sweeps ? std::min(shares, parts_) : 1),
           sweeps ? nanoseconds / static_cast<double>(code.passes.size() - 1) : nanoseconds / 256});
      std::vector<Partials>& partials = partials_.emplace_back();
      for (const auto& [place, count, dtype, fn] : pass.totals) {
        const int64_t bytes = round_up(bytes_of(dtype, count), 64);
        partials.push_back({place,
                            count,
                            bytes,
                            workspace.take(tiles_.count() * parts_ * bytes),
                            {reduction_op(isa, fn, dtype, Along::rows), 0, {1, -1, -1}}});
      }
    }
  }

  static void run_list(const std::vector<TileOp>& ops, const TilePosition& at) {
    run_ops(ops, at.places, at.rows, at.lanes);
  }

  void sweep(const TileCode::Pass& pass, int64_t part, TilePosition& at) const {
    if (!pass.each.empty()) sweep_.for_share(part, parts_, at, [&] { run_list(pass.each, at); });
  }

  // Catches up with the passes before `phase` from their partial totals, and runs some of its own.
  void run_parts(int phase, int64_t tile, int64_t share, int64_t shares, TilePosition& at,
                 const Frame& frame) const {
    const auto row_of = [&](const Partials& partials, int64_t part) {
      return frame.workspace + partials.offset + (tile * parts_ + part) * partials.bytes;
    };
    for (int before = 0; before < phase; ++before) {
      run_list(code.passes[before].once, at);
      for (const Partials& partials : partials_[before]) {
        const Place places[] = {at.places[partials.place],
                                {reinterpret_cast<int64_t>(row_of(partials, 0)), partials.bytes}};
        partials.join.run(partials.join, places, parts_, partials.count);
      }
    }
    const TileCode::Pass& pass = code.passes[phase];
    const int64_t end = pass.each.empty() ? 1 : parts_ * (share + 1) / shares;
    for (int64_t part = parts_ * share / shares; part < end; ++part) {
      run_list(pass.once, at);
      if (part == 0) run_list(pass.publish, at);
      sweep(pass, part, at);
      for (const Partials& partials : partials_[phase]) {
        std::memcpy(row_of(partials, part), at.places[partials.place].row<void>(0), partials.bytes);
      }
    }
  }

  TileWalk tiles_, sweep_;                       // Over the kept axes, and over the reduced ones.
  int64_t parts_ = 1;                            // Of the sweep.
  std::vector<std::vector<Partials>> partials_;  // For each pass.
  bool takes_whole_tiles_ = false;               // In one phase, although they have parts.
};

}  // namespace

KernelPtr make_loop_kernel(const KernelRequest& request) {
  if (KernelPtr kernel = try_make_table_copy(request)) return kernel;
  return std::make_unique<LoopKernel>(request.step, request.options);
}

}  // namespace plait::cpu
