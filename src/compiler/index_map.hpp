// Which element of a node each index of a loop's domain refers to. Following these maps through
// views is what lets a loop fuse ops of different shapes.
#pragma once

#include <optional>

#include "base/operand.hpp"
#include "ir/graph.hpp"

namespace plait::compiler {

struct IndexMap {
  // One step along a dimension of the domain moves `step` elements along `axis` of the node.
  struct Move {
    int axis = -1;  // Or along none.
    int64_t step = 0;
    bool operator==(const Move&) const = default;
  };
  std::vector<Move> moves;  // For each dimension of the domain.
  Dims start;               // The node's index at the domain's origin.

  bool operator==(const IndexMap&) const = default;
};

// The domain that has a dimension for each axis of `shape` longer than 1, and its map.
std::pair<Dims, IndexMap> domain_of(const Dims& shape);

// A reshape that merges axes can be followed only once the domain has those axes apart.
struct Split {
  int dimension = 0;
  int64_t inner_extent = 1;
};
void split_dimension(IndexMap& map, Split split);

// The map of a view's argument, the split that is needed first, or nothing if no map exists.
std::variant<std::monostate, IndexMap, Split> map_through(const ir::Node& view,
                                                          const Dims& arg_shape, const Dims& domain,
                                                          const IndexMap& map);

// The dimensions that do not move.
AxisSet idle_dimensions(const IndexMap& map);
// The number of distinct elements that a map reaches.
int64_t elements_reached(const IndexMap& map, const Dims& domain);

// `operand`, which has the node's shape, as the loop sees it.
Operand over_domain(const Operand& operand, const IndexMap& map, const Dims& domain);
// The reverse, for a map that reaches each element of `shape` once; none if strides cannot say it.
std::optional<Operand> over_node(const Operand& operand, const IndexMap& map, const Dims& shape);

}  // namespace plait::compiler
