#include "compiler/fold.hpp"

#include <algorithm>

#include "compiler/folded_store.hpp"
#include "compiler/layouts.hpp"
#include "compiler/scheduler.hpp"
#include "compiler/stages.hpp"
#include "compiler/strided_views.hpp"
#include "ir/expr.hpp"

namespace plait::compiler {
namespace {

using ir::NodeId;

constexpr int64_t kAlwaysFoldedBytes = 64 << 10;

int64_t size_in_bytes(const ir::Node& node) {
  return bytes_of(node.dtype, element_count(node.shape));
}

class Folder {
 public:
  Folder(ir::Graph& graph, const Options& options, const Toolchain& toolchain)
      : graph_(graph), toolchain_(toolchain), facts_(graph.size()) {
    options_.nthr = options.nthr;
    options_.isa = options.isa;
  }

  void run() {
    const NodeId count = graph_.size();
    for (NodeId id = 0; id < count; ++id) classify(id);
    for (const NodeId result : graph_.results) facts_[result].wanted = true;
    for (NodeId id = count; id-- > 0;) {
      if (!facts_[id].wanted || fold_if_worthwhile(id)) continue;
      for (int index = 0; index < std::ssize(graph_[id].args); ++index) {
        Facts& arg = facts_[graph_[id].args[index]];
        arg.wanted = true;
        if (arg.constant && arg.order.empty() && is_call(graph_[id].op)) {
          arg.order = toolchain_.target.required_order(graph_, id, index);
        }
      }
    }
    graph_.tidy();
  }

 private:
  struct Facts {
    bool constant = false;
    bool wanted = false;          // At run time.
    int64_t budget = 0;           // The bytes that folding it would make redundant.
    std::optional<Operand> view;  // If it is a free view of a Constant.
    Dims order;                   // That a call needs it in.
  };

  void classify(NodeId id) {
    const ir::Node& node = graph_[id];
    Facts& facts = facts_[id];
    // A call with several results stays, because a recipe has only one.
    facts.constant =
        !ir::is<ir::Input, ir::Extra, ir::Attention, ir::AttentionBackward>(node.op) &&
        std::ranges::all_of(node.args, [&](NodeId arg) { return facts_[arg].constant; });
    if (!facts.constant) return;
    for (const NodeId arg : node.args) facts.budget = std::max(facts.budget, facts_[arg].budget);
    if (const auto* constant = node.as<ir::Constant>()) {
      facts.budget = size_in_bytes(node);
      facts.view = Operand{0, 0, node.dtype, node.shape, constant->strides};
    } else if (ir::is_view(node.op) && facts_[node.args[0]].view) {
      facts.view = viewed(node, *facts_[node.args[0]].view);
    } else if (is_call(node.op) ||
               (node.as<ir::Concat>() && (facts.budget > 0 || node.args.size() == 1))) {
      facts.budget = size_in_bytes(node);
    }
  }

  bool fold_if_worthwhile(NodeId id) {
    const ir::Node& node = graph_[id];
    const Facts& facts = facts_[id];
    const int64_t bytes = size_in_bytes(node);
    if (!facts.constant || bytes == 0 || bytes > std::max(facts.budget, kAlwaysFoldedBytes))
      return false;
    const bool misordered =
        !facts.order.empty() &&
        !(facts.view && lies_in_order(node.shape, facts.view->strides, facts.order));
    const bool needs_copy = node.as<ir::Reshape>() && !facts.view && facts.budget >= bytes;
    if ((ir::is_source(node.op) || ir::is_view(node.op)) && !misordered && !needs_copy)
      return false;

    const Dims strides =
        facts.order.empty() ? dense_strides(node.shape) : dense_strides(node.shape, facts.order);
    const Recipe recipe = recipe_for(id, strides);
    BlobPtr data = share_folded(recipe, [&] { return evaluate(recipe, bytes); });
    graph_.current_origin = node.origin;
    graph_.replace(
        id, ir::constant(graph_, std::move(data), node.dtype, Dims(node.shape), strides).id());
    return true;
  }

  Recipe recipe_for(NodeId root, const Dims& strides) const {
    std::vector<NodeId> needed = {root};
    std::unordered_map<NodeId, NodeId> copies = {{root, -1}};
    for (size_t next = 0; next < needed.size(); ++next) {
      for (const NodeId arg : graph_[needed[next]].args) {
        if (copies.emplace(arg, -1).second) needed.push_back(arg);
      }
    }
    std::ranges::sort(needed);
    Recipe recipe;
    for (const NodeId id : needed) {
      ir::Node node = graph_[id];
      for (NodeId& arg : node.args) arg = copies[arg];
      if (const auto* constant = node.as<ir::Constant>()) {
        recipe.blobs.push_back(constant->data);
        copies[id] =
            ir::input(recipe.graph, {0, "", node.dtype, node.shape, constant->strides}).id();
      } else {
        copies[id] = recipe.graph.add(std::move(node.op), std::move(node.args), node.dtype,
                                      std::move(node.shape));
      }
    }
    ir::output({recipe.graph, copies[root]}, {0, "", graph_[root].dtype, {}, strides});
    return recipe;
  }

  BlobPtr evaluate(const Recipe& recipe, int64_t bytes) const {
    Schedule schedule = make_steps(recipe.graph, options_, toolchain_.host);
    assign_stages(schedule, true);
    std::vector<void*> inputs;
    inputs.reserve(recipe.blobs.size());
    for (const BlobPtr& blob : recipe.blobs) inputs.push_back(const_cast<std::byte*>(blob->data()));
    AlignedBytes data = allocate_aligned(bytes);
    data[bytes - 1] = {};  // An odd count of 4-bit elements leaves half of it unwritten.
    void* const output = data.get();
    // The library would keep a scratchpad of its own, which here may be as large as the weights.
    const auto executable = toolchain_.host.build(std::move(schedule), options_);
    const int64_t needed = executable->report().scratchpad_bytes;
    const AlignedBytes scratchpad = allocate_aligned(needed);
    executable->run(
        {inputs, {&output, 1}, std::span(scratchpad.get(), needed), &toolchain_.runtime});
    return adopt_blob(std::move(data), bytes);
  }

  ir::Graph& graph_;
  Options options_;
  const Toolchain& toolchain_;
  std::vector<Facts> facts_;
};

}  // namespace

void fold_constants(ir::Graph& graph, const Options& options, const Toolchain& toolchain) {
  Folder(graph, options, toolchain).run();
}

}  // namespace plait::compiler
