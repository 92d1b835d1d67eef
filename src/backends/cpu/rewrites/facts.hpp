// What the rewrites need to know about a graph's nodes, including those that they add.
#pragma once

#include <optional>
#include <vector>

#include "ir/queries.hpp"

namespace plait::cpu {

class Facts {
 public:
  // Whether constant folding will evaluate it.
  bool is_constant(ir::Expr x) { return of(x).constant; }
  // The axis that is likely to be contiguous in memory; -1 for a scalar.
  int inner_axis(ir::Expr x) { return of(x).inner_axis; }
  // Nodes that are added later inherit it.
  void set_inner_axis(ir::Expr x, int axis) { of(x).inner_axis = axis; }

 private:
  struct Entry {
    bool constant;
    int inner_axis;
  };
  Entry& of(ir::Expr x);
  int derive_inner_axis(const ir::Graph& graph, const ir::Node& node) const;

  std::vector<Entry> entries_;
};

// Where a reshape puts an axis, if it leaves it whole.
std::optional<int> axis_after_reshape(const Dims& from, int axis, const Dims& to);

// x with `value` for that many more elements before and after it on `axis`.
ir::Expr padded(ir::Expr x, int axis, int64_t before, int64_t after, double value = 0);

// A copy of x in row-major order, which views would not make.
inline ir::Expr materialise(ir::Expr x) { return make(ir::Concat{0}, {x}, x.dtype(), x.shape()); }

}  // namespace plait::cpu
