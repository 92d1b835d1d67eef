// Random graphs with odd shapes, empty and scalar tensors, strides, broadcasts, NaN and infinities,
// and values with several consumers.
#pragma once

#include "support/harness.hpp"

namespace plait::testing {

struct RandomGraph {
  ir::Graph graph;
  Tensors inputs;
};

// Values are whole numbers, kept small enough that every op is exact in its type and in any order.
// So any back end must match the reference exactly, however long the chain.
RandomGraph random_graph(unsigned seed);

}  // namespace plait::testing
