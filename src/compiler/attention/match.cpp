#include "compiler/attention/match.hpp"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "compiler/attention/patterns.hpp"

namespace plait::compiler {
namespace attention {
namespace {

using ir::Expr;

bool is_softmax(Expr x) { return x.node().as<ir::Softmax>() != nullptr; }

Expr bare(Expr x) { return unwidened(unbroadcast(x)); }

// The axes over which `x` reduces `of` by `fn`, or none.
AxisSet reduced_axes(Expr x, Fn fn, Expr of) {
  const auto* op = x.node().as<ir::Reduce>();
  return op && op->fn == fn && unwidened(x.arg(0)) == unwidened(of) ? op->axes : 0;
}

// e / sum(e) or e * (1 / sum(e)), where e = exp(x - max(x)).
std::optional<Expr> spelled_softmax(Expr y) {
  if (!applies(y, Fn::div) && !applies(y, Fn::mul)) return std::nullopt;
  Expr terms = unwidened(y.arg(0)), sum = bare(y.arg(1));
  if (applies(y, Fn::mul)) {
    if (!applies(terms, Fn::exp)) terms = unwidened(y.arg(1)), sum = bare(y.arg(0));
    const auto one = applies(sum, Fn::div) ? ir::literal_value(sum.arg(0)) : std::nullopt;
    if (!one || one->real != 1) return std::nullopt;
    sum = bare(sum.arg(1));
  }
  if (!applies(terms, Fn::exp) || !applies(unwidened(terms.arg(0)), Fn::sub)) return std::nullopt;
  const Expr shifted = unwidened(terms.arg(0));
  const AxisSet axes = reduced_axes(sum, Fn::add, terms);
  if (!std::has_single_bit(axes) ||
      reduced_axes(bare(shifted.arg(1)), Fn::max, shifted.arg(0)) != axes) {
    return std::nullopt;
  }
  return ir::with_type(ir::softmax(shifted.arg(0), std::countr_zero(axes)), y.dtype());
}

// The origins of what lies between the match's results and its op's arguments.
void add_absorbed(const Match& match, std::vector<int>& origins) {
  const ir::Graph& graph = match.op.graph();
  std::unordered_set<ir::NodeId> seen;
  for (ir::NodeId id : match.op.node().args) {
    while (ir::is_view(graph[id].op)) id = graph[id].args[0];
    seen.insert(id);
  }
  std::vector<ir::NodeId> stack;
  stack.reserve(match.replacements.size());
  for (const auto& [old, replacement] : match.replacements) stack.push_back(old.id());
  while (!stack.empty()) {
    const ir::Node& node = graph[stack.back()];
    const bool is_new = seen.insert(stack.back()).second;
    stack.pop_back();
    if (!is_new || ir::is_source(node.op)) continue;
    if (node.origin >= 0 && !ir::is_view(node.op)) origins.push_back(node.origin);
    stack.append_range(node.args);
  }
}

// Returns whether the graph has anything that attention could be built round.
bool restore_softmaxes(ir::Graph& graph) {
  bool restored = false, has_product = false, has_exponential = false;
  for (ir::NodeId id = 0, count = graph.size(); id < count; ++id) {
    const Expr x(graph, id);
    graph.current_origin = x.node().origin;
    has_product |= is_product(x);
    has_exponential |= is_softmax(x) || applies(x, Fn::exp);
    if (const std::optional<Expr> softmax = spelled_softmax(x)) {
      graph.replace(id, softmax->id());
      restored = true;
    }
  }
  if (restored) graph.tidy();
  return has_product && has_exponential;
}

}  // namespace

Uses::Uses(const ir::Graph& graph) : counts(graph.use_counts()), readers(graph.size()) {
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    for (const ir::NodeId arg : graph[id].args) readers[arg].push_back(id);
  }
}

void require_acyclic(const Match& match) {
  const ir::Graph& graph = match.op.graph();
  std::vector<ir::NodeId> replaced, stack = match.op.node().args;
  replaced.reserve(match.replacements.size());
  for (const auto& [old, replacement] : match.replacements) replaced.push_back(old.id());
  const ir::NodeId earliest = std::ranges::min(replaced);
  std::unordered_set<ir::NodeId> seen;
  while (!stack.empty()) {
    const ir::NodeId id = stack.back();
    stack.pop_back();
    if (id < earliest || !seen.insert(id).second) continue;
    if (std::ranges::contains(replaced, id)) throw Declined{"one of its results feeds its inputs"};
    stack.append_range(graph[id].args);
  }
}

}  // namespace attention

void fuse_attention(ir::Graph& graph, const Options& options, const Backend& target,
                    Remarks& remarks) {
  using namespace attention;
  if (!options.fuse || !restore_softmaxes(graph)) return;
  const Uses uses(graph);
  std::unordered_set<ir::NodeId> replaced;

  const auto attempt = [&](ir::Expr anchor, FunctionRef<std::optional<Match>()> find) {
    const int origin = graph.current_origin = anchor.node().origin;
    std::string reason;
    try {
      const std::optional<Match> match = find();
      if (!match) return false;
      reason = options.attention == Options::Attention::decomposed
                   ? "the options ask for it to be decomposed"
                   : target.declines(graph, match->op.id(), options);
      for (const auto& [old, replacement] : match->replacements) {
        if (replaced.contains(old.id())) reason = "it overlaps another attention";
      }
      if (reason.empty()) {
        add_absorbed(*match, remarks.absorbed[origin]);
        for (const auto& [old, replacement] : match->replacements) {
          graph.replace(old.id(), replacement.id());
          replaced.insert(old.id());
        }
        return true;
      }
    } catch (const Declined& declined) {
      reason = declined.reason;
    }
    remarks.notes[origin] = "not fused as attention: " + reason;
    return false;
  };

  for (ir::NodeId id = 0, count = graph.size(); id < count; ++id) {
    const ir::Expr x(graph, id);
    if (applies(x, Fn::exp)) attempt(x, [&] { return match_backward(x, uses); });
    bool fused = !is_product(x);
    for (int side = 0; side < 2 && !fused; ++side) {
      for (const ir::Expr& softmax : find_starts(x.arg(side), &is_softmax)) {
        fused = fused || attempt(softmax, [&] { return match_forward(x, side, softmax, uses); });
      }
    }
  }
  graph.tidy();
}

}  // namespace plait::compiler
