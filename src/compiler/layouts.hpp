// Works back from outputs and demanding ops to where, and in what order, a value is best computed.
#pragma once

#include <optional>

#include "runtime/backend.hpp"

namespace plait::compiler {

struct Layouts {
  struct Wish {
    Dims strides;     // Empty for none. Gap-free unless they are an output's.
    int output = -1;  // If the value is an output, or becomes one through views.
  };
  std::vector<Wish> wishes;         // For each node.
  std::vector<int> copied_outputs;  // Those that no node is computed straight into.
};

Layouts plan_layouts(const ir::Graph& graph, const Backend& backend);

// Whether a node runs as a Call step.
bool is_call(const ir::Op& op);

// Backend::required_order for the result of a node; empty for nodes that are not calls.
Dims required_result_order(const ir::Graph& graph, ir::NodeId id, const Backend& backend);

}  // namespace plait::compiler
