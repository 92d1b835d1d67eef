// Lowers one op and runs it on the reference back end.
#pragma once

#include "graph/lower.hpp"
#include "support/harness.hpp"

namespace plait::testing {

struct Array {
  Dims shape;
  std::vector<double> values;
  DType dtype = DType::f32;
};
using Arrays = std::vector<Array>;
using Attributes = decltype(graph::Op::attributes);
using OutputTypes = std::vector<std::optional<DType>>;

// Op 7, named "subject", whose inputs are tensors 0, 1, ... and whose outputs follow them.
inline graph::Graph graph_of(const std::string& kind, const Arrays& inputs,
                             const Attributes& attributes,
                             const OutputTypes& outputs = {std::nullopt}) {
  graph::Graph graph;
  for (const Array& input : inputs) {
    const graph::TensorId id = graph.inputs.emplace_back(graph.tensors.size());
    graph.tensors[id] = {id, "", input.dtype, input.shape};
  }
  for (const std::optional<DType>& dtype : outputs) {
    const graph::TensorId id = graph.outputs.emplace_back(graph.tensors.size());
    graph.tensors[id] = {id, "", dtype};
  }
  graph.ops.push_back({7, "subject", kind, attributes, graph.inputs, graph.outputs});
  return graph;
}

inline Arrays evaluate(const std::string& kind, const Arrays& inputs,
                       const Attributes& attributes = {},
                       const OutputTypes& outputs = {std::nullopt}) {
  const ir::Graph lowered = graph::lower(graph_of(kind, inputs, attributes, outputs));
  Tensors tensors;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& tensor = tensors.emplace_back(lowered.inputs[i]);
    for (int64_t at = 0; at < tensor.size(); ++at) tensor.set(at, inputs[i].values.at(at));
  }
  Arrays results;
  for (const Tensor& tensor : run_reference(lowered, tensors)) {
    Array& result = results.emplace_back(Array{tensor.port.shape, {}, tensor.port.dtype});
    for (int64_t at = 0; at < tensor.size(); ++at) result.values.push_back(tensor.get(at));
  }
  return results;
}

}  // namespace plait::testing
