#include "ir/graph.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"

namespace plait::ir {

uint64_t hash_of(const Node& node) {
  uint64_t hash = node.op.index() * 16 + static_cast<uint64_t>(node.dtype);
  const auto mix = [&](uint64_t word) { hash = std::rotl((hash ^ word) * 0x9E3779B97F4A7C15, 29); };
  mix(0);
  std::ranges::for_each(node.args, mix);
  std::ranges::for_each(node.shape, mix);
  if (const auto* op = node.as<Apply>()) mix(static_cast<uint64_t>(op->fn));
  if (const auto* op = node.as<Input>()) mix(op->index);
  if (const auto* op = node.as<Literal>()) mix(std::bit_cast<uint64_t>(op->value.real));
  if (const auto* op = node.as<Constant>()) mix(op->data->identity());
  if (const auto* op = node.as<Slice>()) std::ranges::for_each(op->starts, mix);
  mix(0);
  return hash;
}

bool operator==(const Node& a, const Node& b) {
  return a.args == b.args && a.dtype == b.dtype && a.shape == b.shape && a.op == b.op;
}

namespace {

// The place of `node` in `table`, or the free one where it belongs.
NodeId& find_place(std::vector<NodeId>& table, const std::vector<Node>& nodes, const Node& node) {
  for (uint64_t place = hash_of(node);; ++place) {
    NodeId& entry = table[place & (table.size() - 1)];
    if (entry < 0 || nodes[entry] == node) return entry;
  }
}

// Leaves nodes[order[i]] at i, and no others. In place, since new memory for a large graph costs
// more than the moves.
void keep_in_order(std::vector<Node>& nodes, std::vector<NodeId> order) {
  const auto count = static_cast<NodeId>(order.size());
  std::vector<bool> is_kept(nodes.size());
  for (const NodeId id : order) is_kept[id] = true;
  // Moving a node frees its place for the next. Returns the place that is left free.
  const auto fill_from = [&](NodeId place, NodeId stop) {
    while (place < count && order[place] != stop) {
      nodes[place] = std::move(nodes[order[place]]);
      place = std::exchange(order[place], place);
    }
    return place;
  };
  for (NodeId place = 0; place < count; ++place) {
    if (!is_kept[place]) fill_from(place, -1);
  }
  for (NodeId place = 0; place < count; ++place) {  // What is still out of place forms cycles.
    if (order[place] == place) continue;
    Node first = std::move(nodes[place]);
    const NodeId last = fill_from(place, place);
    nodes[order[last] = last] = std::move(first);
  }
  nodes.resize(count);
}

}  // namespace

NodeId Graph::add(Op op, std::vector<NodeId> args, DType dtype, Dims shape) {
  if (nodes_.size() * 2 >= table_.size()) {
    table_.assign(std::bit_ceil(nodes_.size() * 3 + 64), -1);
    for (NodeId id = 0; id < size(); ++id) find_place(table_, nodes_, nodes_[id]) = id;
  }
  Node node{std::move(op), std::move(args), dtype, std::move(shape), current_origin};
  NodeId& entry = find_place(table_, nodes_, node);
  if (entry < 0) {
    // Nodes are large, and room that is never used costs no memory.
    if (nodes_.size() == nodes_.capacity()) nodes_.reserve(4 * nodes_.size() + 16);
    nodes_.push_back(std::move(node));
    entry = size() - 1;
  }
  return entry;
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(nodes_.size());
  for (const Node& node : nodes_) {
    for (const NodeId arg : node.args) ++counts[arg];
  }
  for (const NodeId result : results) ++counts[result];
  return counts;
}

void Graph::replace(NodeId old_node, NodeId replacement) {
  const Node &before = nodes_[old_node], &after = nodes_[replacement];
  // A kernel would otherwise write past the end of an output.
  if (before.dtype != after.dtype || before.shape != after.shape) {
    fail(ErrorKind::runtime, "a rewrite turned ", before.dtype, " ", before.shape, " into ",
         after.dtype, " ", after.shape);
  }
  if (old_node != replacement) replacements_[old_node] = replacement;
}

void Graph::tidy() {
  std::vector<NodeId> target(nodes_.size());
  for (NodeId id = 0; id < size(); ++id) target[id] = id;
  for (const auto& [old_node, replacement] : replacements_) target[old_node] = replacement;
  const auto resolve = [&](NodeId id) {
    while (target[id] != id) id = target[id] = target[target[id]];
    return id;
  };

  std::vector<bool> live(nodes_.size());
  for (NodeId& result : results) live[result = resolve(result)] = true;
  // Sweeping backwards reads memory in order. Only replacements lie behind the sweep.
  std::vector<NodeId> stack;
  for (NodeId position = size(); position-- > 0;) {
    if (live[position]) stack.push_back(position);
    while (!stack.empty()) {
      const NodeId id = stack.back();
      stack.pop_back();
      for (NodeId& arg : nodes_[id].args) {
        arg = resolve(arg);
        if (!live[arg] && arg > position) stack.push_back(arg);
        live[arg] = true;
      }
    }
  }
  if (replacements_.empty() && !std::ranges::contains(live, false)) return;

  // A replacement takes the place of what it replaces, which keeps the user's order of ops.
  // Until the end, nodes stay where they are and the table holds their old numbers.
  std::ranges::fill(table_, -1);
  std::vector<NodeId> renumbered(nodes_.size(), -1), order;
  order.reserve(nodes_.size());
  for (NodeId position = 0; position < size(); ++position) {
    if (live[resolve(position)]) stack.push_back(resolve(position));
    while (!stack.empty()) {
      const NodeId id = stack.back();
      Node& node = nodes_[id];
      const size_t depth = stack.size();
      for (auto arg = node.args.rbegin(); renumbered[id] < 0 && arg != node.args.rend(); ++arg) {
        if (renumbered[*arg] < 0) stack.push_back(*arg);
      }
      if (stack.size() > depth) continue;
      stack.pop_back();
      if (renumbered[id] >= 0) continue;
      for (NodeId& arg : node.args) arg = renumbered[arg];
      NodeId& entry = find_place(table_, nodes_, node);
      if (entry < 0) {
        renumbered[entry = id] = static_cast<NodeId>(order.size());
        order.push_back(id);
      }
      renumbered[id] = renumbered[entry];
    }
  }
  for (NodeId& entry : table_) entry = entry < 0 ? -1 : renumbered[entry];
  for (NodeId& result : results) result = renumbered[result];
  keep_in_order(nodes_, std::move(order));
  replacements_.clear();
}

std::string print(const Graph& graph) {
  std::string lines;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto* apply = node.as<Apply>();
    lines += text("%", id, ": ", node.dtype, node.shape, " = ",
                  apply ? facts_of(apply->fn).name : name_of(node.op));
    if (const auto* op = node.as<Reduce>()) lines += text("_", facts_of(op->fn).name);
    if (const auto* op = node.as<Literal>()) lines += text(" ", op->value.real);
    if (const auto* op = node.as<Transpose>()) lines += text(" ", op->order);
    if (const auto* op = node.as<Slice>()) lines += text(" ", op->starts, op->steps);
    for (const NodeId arg : node.args) lines += text(" %", arg);
    lines += '\n';
  }
  for (const NodeId result : graph.results) lines += text("output %", result, "\n");
  return lines;
}

}  // namespace plait::ir
