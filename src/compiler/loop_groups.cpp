// Visits the nodes from last to first, so that all the uses of a node are known when it is placed:
// in the loop that uses it, or at the root of a new one.
#include "compiler/loop_groups.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <ranges>

#include "base/axis_orders.hpp"

namespace plait::compiler {
namespace {

using ir::NodeId;
using Term = LoopGroup::Term;

// These keep a loop's registers within L1, and the cost of placing a node constant.
constexpr size_t kMaxTerms = 160, kMaxDimensions = 16;
// Doing work twice, or any number of times on this few elements, costs less than another step.
constexpr int64_t kSmallDomain = 1024;
constexpr NodeId kNever = std::numeric_limits<NodeId>::max();

class Grouper {
 public:
  Grouper(const ir::Graph& graph, bool fuse)
      : graph_(graph), fuse_(fuse), facts_(graph.size()), use_counts_(graph.use_counts()) {
    result_.readers.resize(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) classify(id);
  }

  LoopGroups run(const std::vector<int>& copied_outputs) {
    std::vector<bool> copied(graph_.results.size());
    for (const int output : copied_outputs) {
      copied[output] = true;
      open_group(graph_.results[output], {.position = graph_.size(), .output = output});
    }
    for (size_t output = 0; output < copied.size(); ++output) {
      if (!copied[output]) need(graph_.results[output], graph_.size());
    }
    for (NodeId id = graph_.size(); id-- > 0;) place(id);
    return std::move(result_);
  }

 private:
  struct Use {
    int group, term;
  };
  struct Facts {
    std::vector<Use> uses;
    NodeId first_need = kNever;  // The earliest position at which it must be in memory.
    bool from_reduce = false;    // It is a function of a reduction's result, and no larger.
    bool is_loop_work = false;   // It is a loop's op, or a view of one.
    int steps_from_input = -1;   // If it is an input, scaled and shifted by broadcast values.
  };

  LoopGroup& group(Use use) { return result_.groups[use.group]; }
  Term& term(Use use) { return group(use).terms[use.term]; }
  static bool loops(const ir::Node& node) {
    return ir::is<ir::Apply, ir::Cast, ir::Reduce>(node.op);
  }

  void classify(NodeId id) {
    const ir::Node& node = graph_[id];
    Facts& facts = facts_[id];
    facts.is_loop_work = loops(node) || (ir::is_view(node.op) && facts_[node.args[0]].is_loop_work);
    facts.from_reduce = ir::is<ir::Reduce>(node.op);
    if (ir::is<ir::Apply, ir::Cast, ir::Reshape, ir::Transpose>(node.op)) {
      for (const NodeId arg : node.args) facts.from_reduce |= facts_[arg].from_reduce;
    }
    facts.steps_from_input = steps_from_input(node);
  }

  int steps_from_input(const ir::Node& node) const {
    constexpr int kMostSteps = 3;
    if (node.as<ir::Input>()) return 0;
    if (ir::is<ir::Reshape, ir::Transpose, ir::Cast>(node.op))
      return facts_[node.args[0]].steps_from_input;
    const auto* apply = node.as<ir::Apply>();
    if (!apply || (apply->fn != Fn::add && apply->fn != Fn::sub && apply->fn != Fn::mul)) return -1;
    const bool first_is_small = graph_[node.args[0]].as<ir::Broadcast>() != nullptr;
    const int before = facts_[node.args[first_is_small]].steps_from_input;
    const bool follows = before >= 0 && before < kMostSteps &&
                         graph_[node.args[!first_is_small]].as<ir::Broadcast>();
    return follows ? before + 1 : -1;
  }

  void need(NodeId id, NodeId position, int readers = 2) {
    facts_[id].first_need = std::min(facts_[id].first_need, position);
    result_.readers[id] = std::min(result_.readers[id] + readers, 2);
  }

  int request(int group_index, NodeId id, IndexMap map) {
    std::vector<Term>& terms = result_.groups[group_index].terms;
    for (int index = static_cast<int>(terms.size()); index-- > 0;) {
      if (terms[index].node == id && terms[index].map == map) return index;
    }
    terms.push_back({id, std::move(map)});
    facts_[id].uses.push_back({group_index, static_cast<int>(terms.size()) - 1});
    return facts_[id].uses.back().term;
  }

