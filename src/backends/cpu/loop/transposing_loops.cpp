#include "backends/cpu/loop/transposing_loops.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "runtime/schedule_edits.hpp"

namespace plait::cpu {
namespace {

// The axis along which it is contiguous, if it has an element for each index of its loop.
std::optional<int> inner_axis(const Operand& operand) {
  std::optional<int> inner;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.shape[axis] == 1) continue;
    if (operand.strides[axis] == 0) return std::nullopt;
    if (operand.strides[axis] == 1) inner = axis;
  }
  return operand.is_index || bits_of(operand.dtype) < 8 ? std::nullopt : inner;
}

// The operand whose layout the loop should have, if it has operands in two.
std::optional<Operand> choose_model(const Step& step) {
  constexpr int64_t kWorthAStep = 1 << 12;
  const auto* loop = std::get_if<Loop>(&step.work);
  if (!loop || loop->reduced_axes == 0 || element_count(step.outputs[0].shape) < kWorthAStep)
    return std::nullopt;
  const auto is_whole = [](const Operand& operand) { return inner_axis(operand).has_value(); };
  const auto input = std::ranges::find_if(step.inputs, is_whole);
  const auto output = std::ranges::find_if(step.outputs, is_whole);
  if (input == step.inputs.end() || output == step.outputs.end()) return std::nullopt;
  const int from = inner_axis(*input).value_or(0), to = inner_axis(*output).value_or(0);
  if (from == to) return std::nullopt;
  const auto length = [&](int axis) {
    return contains(loop->reduced_axes, axis) ? input->shape[axis] : 0;
  };
  if (length(from) == 0 && length(to) == 0) return std::nullopt;
  return length(to) > length(from) ? *output : *input;
}

}  // namespace

void separate_transpositions(Schedule& schedule) {
  for (Step& step : std::exchange(schedule.steps, {})) {
    std::vector<Step> after;
    if (const std::optional<Operand> model = choose_model(step)) {
      const auto differs = [&](const Operand& operand) {
        return inner_axis(operand) && inner_axis(operand) != inner_axis(*model);
      };
      // Gives the operand that it has put a temporary in the place of.
      const auto replace = [&](Operand& operand) {
        return std::exchange(operand,
                             add_temporary_like(schedule, operand, axis_order(model->strides)));
      };
      for (Operand& input : step.inputs) {
        if (!differs(input)) continue;
        const Operand given = replace(input);
        schedule.steps.push_back(copy_step(given, input, step.origins));
      }
      for (Operand& output : step.outputs) {
        if (!differs(output)) continue;
        const Operand wanted = replace(output);
        after.push_back(copy_step(output, wanted, step.origins));
      }
    }
    schedule.steps.push_back(std::move(step));
    schedule.steps.append_range(after | std::views::as_rvalue);
  }
}

}  // namespace plait::cpu
