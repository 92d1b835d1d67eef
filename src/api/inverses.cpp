#include "api/inverses.hpp"

#include <algorithm>
#include <map>

#include "api/host_toolchain.hpp"
#include "backends/cpu/rewrites/convolution_weights.hpp"
#include "base/axis_orders.hpp"
#include "compiler/strided_views.hpp"

namespace plait::api {
namespace {

using ir::Expr;
using ir::NodeId;

// All the recipes as one graph, in which values become known from the last node to the first.
class Inverter {
 public:
  explicit Inverter(const std::vector<compiler::Folded>& folds) {
    for (const auto& [recipe, data] : folds) {
      std::vector<NodeId> ids;
      for (ir::Node node : recipe.nodes) {
        for (NodeId& arg : node.args) arg = ids[arg];
        ids.push_back(graph_.add(node.op, node.args, node.dtype, node.shape));
      }
      const ir::Node& result = recipe.nodes.back();
      known_[ids.back()] = constant(graph_, data, result.dtype, result.shape, recipe.strides);
    }
  }

  void run(FunctionRef<bool(const BlobPtr&)> wanted,
           FunctionRef<void(const BlobPtr&, const compiler::Recipe&)> found) {
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Expr x(graph_, id);
      if (x.rank() > kMaxRank) continue;
      join_slices(x);
      const auto known = known_.find(id);
      if (known == known_.end()) continue;
      const Expr value = known->second;
      const auto* op = x.node().as<ir::Constant>();
      if (!op) {
        undo(x, value);
      } else if (wanted(op->data) && is_all_of_its_data(x)) {
        found(op->data, compiler::recipe_for(graph_, value.id(), op->strides));
      }
    }
  }

 private:
  static bool is_all_of_its_data(Expr x) {
    const auto& [data, strides] = *x.node().as<ir::Constant>();
    return compiler::lies_in_order(x.shape(), strides, axis_order(strides)) &&
           bytes_of(x.dtype(), element_count(x.shape())) == data->size();
  }

  void learn(Expr x, Expr value) { known_.emplace(x.id(), value); }

  // Learns what it can of the arguments of x, which is `value`.
  void undo(Expr x, Expr value) {
    const ir::Op op = x.node().op;
    if (ir::is<ir::Reshape>(op)) {
      learn(x.arg(0), reshape(value, x.arg(0).shape()));
    } else if (const auto* transposed = std::get_if<ir::Transpose>(&op)) {
      learn(x.arg(0), transpose(value, inverse_order(transposed->order)));
    } else if (const auto* joined = std::get_if<ir::Concat>(&op)) {
      undo_concat(x, joined->axis, value);
    } else if (const auto* sliced = std::get_if<ir::Slice>(&op)) {
      undo_slice(x, *sliced, value);
    } else if (ir::is<ir::Cast>(op)) {
      learn(x.arg(0), cast(value, x.arg(0).dtype()));
    } else if (const auto* applied = std::get_if<ir::Apply>(&op)) {
      undo_arithmetic(x, applied->fn, value);
    } else if (ir::is<ir::MatMul>(op)) {
      if (const auto inverse = cpu::winograd_inverse(x)) learn(x.arg(1), matmul(*inverse, value));
    }
  }

  void undo_concat(Expr x, int axis, Expr value) {
    if (x.node().args.size() == 1) return learn(x.arg(0), value);
    for (int64_t index = 0, start = 0; index < std::ssize(x.node().args); ++index) {
      const Expr part = x.arg(static_cast<int>(index));
      learn(part, slice(value, axis, start, part.extent(axis)));
      start += part.extent(axis);
    }
  }

  // A reversal is undone at once. A run along one axis waits for the others.
  void undo_slice(Expr x, const ir::Slice& op, Expr value) {
    const Expr whole = x.arg(0);
    std::vector<int> cut;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t extent = x.extent(axis);
      if (extent == whole.extent(axis)) {
        if (op.steps[axis] < 0) value = slice(value, axis, extent - 1, extent, -1);
      } else {
        if (op.steps[axis] != 1) return;
        cut.push_back(axis);
      }
    }
    if (cut.empty()) learn(whole, value);
    if (cut.size() == 1) runs_[{whole.id(), cut[0]}].emplace(op.starts[cut[0]], value);
  }

  void join_slices(Expr whole) {
    for (int axis = 0; axis < whole.rank(); ++axis) {
      const auto runs = runs_.find({whole.id(), axis});
      if (runs == runs_.end()) continue;
      std::vector<Expr> parts;
      int64_t end = 0;
      for (const auto& [start, run] : runs->second) {
        if (start != end) continue;
        parts.push_back(run);
        end += run.extent(axis);
      }
      if (end == whole.extent(axis)) learn(whole, concat(parts, axis));
    }
  }

  // The other argument has to be stored, so it must be a good deal smaller.
  void undo_arithmetic(Expr x, Fn fn, Expr value) {
    if ((fn != Fn::mul && fn != Fn::sub) || x.dtype() != DType::f32 ||
        x.arg(0).dtype() != DType::f32) {
      return;
    }
    Expr other = ir::unbroadcast(x.arg(1));
    const Dims shape = other.shape(), strides = dense_strides(shape);
    if (4 * element_count(shape) > element_count(x.shape())) return;
    const BlobPtr data =
        evaluate(compiler::recipe_for(graph_, other.id(), strides), {}, host_toolchain());
    other = constant(graph_, data, other.dtype(), shape);
    learn(x.arg(0), fn == Fn::mul ? value / other : value + other);
  }

  ir::Graph graph_;
  std::unordered_map<NodeId, Expr> known_;
  std::map<std::pair<NodeId, int>, std::map<int64_t, Expr>> runs_;  // By node and axis, by start.
};

}  // namespace

void for_each_inverse(const std::vector<compiler::Folded>& folds,
                      FunctionRef<bool(const BlobPtr&)> wanted,
                      FunctionRef<void(const BlobPtr&, const compiler::Recipe&)> found) {
  Inverter(folds).run(wanted, found);
}

}  // namespace plait::api