  void open_group(NodeId id, LoopGroup group) {
    if (element_count(graph_[id].shape) == 0) return;
    auto [domain, map] = domain_of(graph_[id].shape);
    group.domain = std::move(domain);
    result_.groups.push_back(std::move(group));
    request(static_cast<int>(result_.groups.size()) - 1, id, std::move(map));
  }

  // A Concat that is only a part of another is not stored: its own parts go straight there.
  void open_parts(NodeId whole, NodeId concat, Dims corner, int depth = 0) {
    constexpr int kMostDepth = 8;
    const ir::Node& node = graph_[concat];
    const int axis = node.as<ir::Concat>()->axis;
    corner[axis] += node.shape[axis];
    for (const NodeId part : std::views::reverse(node.args)) {
      corner[axis] -= graph_[part].shape[axis];
      if (fuse_ && graph_[part].as<ir::Concat>() && use_counts_[part] == 1 && depth < kMostDepth) {
        open_parts(whole, part, corner, depth + 1);
      } else {
        open_group(part, {whole, corner});
      }
    }
  }

  void place(NodeId id) {
    const ir::Node& node = graph_[id];
    Facts& facts = facts_[id];
    if (ir::is_view(node.op)) {
      for (const Use use : facts.uses) {
        if (!follow_view(use)) need(id, group(use).position);
      }
      if (facts.first_need != kNever) need(node.args[0], facts.first_need);
      return;
    }
    if (loops(node) && fuse_) compute_where_used(id);
    for (const Use use : facts.uses) {
      if (!term(use).computed) need(id, group(use).position, 1);
    }
    const bool stored = std::ranges::any_of(facts.uses, [&](Use use) { return term(use).stored; });
    if (facts.first_need == kNever || stored || element_count(node.shape) == 0) return;

    if (loops(node)) {
      open_group(id, {id});
      compute(facts.uses.back());
      term(facts.uses.back()).stored = true;
    } else if (node.as<ir::Concat>()) {
      open_parts(id, id, Dims(node.rank()));
    } else {
      for (const NodeId arg : node.args) need(arg, id);
    }
  }

  // Light work on what is in memory anyway is done again for each use, rather than stored.
  bool is_cheaper_repeated(NodeId id) {
    constexpr int64_t kUncachedElements = 1 << 15;
    const ir::Node& node = graph_[id];
    const std::vector<Use>& uses = facts_[id].uses;
    if (node.as<ir::Cast>()) {
      return !facts_[node.args[0]].is_loop_work &&
             (uses.size() == 1 || bits_of(node.dtype) >= bits_of(graph_[node.args[0]].dtype));
    }
    return facts_[id].steps_from_input > 0 && uses.size() > 1 && uses.size() <= 3 &&
           element_count(node.shape) >= kUncachedElements &&
           std::ranges::all_of(uses, [&](Use use) { return group(use).terms.size() < kMaxTerms; });
  }

  void compute_where_used(NodeId id) {
    const ir::Node& node = graph_[id];
    const Facts& facts = facts_[id];
    if (facts.uses.empty()) return;
    if (facts.first_need == kNever && is_cheaper_repeated(id)) {
      for (const Use use : facts.uses) compute(use);
      return;
    }

    const auto position = [&](Use use) { return group(use).position; };
    const Use first = std::ranges::min(facts.uses, {}, position);
    const auto is_later = [&](Use use) {
      return (use.group == first.group && use.term == first.term) ||
             position(use) > position(first);
    };
    LoopGroup& host = group(first);
    if (host.terms.size() > kMaxTerms || facts.first_need <= host.position ||
        !std::ranges::all_of(facts.uses, is_later)) {
      return;
    }
    const AxisSet idle = idle_dimensions(term(first).map);
    const bool once_a_row = facts.from_reduce && (host.reduced == 0 || host.reduced == idle);
    const int64_t count = element_count(node.shape);
    const bool shared = facts.first_need != kNever || facts.uses.size() > 1;
    if (shared) {
      // The first loop to use it stores it for the rest, if it visits each element exactly once.
      if (elements_reached(term(first).map, host.domain) != count) return;
      if (idle != 0 && idle != host.reduced && !once_a_row) return;
    } else if (idle != 0 && idle != host.reduced && !once_a_row && count > 1 &&
               element_count(host.domain) > std::max(kSmallDomain, 2 * count)) {
      return;
    }
    if (!compute(first) || !shared) return;
    term(first).stored = true;
    if (idle != 0) host.reduced = idle;
  }

