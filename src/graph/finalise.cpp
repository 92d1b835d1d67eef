// Turns ops in any order into a checked graph with ports.
#include <algorithm>
#include <unordered_set>

#include "base/error.hpp"
#include "graph/source.hpp"

namespace plait::graph {
namespace {

using Producers = std::unordered_map<TensorId, size_t>;

Producers find_producers(Graph& graph) {
  Producers producers(2 * graph.ops.size());
  std::unordered_map<uint64_t, const Op*> by_id(2 * graph.ops.size());
  for (size_t i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    const auto [namesake, is_new] = by_id.emplace(op.id, &op);
    require(is_new, Mention(op), " has the id of ", Mention(*namesake->second));
    for (const TensorId id : op.outputs) {
      Tensor& tensor = graph.tensors[id];
      tensor.id = id;
      const auto [other, is_first] = producers.emplace(id, i);
      require(is_first, Mention(tensor), " is produced by both ", Mention(graph.ops[other->second]),
              " and ", Mention(op));
      require(!tensor.data, Mention(tensor), " has data, but is produced by ", Mention(op));
    }
  }
  return producers;
}

// Depth first, on a stack of its own. Ops that are in order already stay as they are.
std::vector<size_t> topological_order(const Graph& graph, const Producers& producers) {
  enum Mark : uint8_t { unseen, open, done };
  std::vector<Mark> marks(graph.ops.size(), unseen);
  std::vector<size_t> order;
  std::vector<std::pair<size_t, size_t>> path;  // An op, and the next of its inputs to follow.
  for (size_t root = 0; root < graph.ops.size(); ++root) {
    if (marks[root] == unseen) path.emplace_back(root, 0);
    while (!path.empty()) {
      auto& [index, next] = path.back();
      const Op& op = graph.ops[index];
      marks[index] = open;
      if (next == op.inputs.size()) {
        marks[index] = done;
        order.push_back(index);
        path.pop_back();
        continue;
      }
      const TensorId input = op.inputs[next++];
      const auto producer = producers.find(input);
      if (producer == producers.end() || marks[producer->second] == done) continue;
      require(marks[producer->second] == unseen, "the graph has a cycle: ", Mention(op),
              " reads tensor ", input, " from ", Mention(graph.ops[producer->second]),
              ", which depends on it");
      path.emplace_back(producer->second, 0);
    }
  }
  return order;
}

// The ids in `found`, once each, with those that `hint` lists first and in its order.
std::vector<TensorId> ordered_like(const std::vector<TensorId>& found,
                                   const std::vector<TensorId>& hint) {
  std::unordered_set<TensorId> waiting(found.begin(), found.end());
  std::vector<TensorId> ids;
  for (const auto* list : {&hint, &found}) {
    for (const TensorId id : *list) {
      if (waiting.erase(id) != 0) ids.push_back(id);
    }
  }
  return ids;
}

void derive_ports(Graph& graph, const std::vector<TensorId>& needed) {
  std::unordered_set<TensorId> read(2 * graph.ops.size());
  for (const Op& op : graph.ops) read.insert_range(op.inputs);
  std::vector<TensorId> results;
  for (const Op& op : graph.ops) {
    if (op.kind == "End") results.append_range(op.inputs);
    std::ranges::copy_if(op.outputs, std::back_inserter(results),
                         [&](TensorId id) { return !read.contains(id); });
  }
  graph.inputs = ordered_like(needed, graph.inputs);
  graph.outputs = ordered_like(results, graph.outputs);
}

void check_fixed_ports(Graph& graph, const std::vector<TensorId>& needed,
                       const Producers& producers) {
  std::unordered_set<TensorId> listed;
  for (const TensorId id : graph.inputs) {
    require(graph.tensors.contains(id), "input tensor ", id, " has not been described");
    require(!producers.contains(id), "tensor ", id,
            " is listed as an input, but an op produces it");
    require(listed.insert(id).second, "tensor ", id, " is listed twice as an input");
  }
  for (const TensorId id : needed) {
    require(listed.contains(id), Mention(graph.tensors.at(id)),
            " is read, but is not a listed input, has no data and is not produced");
  }
  for (const TensorId id : graph.outputs) {
    const auto found = graph.tensors.find(id);
    require(producers.contains(id) || listed.contains(id) ||
                (found != graph.tensors.end() && found->second.data),
            "tensor ", id, " is listed as an output, but nothing produces it");
  }
  std::erase_if(graph.inputs, [&](TensorId id) { return graph.tensors.at(id).data != nullptr; });
}

// Files of tensors are keyed by name.
void check_names_differ(const Graph& graph, const std::vector<TensorId>& ports) {
  std::unordered_map<std::string, TensorId> by_key;
  for (const TensorId id : ports) {
    const auto [other, is_new] = by_key.emplace(key_of(graph.tensors.at(id)), id);
    require(other->second == id, "tensors ", other->second, " and ", id, " are both named '",
            other->first, "'");
  }
}

// Undeclared dimensions follow the declared ones, in the order of the inputs that mention them.
void settle_dimensions(Source& source) {
  std::erase_if(source.dimensions, [](const Dimension& dimension) { return !dimension.declared; });
  if (source.formulas.empty()) return;
  std::unordered_set<std::string> known;
  for (const Dimension& dimension : source.dimensions) known.insert(dimension.name);
  const auto collect = [&](const auto& formulas) {
    for (const auto& [site, formula] : formulas) {
      for (const std::string& name : formula.names()) {
        if (known.insert(name).second) source.dimensions.push_back({name});
      }
    }
  };
  for (const TensorId id : source.graph.inputs) collect(source.formulas_of(Site::Field::shape, id));
  collect(source.formulas);
  require(known.size() <= kMaxDimensions, "the graph passes the limit of ", kMaxDimensions,
          " named dimensions");
}

}  // namespace

void finalise(Source& source) {
  Graph& graph = source.graph;
  const Producers producers = find_producers(graph);
  const std::vector<size_t> order = topological_order(graph, producers);
  if (!std::ranges::is_sorted(order)) {
    std::vector<Op> sorted(order.size());
    for (size_t i = 0; i < order.size(); ++i) sorted[i] = std::move(graph.ops[order[i]]);
    graph.ops = std::move(sorted);
  }

  std::vector<TensorId> needed;
  for (const Op& op : graph.ops) {
    for (const TensorId id : op.inputs) {
      if (producers.contains(id)) continue;
      const auto tensor = graph.tensors.find(id);
      require(tensor != graph.tensors.end(), Mention(op), " reads tensor ", id,
              ", which is neither described nor produced");
      if (!tensor->second.data) needed.push_back(id);
    }
  }
  if (source.ports_are_fixed) {
    check_fixed_ports(graph, needed, producers);
  } else {
    derive_ports(graph, needed);
  }
  require(!graph.ops.empty() || !graph.outputs.empty(), "the graph has no ops");
  check_names_differ(graph, graph.inputs);
  check_names_differ(graph, graph.outputs);
  settle_dimensions(source);
}

}  // namespace plait::graph
