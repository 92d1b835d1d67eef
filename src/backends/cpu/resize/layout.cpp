#include "backends/cpu/resize/layout.hpp"

#include <utility>

#include "base/axis_orders.hpp"
#include "runtime/schedule_edits.hpp"

namespace plait::cpu::resize {
namespace {

using Filter = ir::Resize::Filter;

bool blends_planes(const ir::Resize& op, int rank) {
  return rank == 5 && op.filter >= Filter::linear;
}

// If the layouts of its two sides allow.
bool takes_one_pass(const ir::Resize& op, int rank) {
  return !op.backward && !op.antialias && op.filter != Filter::cubic && !blends_planes(op, rank);
}

bool is_better_turned_last(const Step& step) {
  constexpr int64_t kWorthAStep = 1 << 12;
  const auto* call = std::get_if<Call>(&step.work);
  const auto* op = call ? std::get_if<ir::Resize>(&call->op) : nullptr;
  if (!op || call->epilogue) return false;
  const Operand &image = step.inputs[0], &result = step.outputs[0];
  const int64_t elements = element_count(result.shape);
  return takes_one_pass(*op, image.rank()) && image.dtype == result.dtype && image.shape[1] > 1 &&
         image.strides[1] == 1 && result.strides[1] != 1 && elements >= kWorthAStep &&
         elements < element_count(image.shape);
}

}  // namespace

// Very short rows take longer to find than to blend, unless they hold all the channels.
Dims required_order(const ir::Graph& graph, ir::NodeId id) {
  constexpr int64_t kLeastChannels = 8, kWorthCopies = 1 << 10;
  const ir::Node& node = graph[id];
  const ir::Resize& op = *node.as<ir::Resize>();
  const int64_t widths = graph[node.args[0]].shape.back() + node.shape.back();
  const bool turns = !takes_one_pass(op, node.rank()) &&
                     widths < (blends_planes(op, node.rank()) ? 48 : 24) &&
                     node.shape[1] >= kLeastChannels && element_count(node.shape) >= kWorthCopies;
  return turns ? image_order(node.rank(), true) : Dims{};
}

bool suits_epilogue(const Step& step) {
  constexpr int64_t kManyPlanes = 16, kShortRow = 32;
  const Operand &image = step.inputs[0], &result = step.outputs[0];
  return image.strides[1] != 1 || result.strides[1] == 1 || result.shape[1] < kManyPlanes ||
         result.shape.back() >= kShortRow;
}

void separate_turns(Schedule& schedule) {
  for (Step& step : std::exchange(schedule.steps, {})) {
    const bool turns = is_better_turned_last(step);
    Step& resize = schedule.steps.emplace_back(std::move(step));
    if (!turns) continue;
    const Operand wanted = resize.outputs[0];
    resize.outputs[0] = add_temporary_like(schedule, wanted, image_order(wanted.rank(), true));
    schedule.steps.push_back(copy_step(resize.outputs[0], wanted, resize.origins));
  }
}

}  // namespace plait::cpu::resize
