// Splits a graph between Plait and its host.
#pragma once

#include "graph/source.hpp"

namespace plait::graph {

struct Partition {
  std::string reason;       // Why Plait cannot run it; empty if it can.
  std::vector<size_t> ops;  // Positions in the graph, in order.
  std::vector<TensorId> inputs, outputs;
};

// The fewest supported partitions that form no cycle through the host's ops, and one partition for
// each of those, in an order in which they can run. `reasons` are infer_shapes' for `graph`.
std::vector<Partition> partition(const Graph& graph, const std::vector<std::string>& reasons);

// One partition of `source` as a graph of its own. `inferred` is the graph that was partitioned.
Source extract(const Source& source, const Graph& inferred, const Partition& partition);

}  // namespace plait::graph
