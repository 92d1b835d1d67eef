// The core IR: typed nodes with static shapes, in topological order.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ir/ops.hpp"

namespace plait::ir {

using NodeId = int32_t;

struct Node {
  Op op;
  std::vector<NodeId> args;
  DType dtype = DType::f32;
  Dims shape;
  // The position in Graph::origins of the user's op that this came from, or -1.
  int origin = -1;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  int rank() const { return static_cast<int>(shape.size()); }
};

// Over all but the origin. The hash leaves out attributes that seldom tell two nodes apart.
uint64_t hash_of(const Node& node);
bool operator==(const Node& a, const Node& b);

// An input or output. Only ports and constants have strides; the compiler lays out the rest.
struct Port {
  uint64_t id = 0;
  std::string name;  // May be empty.
  DType dtype = DType::f32;
  Dims shape, strides;

  // The name, or the decimal id where there is none.
  std::string key() const { return name.empty() ? std::to_string(id) : name; }
};

// A user's op, for reports and errors.
struct Origin {
  uint64_t id = 0;
  std::string name, kind;
};

class Graph {
 public:
  std::vector<Port> inputs, outputs;
  std::vector<NodeId> results;  // The node of each output.
  std::vector<Origin> origins;
  int current_origin = -1;  // Stamped on each node that is added.

  // Appends a node, unchecked, unless an equal one exists: common subexpressions are never built.
  // Invalidates references to nodes. ir/expr.hpp is the checked way to build.
  NodeId add(Op op, std::vector<NodeId> args, DType dtype, Dims shape);

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  // How many arguments and outputs refer to each node.
  std::vector<int> use_counts() const;

  // Rewrites add nodes, then name them as replacements, which have the type and shape of what they
  // replace and may be built on any other node. They take effect at the next tidy().
  void replace(NodeId old_node, NodeId replacement);
  // Applies the replacements, drops dead nodes and renumbers the rest.
  void tidy();

 private:
  std::vector<Node> nodes_;
  std::vector<NodeId> table_;  // Open addressing over nodes_; -1 marks a free place.
  std::unordered_map<NodeId, NodeId> replacements_;
};

// One line for each node, for debugging and tests.
std::string print(const Graph& graph);

}  // namespace plait::ir
