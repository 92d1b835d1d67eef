#include "compiler/sibling_loops.hpp"

#include <algorithm>

namespace plait::compiler {
namespace {

constexpr int64_t kLeastElements = 1 << 14;
// More streams than this are more than the prefetchers follow.
constexpr size_t kMostOperands = 10, kMostInstructions = 64;

bool are_siblings(const Step& first, const Step& second) {
  const auto *a = std::get_if<Loop>(&first.work), *b = std::get_if<Loop>(&second.work);
  if (!a || !b || a->reduced_axes != b->reduced_axes ||
      a->program.code.size() + b->program.code.size() > kMostInstructions ||
      first.inputs.size() + first.outputs.size() + second.inputs.size() + second.outputs.size() >
          kMostOperands) {
    return false;
  }
  const auto is_shared_pass = [&](const Operand& input) {
    return !input.is_index && element_count(input.shape) >= kLeastElements &&
           !std::ranges::contains(input.strides, 0) && std::ranges::contains(first.inputs, input);
  };
  const auto is_result = [&](const Operand& input) {
    return std::ranges::contains(first.outputs, input.buffer, &Operand::buffer);
  };
  return std::ranges::any_of(second.inputs, is_shared_pass) &&
         std::ranges::none_of(second.inputs, is_result);
}

// The position of `value` in `list`, to which it is added if it is new.
template <class T>
int position_in(std::vector<T>& list, const T& value) {
  const auto position = std::ranges::find(list, value) - list.begin();
  if (position == std::ssize(list)) list.push_back(value);
  return static_cast<int>(position);
}

void absorb(Step& host, const Step& guest) {
  LoopProgram& merged = std::get<Loop>(host.work).program;
  const LoopProgram& program = std::get<Loop>(guest.work).program;
  std::vector<int> moved;
  for (Instruction instruction : program.code) {
    if (instruction.input >= 0)
      instruction.input = position_in(host.inputs, guest.inputs[instruction.input]);
    for (int& arg : instruction.args) arg = arg < 0 ? arg : moved[arg];
    moved.push_back(position_in(merged.code, instruction));
  }
  for (const int result : program.results) merged.results.push_back(moved[result]);
  host.outputs.append_range(guest.outputs);
  host.origins.append_range(guest.origins);
}

}  // namespace

void merge_sibling_loops(Schedule& schedule) {
  std::vector<Step>& steps = schedule.steps;
  size_t kept = 0;
  for (size_t next = 1; next < steps.size(); ++next) {
    if (are_siblings(steps[kept], steps[next])) {
      absorb(steps[kept], steps[next]);
    } else if (++kept != next) {
      steps[kept] = std::move(steps[next]);
    }
  }
  if (!steps.empty()) steps.resize(kept + 1);
}

}  // namespace plait::compiler
