// Applies a local rule to every node.
#pragma once

#include "ir/expr.hpp"

namespace plait::ir {

using Rewritten = std::optional<Expr>;

// `rule` sees each node with its old arguments. Its result is given the node's type and shape.
template <class Rule>
void rewrite(Graph& graph, const Rule& rule) {
  for (NodeId id = 0, count = graph.size(); id < count; ++id) {
    graph.current_origin = graph[id].origin;
    const Expr x(graph, id);
    if (const Rewritten result = rule(x)) {
      graph.replace(id, broadcast(with_type(*result, x.dtype()), x.shape()).id());
    }
  }
  graph.tidy();
}

}  // namespace plait::ir
