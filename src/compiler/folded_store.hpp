// Finds folded constants that some plan still holds, so that weights are packed and stored once.
#pragma once

#include "base/function_ref.hpp"
#include "ir/graph.hpp"

namespace plait::compiler {

// How one constant is computed: `graph`, with the blobs as its inputs.
struct Recipe {
  ir::Graph graph;
  std::vector<BlobPtr> blobs;
};

// Thread-safe. The store keeps nothing alive.
BlobPtr share_folded(const Recipe& recipe, FunctionRef<BlobPtr()> compute);

}  // namespace plait::compiler
