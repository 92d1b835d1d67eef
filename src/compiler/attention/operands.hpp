// Looks through what stands between a stored Q, K or V and its product.
#pragma once

#include "compiler/attention/axes.hpp"

namespace plait::compiler::attention {

// Skips views and widening casts. With `scales`, also multiplications by a scalar, which go there.
Placed stored_operand(Axes& axes, Placed operand, std::vector<ir::Expr>* scales);

// K or V, whose `keys` and `depth` are factors of its own.
class KvOperand {
 public:
  KvOperand(Axes& axes, const Placed& operand, Order keys, Order depth,
            std::vector<ir::Expr>* scales);

  // `target` has the batch axes of the op.
  ir::Expr data(std::vector<Order> target) const;
  // Appends the scale and the zero point, if it is quantised.
  std::optional<ir::KvGroups> append_groups(std::vector<Order> target,
                                            std::vector<ir::Expr>& args) const;

 private:
  bool match_dequantisation(Placed at);

  Axes& axes_;
  Order keys_, depth_;
  Placed data_;
  std::vector<Placed> parameters_;  // None, or the scale and the zero point.
  DType rounded_to_ = DType::f32;
};

}  // namespace plait::compiler::attention
