// Tracks where each node's value lies while a schedule is written, and adds buffers and copies.
#pragma once

#include "compiler/layouts.hpp"

namespace plait::compiler {

class Placement {
 public:
  Placement(const ir::Graph& graph, const Layouts& layouts, Schedule& schedule);

  // Of a source, of a node that has been given a home, or of a view of either. May append a copy.
  const Operand& operand(ir::NodeId id);
  // The same, but in memory and, unless `order` is empty, gap-free in that order.
  Operand in_order(ir::NodeId id, const Dims& order);

  Operand output(int index) const;
  // Where a node would be computed: its output if it has one, or else a temporary with no buffer
  // yet, in `required` order, as wished, in `suggested` order or row-major.
  Operand propose_home(ir::NodeId id, const Dims& required, const Dims& suggested) const;
  const Operand& settle(ir::NodeId id, Operand home);

 private:
  int add_buffer(Buffer buffer);
  Operand source(const ir::Node& node);
  Operand copy(const Operand& from, Dims strides, int origin);

  const ir::Graph& graph_;
  const Layouts& layouts_;
  Schedule& schedule_;
  std::vector<std::optional<Operand>> operands_;
  std::unordered_map<ir::NodeId, Operand> reordered_;
  int index_buffer_ = -1;
};

}  // namespace plait::compiler
