// Follows axes through reshapes, transposes and broadcasts, so that a pattern need not care how its
// tensors are viewed. Every tensor is described by the factors that its axes are made of.
#pragma once

#include "ir/expr.hpp"

namespace plait::compiler::attention {

// Factors, outermost first. One that has been split since stands for its parts.
using Order = std::vector<int>;

Order joined(Order first, const Order& second);

// A tensor whose elements, in row-major order, count through `order`.
struct Placed {
  ir::Expr value;
  Order order;
};

class Axes {
 public:
  // A new factor, or none for an extent of 1.
  Order add(int64_t extent);
  // Keeps these factors whole from now on.
  void fix(const Order& order);

  Order parts(const Order& order) const;
  int64_t extent(const Order& order) const;
  bool same(const Order& a, const Order& b) const { return parts(a) == parts(b); }

  // The factors of each axis of the tensor, which are split as need be.
  std::optional<std::vector<Order>> by_axis(const Placed& tensor);
  // The argument of a view, unless it is a slice or cuts across factors.
  std::optional<Placed> under(const Placed& view);
  // What lies under all such views.
  Placed base(Placed tensor);

  // The tensor with one axis for each entry of `target`, broadcast along the factors that it lacks.
  ir::Expr view(const Placed& tensor, const std::vector<Order>& target) const;

 private:
  struct Factor {
    int64_t extent;
    bool fixed = false;
    Order parts;
  };
  std::vector<Factor> factors_;
};

}  // namespace plait::compiler::attention
