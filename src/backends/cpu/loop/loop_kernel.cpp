// Runs a loop step tile by tile. An item is a run of tiles along the axes that are not reduced.
#include <algorithm>

#include "backends/cpu/kernel_factories.hpp"
#include "backends/cpu/loop/loop_nest.hpp"

namespace plait::cpu {
namespace {

constexpr size_t kMaxAxes = sizeof(AxisSet) * 8;

// Counts through the tiles along some axes, and moves the operands' places to match.
struct Odometer {
  struct Wheel {
    int64_t count;
    Dims moves;  // For each operand.
    enum : uint8_t { outer, rows, lanes } role;
  };
  std::vector<Wheel> wheels;  // The fastest first.
  int64_t total = 1;
};

double nanoseconds_per_element(const LoopProgram& program, size_t operands) {
  double cost = 0.04 * static_cast<double>(operands);
  for (const Instruction& instruction : program.code) {
    const bool slow = instruction.kind == Instruction::Kind::apply &&
                      (!facts_of(instruction.fn).takes_integers() || instruction.fn == Fn::philox);
    cost += slow ? 0.25 : 0.02;
  }
  return cost;
}

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const Step& step, const Options& options) : nest_(plan_nest(step)) {
    const LoopProgram& program = std::get<Loop>(step.work).program;
    const std::span<const Operand> operands = nest_.operands;
    const Tiling& tiling = nest_.tiling;
    code_ = translate(program, operands.first(step.inputs.size()),
                      operands.last(step.outputs.size()), tiling, options.isa);

    for (int axis = static_cast<int>(nest_.shape.size()); axis-- > 0;) {
      using Wheel = Odometer::Wheel;
      const auto role = axis == tiling.row_axis    ? Wheel::rows
                        : axis == tiling.lane_axis ? Wheel::lanes
                                                   : Wheel::outer;
      const int64_t side = role == Wheel::rows    ? tiling.max_rows
                           : role == Wheel::lanes ? tiling.max_lanes
                                                  : 1;
      if (nest_.shape[axis] <= side) continue;
      Wheel wheel{ceil_div(nest_.shape[axis], side), {}, role};
      for (const Operand& operand : operands)
        wheel.moves.push_back(operand.strides[axis] * side * place_units(operand));
      Odometer& odometer = contains(tiling.reduced_axes, axis) ? sweep_ : tiles_;
      odometer.total *= wheel.count;
      odometer.wheels.push_back(std::move(wheel));
    }

    // Whatever fits the second-level cache is probably there.
    constexpr int64_t kUncachedElements = 1 << 19;
    if (element_count(nest_.shape) >= kUncachedElements) {
      for (TileCode::Pass& pass : code_.passes) {
        add_prefetches(tiling.one_tile ? pass.once : pass.each, tiling.one_tile ? tiles_ : sweep_,
                       step.inputs.size());
      }
    }

    constexpr double kItemNs = 1000;
    constexpr int64_t kItemsPerThread = 16;
    const double nanoseconds = nanoseconds_per_element(program, operands.size()) *
                               static_cast<double>(element_count(nest_.shape));
    const int64_t most_items =
        options.nthr == 1 ? 1 : std::min(tiles_.total, options.nthr * kItemsPerThread);
    items_ = static_cast<int64_t>(std::clamp<double>(nanoseconds / kItemNs, 1, most_items));
    needs_ = {"loop", {{items_, nanoseconds}}, 0, code_.scratch_bytes};
  }

