#include "compiler/layouts.hpp"

#include "compiler/strided_views.hpp"

namespace plait::compiler {
namespace {

bool claim_for_output(const ir::Graph& graph, int output, const Backend& backend,
                      Layouts& layouts) {
  ir::NodeId id = graph.results[output];
  Dims strides = graph.outputs[output].strides;
  for (; ir::is_view(graph[id].op); id = graph[id].args[0]) {
    auto before = strides_before(graph[id], graph[graph[id].args[0]].shape, strides);
    if (!before) return false;
    strides = std::move(*before);
  }
  Layouts::Wish& wish = layouts.wishes[id];
  if (ir::is_source(graph[id].op) || wish.output >= 0) return false;
  const Dims order = required_result_order(graph, id, backend);
  if (!order.empty() && !lies_in_order(graph[id].shape, strides, order)) return false;
  wish = {std::move(strides), output};
  return true;
}

}  // namespace

bool is_call(const ir::Op& op) {
  return !ir::is_source(op) && !ir::is_view(op) &&
         !ir::is<ir::Apply, ir::Cast, ir::Reduce, ir::Concat, ir::Extra>(op);
}

Dims required_result_order(const ir::Graph& graph, ir::NodeId id, const Backend& backend) {
  if (graph[id].as<ir::Concat>() && graph[id].args.size() == 1) {
    return axis_order(dense_strides(graph[id].shape));
  }
  return is_call(graph[id].op) ? backend.required_order(graph, id, -1) : Dims{};
}

Layouts plan_layouts(const ir::Graph& graph, const Backend& backend) {
  Layouts layouts;
  layouts.wishes.resize(graph.size());
  for (int output = 0; output < std::ssize(graph.outputs); ++output) {
    if (!claim_for_output(graph, output, backend, layouts))
      layouts.copied_outputs.push_back(output);
  }

  // A reshape leaves no wish of its own where any layout would survive it.
  const auto merges_axes = [&](const ir::Node& reshape) {
    Dims apart = dense_strides(graph[reshape.args[0]].shape);
    for (size_t axis = 0; axis < apart.size(); ++axis) apart[axis] *= std::ssize(apart) - axis;
    return !reshaped_strides(graph[reshape.args[0]].shape, apart, reshape.shape);
  };
  for (ir::NodeId id = graph.size(); id-- > 0;) {
    const ir::Node& node = graph[id];
    for (int index = 0; index < std::ssize(node.args); ++index) {
      const Dims& shape = graph[node.args[index]].shape;
      const Dims& own = layouts.wishes[id].strides;
      Dims& wish = layouts.wishes[node.args[index]].strides;
      if (!wish.empty()) continue;
      if (is_call(node.op)) {
        const Dims order = backend.required_order(graph, id, index);
        if (!order.empty()) wish = dense_strides(shape, order);
      } else if (ir::is_view(node.op)) {
        if (!own.empty()) wish = strides_before(node, shape, own).value_or(Dims{});
        if (wish.empty() && node.as<ir::Reshape>() && merges_axes(node))
          wish = dense_strides(shape);
      }
    }
  }
  return layouts;
}

}  // namespace plait::compiler
