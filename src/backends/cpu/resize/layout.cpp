#include "backends/cpu/resize/layout.hpp"

#include "base/axis_orders.hpp"

namespace plait::cpu::resize {

constexpr int64_t kLeastChannels = 16;

// Very short rows take longer to find than to blend, unless they hold all the channels.
Dims required_order(const ir::Graph& graph, ir::NodeId id) {
  constexpr int64_t kWorthCopies = 1 << 12;
  using Filter = ir::Resize::Filter;
  const ir::Node& node = graph[id];
  const ir::Resize& op = *node.as<ir::Resize>();
  const bool blends_planes = node.rank() == 5 && op.filter >= Filter::linear;
  const bool takes_one_pass =
      !op.backward && !op.antialias && op.filter != Filter::cubic && !blends_planes;
  const int64_t widths = graph[node.args[0]].shape.back() + node.shape.back();
  const bool turns = !takes_one_pass && widths < (blends_planes ? 48 : 24) &&
                     node.shape[1] >= kLeastChannels && element_count(node.shape) >= kWorthCopies;
  return turns ? image_order(node.rank(), true) : Dims{};
}

bool suits_epilogue(const Step& step) {
  constexpr int64_t kShortRow = 32;
  const Operand &image = step.inputs[0], &result = step.outputs[0];
  return image.strides[1] != 1 || result.strides[1] == 1 || result.shape[1] < kLeastChannels ||
         result.shape.back() >= kShortRow;
}

}  // namespace plait::cpu::resize