  bool compute(Use use) {
    const ir::Node& node = graph_[term(use).node];
    if (const auto* reduce = node.as<ir::Reduce>()) return compute_reduction(use, *reduce);
    for (size_t i = 0; i < node.args.size(); ++i) {
      const int arg = request(use.group, node.args[i], term(use).map);
      term(use).args[i] = arg;
    }
    return term(use).computed = true;
  }

  // The reduced axes run along the dimensions that the result is broadcast over, or along new ones.
  bool compute_reduction(Use use, const ir::Reduce& reduce) {
    LoopGroup& host = group(use);
    const NodeId arg = graph_[term(use).node].args[0];
    const Dims& shape = graph_[arg].shape;
    AxisSet idle = idle_dimensions(term(use).map);
    if (host.reduced != 0 && host.reduced != idle) return false;
    if (idle == 0) {
      if (use.term != 0 && host.domain.size() + std::popcount(reduce.axes) > kMaxDimensions)
        return false;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (!contains(reduce.axes, axis)) continue;
        idle |= axis_bit(std::ssize(host.domain));
        host.domain.push_back(shape[axis]);
        for (Term& other : host.terms) other.map.moves.emplace_back();
      }
    }

    IndexMap map = term(use).map;
    int dimension = static_cast<int>(host.domain.size());
    for (int axis = static_cast<int>(shape.size()); axis-- > 0;) {
      for (int64_t covered = 1; contains(reduce.axes, axis) && covered != shape[axis];) {
        do {
          --dimension;
        } while (dimension >= 0 && !contains(idle, dimension));
        if (dimension < 0 || shape[axis] % (covered * host.domain[dimension]) != 0) return false;
        map.moves[dimension] = {axis, covered};
        covered *= host.domain[dimension];
      }
    }
    if (idle_dimensions(map) != 0) return false;
    host.reduced = idle;
    const int arg_term = request(use.group, arg, std::move(map));
    term(use).args[0] = arg_term;
    return term(use).computed = true;
  }

  bool follow_view(Use use) {
    LoopGroup& host = group(use);
    const ir::Node& view = graph_[term(use).node];
    while (host.terms.size() <= 2 * kMaxTerms) {
      auto followed = map_through(view, graph_[view.args[0]].shape, host.domain, term(use).map);
      if (auto* map = std::get_if<IndexMap>(&followed)) {
        const int arg = request(use.group, view.args[0], std::move(*map));
        term(use).args[0] = arg;
        return term(use).computed = true;
      }
      const auto* split = std::get_if<Split>(&followed);
      if (!split || host.domain.size() >= kMaxDimensions) break;
      const int dimension = split->dimension;
      host.domain.insert(host.domain.begin() + dimension + 1, split->inner_extent);
      host.domain[dimension] /= split->inner_extent;
      host.reduced = after_splitting(host.reduced, dimension);
      if (contains(host.reduced, dimension)) host.reduced |= axis_bit(dimension + 1);
      for (Term& other : host.terms) split_dimension(other.map, *split);
    }
    return false;
  }

  const ir::Graph& graph_;
  bool fuse_;
  std::vector<Facts> facts_;
  std::vector<int> use_counts_;
  LoopGroups result_;
};

}  // namespace

LoopGroups group_loops(const ir::Graph& graph, const std::vector<int>& copied_outputs, bool fuse) {
  return Grouper(graph, fuse).run(copied_outputs);
}

}  // namespace plait::compiler
