#include "api/derivations.hpp"

#include "api/host_toolchain.hpp"
#include "base/error.hpp"
#include "graph/lower.hpp"
#include "ir/composites.hpp"

namespace plait::api {
namespace {

using graph::Op;

// A node has one op, except that a slice has one for each axis that it cuts.
std::vector<Op> ops_of(const ir::Node& node, const compiler::Recipe& recipe) {
  if (const auto* op = node.as<ir::Slice>()) {
    std::vector<Op> ops;
    const Dims& whole = recipe.nodes[node.args[0]].shape;
    for (int64_t axis = 0; axis < node.rank(); ++axis) {
      const int64_t start = op->starts[axis], step = op->steps[axis];
      if (node.shape[axis] == whole[axis] && step == 1) continue;
      ops.push_back(
          {.kind = "Slice", .attributes = {{"axis", axis}, {"start", start}, {"step", step}}});
      const int64_t end = start + step * node.shape[axis];
      if (end >= 0) ops.back().attributes["end"] = end;
    }
    if (ops.empty()) ops.push_back({.kind = "Reorder"});
    return ops;
  }
  if (const auto* op = node.as<ir::Literal>()) {
    return {{.kind = "Fill", .attributes = {{"shape", Dims()}, {"value", op->value.real}}}};
  }
  if (const auto* op = node.as<ir::Transpose>()) {
    return {{.kind = "StaticTranspose", .attributes = {{"order", op->order}}}};
  }
  if (const auto* op = node.as<ir::Concat>()) {
    return {{.kind = "Concat", .attributes = {{"axis", int64_t{op->axis}}}}};
  }
  if (const auto* op = node.as<ir::Apply>())
    return {{.kind = op->fn == Fn::div ? "Divide" : "Add"}};
  if (node.as<ir::Reshape>()) {
    return {
        {.kind = "StaticReshape", .attributes = {{"shape", node.shape}, {"special_zero", false}}}};
  }
  if (node.as<ir::Broadcast>())
    return {{.kind = "Broadcast", .attributes = {{"shape", node.shape}}}};
  return {{.kind = node.as<ir::Cast>() ? "TypeCast" : "MatMul"}};
}

}  // namespace

graph::Source derivation_of(const compiler::Recipe& inverse) {
  graph::Source source{.ports_are_fixed = true};
  std::vector<graph::TensorId> ids;  // Of each node.
  graph::TensorId next = 0;
  for (const ir::Node& node : inverse.nodes) {
    if (const auto* constant = node.as<ir::Constant>()) {
      source.add_tensor({next++, "", node.dtype, node.shape, constant->strides,
                         graph::Tensor::Property::constant, constant->data});
    } else {
      std::vector<graph::TensorId> inputs;
      inputs.reserve(node.args.size());
      for (const ir::NodeId arg : node.args) inputs.push_back(ids[arg]);
      for (Op& op : ops_of(node, inverse)) {
        op.id = next;
        op.outputs = {next};
        op.inputs = std::exchange(inputs, op.outputs);
        source.add_op(std::move(op));
        source.add_tensor({next++, "", node.dtype});
      }
    }
    ids.push_back(next - 1);
  }
  const ir::Node& last = inverse.nodes.back();
  source.add_op({.id = next, .kind = "Reorder", .inputs = {next - 1}, .outputs = {next}});
  source.add_tensor({next, "", last.dtype, last.shape, inverse.strides});
  source.graph.outputs = {next};
  finalise(source);
  return source;
}

BlobPtr derive(graph::Source derivation, int64_t bytes) {
  finalise(derivation);
  require(derivation.graph.inputs.empty() && derivation.graph.outputs.size() == 1,
          "its graph must have no input and one output");
  ir::Graph graph = graph::lower(bind_dimensions(derivation, {}));
  ir::expand_composites(graph);
  const ir::Port& port = graph.outputs[0];
  const int64_t count = element_count(port.shape);
  require(count > 0 && span_of(port.shape, port.strides) == count &&
              bytes_of(port.dtype, count) == bytes,
          "its output ", port.dtype, port.shape, " does not fill ", bytes, " bytes");
  return evaluate(compiler::recipe_for(graph, graph.results[0], port.strides), {},
                  host_toolchain());
}

}  // namespace plait::api
