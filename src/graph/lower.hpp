// From the user's ops to the core IR. Lowering an op is also its shape rule.
#pragma once

#include "graph/graph.hpp"
#include "ir/graph.hpp"

namespace plait::graph {

// `graph` is finalised and its inputs have types and shapes. Errors name the op and the cause.
ir::Graph lower(const Graph& graph);

// Fills in the type and shape of every tensor that can be inferred, and returns for each op why
// Plait cannot run it, or an empty string. Throws for an op that is malformed.
std::vector<std::string> infer_shapes(Graph& graph);

}  // namespace plait::graph