  void run(int /*phase*/, int64_t item, const Frame& frame) const override {
    Position position{code_.start(frame.slot), nest_.tiling.max_rows, nest_.tiling.max_lanes};
    for (size_t i = 0; i < nest_.operands.size(); ++i) {
      position.places[i].at = place_origin(nest_.operands[i], frame.buffers);
    }
    int64_t tile = 0, end = tiles_.total, index[kMaxAxes];
    std::fill_n(index, tiles_.wheels.size(), 0);
    if (items_ > 1) {
      tile = tiles_.total * item / items_;
      end = tiles_.total * (item + 1) / items_;
      int64_t rest = tile;
      for (size_t w = 0; w < tiles_.wheels.size(); rest /= tiles_.wheels[w++].count) {
        turn(tiles_.wheels[w], index[w], rest % tiles_.wheels[w].count, position);
      }
    }
    for (; tile < end; ++tile, advance(tiles_, index, position)) {
      for (const TileCode::Pass& pass : code_.passes) {
        run_ops(pass.once, position.places, position.rows, position.lanes);
        if (!pass.each.empty()) sweep(pass.each, position);
      }
    }
    if (nest_.tiling.stream_stores) finish_streaming();
  }

 private:
  struct Position {
    Place* places;
    int64_t rows, lanes;
  };

  // Deals the operands that stream out to the chains, each to one that does not touch it if it can.
  void add_prefetches(std::vector<TileOp>& ops, const Odometer& odometer, size_t inputs) const {
    if (odometer.wheels.empty() || ops.size() < 2) return;
    for (int place = 0; place < std::ssize(nest_.operands); ++place) {
      const Operand& operand = nest_.operands[place];
      const int64_t ahead = odometer.wheels[0].moves[place];
      const auto touches = [place](const TileOp& op) {
        return op.to == place || std::ranges::count(op.from, place) > 0 ||
               std::ranges::any_of(op.stages, [place](const Stage& stage) {
                 return std::ranges::count(stage.places, place) > 0;
               });
      };
      if (operand.strides[nest_.tiling.lane_axis] != 1 || ahead == 0 || operand.is_index ||
          bits_of(operand.dtype) < 8 || (place >= inputs && nest_.tiling.stream_stores) ||
          std::ranges::none_of(ops, touches)) {
        continue;
      }
      const auto hosts = [](const TileOp& op) {
        return !op.stages.empty() && op.lane_count == TileOp::lanes;
      };
      TileOp& host = *std::ranges::min_element(ops, {}, [&](const TileOp& op) {
        return std::tuple(!hosts(op), op.prefetches.size(), touches(op));
      });
      if (hosts(host))
        host.prefetches.push_back({place, static_cast<int>(place_units(operand)), ahead});
    }
  }

  void turn(const Odometer::Wheel& wheel, int64_t& index, int64_t to, Position& position) const {
    for (size_t i = 0; i < wheel.moves.size(); ++i)
      position.places[i].at += (to - index) * wheel.moves[i];
    index = to;
    const Tiling& tiling = nest_.tiling;
    if (wheel.role == Odometer::Wheel::rows) {
      position.rows =
          std::min(tiling.max_rows, nest_.shape[tiling.row_axis] - to * tiling.max_rows);
    } else if (wheel.role == Odometer::Wheel::lanes) {
      position.lanes =
          std::min(tiling.max_lanes, nest_.shape[tiling.lane_axis] - to * tiling.max_lanes);
    }
  }

  // Past the last tile, every wheel is back at its start.
  void advance(const Odometer& odometer, int64_t* index, Position& position) const {
    for (const Odometer::Wheel& wheel : odometer.wheels) {
      turn(wheel, *index, *index + 1 < wheel.count ? *index + 1 : 0, position);
      if (*index++ != 0) return;
    }
  }

  void sweep(const std::vector<TileOp>& ops, Position& position) const {
    int64_t index[kMaxAxes];
    std::fill_n(index, sweep_.wheels.size(), 0);
    for (int64_t tile = 0; tile < sweep_.total; ++tile, advance(sweep_, index, position)) {
      run_ops(ops, position.places, position.rows, position.lanes);
    }
  }

  LoopNest nest_;
  TileCode code_;
  Odometer tiles_, sweep_;  // Over the kept axes, and over the reduced ones.
  int64_t items_ = 1;
};

}  // namespace

KernelPtr make_loop_kernel(const KernelRequest& request) {
  return std::make_unique<LoopKernel>(request.step, request.options);
}

}  // namespace plait::cpu
