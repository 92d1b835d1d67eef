#include "backends/cpu/loop/reused_inputs.hpp"

#include <utility>

#include "backends/cpu/loop/tile_axes.hpp"
#include "runtime/schedule_edits.hpp"

namespace plait::cpu {
namespace {

bool is_reused(const Operand& input) {
  constexpr int64_t kWorthAStep = 1 << 15, kLeastReadings = 6;
  const int64_t total = element_count(input.shape);
  return total >= kWorthAStep && !input.is_index && bits_of(input.dtype) >= 8 &&
         distinct_elements(input) * kLeastReadings <= total;
}

// The step's axes in the order of the nest's, but with those of the lanes innermost.
Dims packed_order(const LoopNest& nest, int lane_axis) {
  Dims order;
  for (int axis = 0; axis < std::ssize(nest.shape); ++axis) {
    if (axis != lane_axis) order.append_range(nest.step_axes[axis]);
  }
  order.append_range(nest.step_axes[lane_axis]);
  return order;
}

void pack(Operand& input, const Dims& order, const Step& loop, Schedule& schedule) {
  const Operand distinct = without_repeats(input);
  const Operand packed = add_temporary_like(schedule, distinct, order);
  schedule.steps.push_back(copy_step(distinct, packed, loop.origins));
  input.buffer = packed.buffer, input.offset = 0;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.strides[axis] != 0) input.strides[axis] = packed.strides[axis];
  }
}

void pack_inputs_of(Step& step, Schedule& schedule, Isa isa) {
  std::vector<size_t> reused;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (is_reused(step.inputs[i])) reused.push_back(i);
  }
  if (reused.empty()) return;
  const LoopNest nest(step);
  const int lane_axis = choose_tile_axes(nest, std::get<Loop>(step.work).program, isa, reused).lane;
  for (const size_t i : reused) {
    if (is_gathered(nest.operands[i], lane_axis))
      pack(step.inputs[i], packed_order(nest, lane_axis), step, schedule);
  }
}

}  // namespace

void pack_reused_inputs(Schedule& schedule, Isa isa) {
  for (Step& step : std::exchange(schedule.steps, {})) {
    if (std::holds_alternative<Loop>(step.work)) pack_inputs_of(step, schedule, isa);
    schedule.steps.push_back(std::move(step));
  }
}

}  // namespace plait::cpu
