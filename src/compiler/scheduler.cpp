#include "compiler/scheduler.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "compiler/loop_draft.hpp"
#include "compiler/placement.hpp"

namespace plait::compiler {
namespace {

using ir::NodeId;
using Term = LoopGroup::Term;

// The order of a term's axes that follows the first input which has an element for every index.
Dims order_like_inputs(const IndexMap& map, const std::vector<Operand>& inputs) {
  for (const Operand& input : inputs) {
    if (input.is_index || std::ranges::contains(input.strides, 0)) continue;
    Dims strides(map.start.size(), kMaxElements);
    for (size_t dimension = 0; dimension < map.moves.size(); ++dimension) {
      const int axis = map.moves[dimension].axis;
      if (axis >= 0) strides[axis] = std::min(strides[axis], std::abs(input.strides[dimension]));
    }
    return axis_order(strides);
  }
  return {};
}

// Where an image grows and changes its layout, the small one is quicker to turn round.
bool is_better_turned_first(const Operand& image, const Operand& result) {
  constexpr int64_t kWorthAStep = 1 << 15;
  return image.shape[1] > 1 && (image.strides[1] == 1) != (result.strides[1] == 1) &&
         element_count(result.shape) >= std::max(kWorthAStep, element_count(image.shape));
}

class Scheduler {
 public:
  Scheduler(const ir::Graph& graph, const Options& options, const Backend& backend)
      : graph_(graph),
        options_(options),
        backend_(backend),
        layouts_(plan_layouts(graph, backend)),
        loops_(group_loops(graph, layouts_.copied_outputs, options.fuse)),
        placement_(graph, layouts_, schedule_),
        step_of_(graph.size(), -1) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].as<ir::Extra>()) extras_[graph[id].args[0]].push_back(id);
    }
  }

  Schedule run() {
    auto group = loops_.groups.rbegin();
    for (NodeId id = 0; id <= graph_.size(); ++id) {
      if (id < graph_.size() && loops_.readers[id] > 0 && element_count(graph_[id].shape) > 0) {
        if (is_call(graph_[id].op)) add_call(id);
        if (graph_[id].as<ir::Concat>()) start_concat(id);
      }
      for (; group != loops_.groups.rend() && group->position == id; ++group) add_loop(*group);
    }
    std::erase_if(schedule_.steps, [](const Step& step) { return step.outputs.empty(); });
    return std::move(schedule_);
  }

 private:
  void add_call(NodeId id) {
    const ir::Node& node = graph_[id];
    Step step{Call{node.op}};
    if (node.origin >= 0) step.origins = {node.origin};
    const int first_in_program = ir::first_program_argument(node.op);
    for (int index = 0; index < std::ssize(node.args); ++index) {
      const NodeId arg = node.args[index];
      step.inputs.push_back(
          index >= first_in_program
              ? placement_.operand(arg)
              : placement_.in_order(arg, backend_.required_order(graph_, id, index)));
    }
    const bool keeps_layout = ir::is<ir::Pool, ir::Resize, ir::Scatter, ir::CumSum>(node.op) &&
                              !std::ranges::contains(step.inputs[0].strides, 0);
    const Dims suggested = keeps_layout ? axis_order(step.inputs[0].strides) : Dims{};
    step.outputs.push_back(placement_.settle(
        id, placement_.propose_home(id, required_result_order(graph_, id, backend_), suggested)));
    if (node.as<ir::Resize>() && is_better_turned_first(step.inputs[0], step.outputs[0]))
      step.inputs[0] = placement_.in_order(node.args[0], axis_order(step.outputs[0].strides));
    if (const auto found = extras_.find(id); found != extras_.end()) {
      for (const NodeId extra : found->second) {
        const size_t index = graph_[extra].as<ir::Extra>()->index;
        if (step.outputs.size() <= index) step.outputs.resize(index + 1, Operand{.buffer = -1});
        step.outputs[index] = placement_.settle(extra, placement_.propose_home(extra, {}, {}));
      }
    }
    step_of_[id] = static_cast<int>(schedule_.steps.size());
    schedule_.steps.push_back(std::move(step));
  }

  void start_concat(NodeId id) {
    const ir::Node& node = graph_[id];
    Dims suggested;
    for (const NodeId arg : node.args) {
      if (step_of_[arg] >= 0) suggested = axis_order(placement_.operand(arg).strides);
    }
    placement_.settle(
        id, placement_.propose_home(id, required_result_order(graph_, id, backend_), suggested));
  }

  // Where a copying group writes.
  Operand destination(const LoopGroup& group) {
    if (group.position == graph_.size()) return placement_.output(group.output);
    Operand part = placement_.operand(group.position);
    part.shape = graph_[group.terms[0].node].shape;
    for (int axis = 0; axis < part.rank(); ++axis)
      part.offset += group.corner[axis] * part.strides[axis];
    return part;
  }

  void add_loop(const LoopGroup& group) {
    Draft draft = draft_program(graph_, group);
    const auto over = [&](const Operand& operand, int term) {
      return over_domain(operand, group.terms[term].map, group.domain);
    };
    Step step;
    step.inputs.reserve(draft.loaded.size());
    for (const int term : draft.loaded)
      step.inputs.push_back(over(placement_.operand(group.terms[term].node), term));
    for (const int term : draft.stored) {
      const auto& [node, map, computed, stored, args] = group.terms[term];
      const Operand home = placement_.propose_home(node, {}, order_like_inputs(map, step.inputs));
      step.outputs.push_back(over(placement_.settle(node, home), term));
    }
    if (group.copies()) {
      step.outputs.push_back(over(destination(group), 0));
      const int origin = group.position < graph_.size() ? graph_[group.position].origin : -1;
      if (origin >= 0) draft.origins.push_back(origin);
    }
    step.origins = std::move(draft.origins);
    step.work = Loop{std::move(draft.program), group.reduced};
    if (options_.fuse) become_epilogue(step, group, draft.loaded);
    schedule_.steps.push_back(std::move(step));
  }

  // If a loop is the only reader of a call's result, the call moves here and takes the loop on.
  void become_epilogue(Step& loop_step, const LoopGroup& group, const std::vector<int>& loaded) {
    for (int input = static_cast<int>(loaded.size()); input-- > 0;) {
      const Term& term = group.terms[loaded[input]];
      const ir::Node& node = graph_[term.node];
      // A source is held as f32, which an 8-bit image is exact in.
      if (step_of_[term.node] < 0 || !(is_real(node.dtype) || node.as<ir::Resize>())) continue;
      Step& call = schedule_.steps[step_of_[term.node]];
      if (call.outputs.size() != 1) continue;
      Step fused = call;
      call.note = loops_.readers[term.node] > 1  ? "its result is used in several places"
                  : group.reduced != 0           ? "a reduction follows"
                  : loop_step.outputs.size() > 1 ? "the ops that follow have several results"
                                                 : attach(fused, loop_step, input, term.map);
      if (!call.note.empty()) continue;
      fused.origins.append_range(loop_step.origins);
      call.outputs.clear();
      loop_step = std::move(fused);
      return;
    }
  }

  // Makes `loop` the epilogue of `call`, whose result is its input number `source`, or says why
  // not.
  std::string attach(Step& call, const Step& loop, int source, const IndexMap& map) const {
    constexpr auto kMismatch = "the ops that follow take its elements in another arrangement";
    const Dims shape = call.outputs[0].shape;
    if (idle_dimensions(map) != 0 || element_count(loop.outputs[0].shape) != element_count(shape)) {
      return kMismatch;
    }
    Epilogue epilogue{std::get<Loop>(loop.work).program};
    for (int input = 0; input < std::ssize(loop.inputs); ++input) {
      const auto operand =
          over_node(input == source ? loop.outputs[0] : loop.inputs[input], map, shape);
      if (!operand) return kMismatch;
      if (input == source) {
        call.outputs[0] = *operand;
      } else {
        epilogue.inputs.push_back(*operand);
      }
    }
    for (Instruction& instruction : epilogue.program.code) {
      if (instruction.input == source) {
        instruction = {.kind = Instruction::Kind::source, .dtype = instruction.dtype};
      }
      if (instruction.input > source) --instruction.input;
    }
    std::get<Call>(call.work).epilogue = std::move(epilogue);
    return backend_.accepts_epilogue(call, options_) ? ""
                                                     : "its kernel cannot run the ops that follow";
  }

  const ir::Graph& graph_;
  const Options& options_;
  const Backend& backend_;
  Layouts layouts_;
  LoopGroups loops_;
  Schedule schedule_;
  Placement placement_;
  std::vector<int> step_of_;  // For each node that is a call.
  std::unordered_map<NodeId, std::vector<NodeId>> extras_;
};

}  // namespace

Schedule make_steps(const ir::Graph& graph, const Options& options, const Backend& backend) {
  return Scheduler(graph, options, backend).run();
}

}  // namespace plait::compiler
