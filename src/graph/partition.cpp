#include "graph/partition.hpp"

#include <algorithm>
#include <unordered_set>

namespace plait::graph {
namespace {

using Producers = std::unordered_map<TensorId, size_t>;

// The host and Plait take turns, the host on the even ones. Each op runs on the first turn of its
// owner that is no earlier than its inputs', so no edge leads back to an earlier partition.
std::vector<Partition> group_by_turn(const Graph& graph, const std::vector<std::string>& reasons,
                                     const Producers& producers) {
  std::vector<size_t> turn_of(graph.ops.size()), place_of(graph.ops.size());
  std::vector<std::vector<Partition>> turns;
  for (size_t i = 0; i < graph.ops.size(); ++i) {
    const Op& op = graph.ops[i];
    size_t turn = 0;
    std::optional<size_t> producer;
    for (const TensorId id : op.inputs) {
      if (const auto found = producers.find(id); found != producers.end()) {
        producer = found->second;
        turn = std::max(turn, turn_of[found->second]);
      }
    }
    const bool supported = reasons[i].empty();
    if (supported && producer && op.kind == "End") {  // It only marks its producer's output.
      turns[turn_of[*producer]][place_of[*producer]].ops.push_back(i);
      continue;
    }
    turn_of[i] = turn += turn % 2 != supported;
    turns.resize(std::max(turns.size(), turn + 1));
    if (!supported || turns[turn].empty()) turns[turn].push_back({reasons[i]});
    place_of[i] = turns[turn].size() - 1;
    turns[turn].back().ops.push_back(i);
  }
  std::vector<Partition> partitions;
  for (auto& turn : turns) std::ranges::move(turn, std::back_inserter(partitions));
  return partitions;
}

}  // namespace

std::vector<Partition> partition(const Graph& graph, const std::vector<std::string>& reasons) {
  Producers producers(2 * graph.ops.size());
  for (size_t i = 0; i < graph.ops.size(); ++i) {
    for (const TensorId id : graph.ops[i].outputs) producers.emplace(id, i);
  }
  std::vector<Partition> partitions = group_by_turn(graph, reasons, producers);
  if (partitions.empty()) partitions.emplace_back();
  if (partitions.size() == 1 && partitions[0].reason.empty()) {
    partitions[0].inputs = graph.inputs;
    partitions[0].outputs = graph.outputs;
    return partitions;
  }

  std::vector<size_t> owner(graph.ops.size());
  for (size_t p = 0; p < partitions.size(); ++p) {
    for (const size_t op : partitions[p].ops) owner[op] = p;
  }
  std::unordered_set<TensorId> wanted(graph.outputs.begin(), graph.outputs.end());
  for (size_t p = 0; p < partitions.size(); ++p) {
    Partition& part = partitions[p];
    std::unordered_set<TensorId> seen;
    for (const size_t op : part.ops) {
      for (const TensorId id : graph.ops[op].inputs) {
        const auto producer = producers.find(id);
        const bool is_own = producer != producers.end() && owner[producer->second] == p;
        const bool is_held = part.reason.empty() && graph.tensors.at(id).data;
        if (is_own || is_held || !seen.insert(id).second) continue;
        part.inputs.push_back(id);
        wanted.insert(id);
      }
    }
  }
  for (size_t i = 0; i < graph.ops.size(); ++i) {
    std::ranges::copy_if(graph.ops[i].outputs, std::back_inserter(partitions[owner[i]].outputs),
                         [&](TensorId id) { return wanted.contains(id); });
  }
  return partitions;
}

Source extract(const Source& source, const Graph& inferred, const Partition& partition) {
  Source part{{.inputs = partition.inputs,
               .outputs = partition.outputs,
               .fpmath = source.graph.fpmath,
               .fpmath_applies_to_integers = source.graph.fpmath_applies_to_integers}};
  part.ports_are_fixed = true;
  part.prepared = source.prepared;
  std::unordered_set<std::string> mentioned;
  const auto copy_formulas = [&](Site::Field field, uint64_t owner) {
    for (const auto& entry : source.formulas_of(field, owner)) {
      part.formulas.insert(entry);
      mentioned.insert_range(entry.second.names());
    }
  };
  // Shapes that were inferred at the dimensions' example values hold for no others.
  const Graph& described = source.dimensions.empty() ? inferred : source.graph;
  const auto copy_tensors = [&](const std::vector<TensorId>& ids) {
    for (const TensorId id : ids) {
      const auto [tensor, is_new] = part.graph.tensors.emplace(id, described.tensors.at(id));
      if (!is_new) continue;
      tensor->second.dtype = inferred.tensors.at(id).dtype;
      copy_formulas(Site::Field::shape, id);
      copy_formulas(Site::Field::strides, id);
    }
  };
  copy_tensors(partition.inputs);
  copy_tensors(partition.outputs);
  for (const size_t position : partition.ops) {
    const Op& op = part.graph.ops.emplace_back(source.graph.ops[position]);
    copy_formulas(Site::Field::attribute, op.id);
    copy_tensors(op.inputs);
    copy_tensors(op.outputs);
  }
  std::ranges::copy_if(source.dimensions, std::back_inserter(part.dimensions),
                       [&](const Dimension& each) { return mentioned.contains(each.name); });
  return part;
}

}  // namespace plait::graph
