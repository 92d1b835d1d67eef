#include "compiler/placement.hpp"

#include "compiler/strided_views.hpp"
#include "runtime/schedule_edits.hpp"

namespace plait::compiler {

Placement::Placement(const ir::Graph& graph, const Layouts& layouts, Schedule& schedule)
    : graph_(graph), layouts_(layouts), schedule_(schedule), operands_(graph.size()) {
  for (int port = 0; port < std::ssize(graph.inputs); ++port)
    add_buffer({Buffer::Kind::input, port});
  for (int port = 0; port < std::ssize(graph.outputs); ++port)
    add_buffer({Buffer::Kind::output, port});
}

int Placement::add_buffer(Buffer buffer) {
  schedule_.buffers.push_back(std::move(buffer));
  return static_cast<int>(schedule_.buffers.size()) - 1;
}

Operand Placement::output(int index) const {
  const ir::Port& port = graph_.outputs[index];
  return {static_cast<int>(graph_.inputs.size()) + index, 0, port.dtype, port.shape, port.strides};
}

Operand Placement::source(const ir::Node& node) {
  Operand result{0, 0, node.dtype, node.shape, dense_strides(node.shape)};
  const auto constant = [&](const BlobPtr& data) {
    return add_buffer({Buffer::Kind::constant, -1, data->size(), data});
  };
  if (const auto* input = node.as<ir::Input>()) {
    result.buffer = input->index;
    result.strides = graph_.inputs[input->index].strides;
  } else if (const auto* data = node.as<ir::Constant>()) {
    result.buffer = constant(data->data);
    result.strides = data->strides;
  } else if (const auto* literal = node.as<ir::Literal>()) {
    int64_t element = 0;
    if (is_real(node.dtype)) {
      store_real(&element, node.dtype, 0, literal->value.real);
    } else {
      store_integer(&element, node.dtype, 0, literal->value.integer);
    }
    result.buffer = constant(copy_blob(&element, sizeof element));
  } else if (node.as<ir::Iota>()) {
    if (index_buffer_ < 0) index_buffer_ = add_buffer({Buffer::Kind::index});
    result.buffer = index_buffer_;
    result.is_index = true;
  } else {
    // An empty value, which no step computes.
    result.buffer = add_buffer({});
  }
  return result;
}

Operand Placement::copy(const Operand& from, Dims strides, int origin) {
  Operand to = add_temporary(schedule_, from.dtype, from.shape, std::move(strides));
  if (element_count(from.shape) > 0)
    schedule_.steps.push_back(
        copy_step(from, to, origin >= 0 ? std::vector{origin} : std::vector<int>{}));
  return to;
}

const Operand& Placement::operand(ir::NodeId id) {
  std::vector<ir::NodeId> views;
  ir::NodeId base = id;
  for (; !operands_[base] && ir::is_view(graph_[base].op); base = graph_[base].args[0]) {
    views.push_back(base);
  }
  if (!operands_[base]) operands_[base] = source(graph_[base]);
  for (auto view = views.rbegin(); view != views.rend(); base = *view++) {
    const ir::Node& node = graph_[*view];
    const Operand& arg = *operands_[base];
    operands_[*view] = viewed(node, arg);
    if (!operands_[*view])
      operands_[*view] = viewed(node, copy(arg, dense_strides(arg.shape), node.origin));
  }
  return *operands_[id];
}

Operand Placement::in_order(ir::NodeId id, const Dims& order) {
  const auto fits = [&](const Operand& candidate) {
    return !candidate.is_index &&
           (order.empty() || lies_in_order(candidate.shape, candidate.strides, order));
  };
  Operand result = operand(id);
  if (!fits(result)) {
    const auto found = reordered_.find(id);
    if (found != reordered_.end() && fits(found->second)) return found->second;
    // Without an order to keep, what is broadcast is copied only once.
    const Operand distinct = order.empty() ? without_repeats(result) : result;
    result =
        copy(distinct,
             order.empty() ? dense_strides(distinct.shape) : dense_strides(result.shape, order),
             graph_[id].origin);
    result = reordered_[id] =
        *viewed({ir::Broadcast{}, {}, result.dtype, graph_[id].shape}, result);
  }
  if (!order.empty()) result.strides = dense_strides(result.shape, order);
  return result;
}

Operand Placement::propose_home(ir::NodeId id, const Dims& required, const Dims& suggested) const {
  const ir::Node& node = graph_[id];
  const Layouts::Wish& wish = layouts_.wishes[id];
  Operand home{-1, 0, node.dtype, node.shape, wish.strides};
  if (wish.output >= 0) home.buffer = static_cast<int>(graph_.inputs.size()) + wish.output;
  if (!required.empty()) {
    home.strides = dense_strides(node.shape, required);
  } else if (wish.strides.empty()) {
    home.strides =
        suggested.empty() ? dense_strides(node.shape) : dense_strides(node.shape, suggested);
  }
  return home;
}

const Operand& Placement::settle(ir::NodeId id, Operand home) {
  if (home.buffer < 0) home = add_temporary(schedule_, home.dtype, home.shape, home.strides);
  return *(operands_[id] = std::move(home));
}

}  // namespace plait::compiler
