// The CPU back end's rewrites of matmuls, convolutions and pooling.
#pragma once

#include "ir/graph.hpp"
#include "runtime/options.hpp"

namespace plait::cpu {

// Runs before constant folding, which then evaluates the packing that it adds.
void specialise_products(ir::Graph& graph, const Options& options);

// As Backend::required_order, for a Conv or Pool node.
Dims window_order(const ir::Graph& graph, ir::NodeId node, int index);

}  // namespace plait::cpu
