// Applies a local rule to every node.
#pragma once

#include "ir/expr.hpp"

namespace plait::compiler {

using Rewritten = std::optional<ir::Expr>;

// `rule` sees each node with its old arguments. Its result is given the node's type and shape.
template <class Rule>
void rewrite(ir::Graph& graph, const Rule& rule) {
  for (ir::NodeId id = 0, count = graph.size(); id < count; ++id) {
    graph.current_origin = graph[id].origin;
    const ir::Expr x(graph, id);
    if (const Rewritten result = rule(x)) {
      graph.replace(id, ir::broadcast(ir::with_type(*result, x.dtype()), x.shape()).id());
    }
  }
  graph.tidy();
}

}  // namespace plait::compiler
