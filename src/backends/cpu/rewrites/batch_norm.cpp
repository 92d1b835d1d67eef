// At inference a batch norm scales and shifts each channel, which constant weights can absorb.
#include "backends/cpu/rewrites/product_rewrites.hpp"

namespace plait::cpu {
namespace {

using ir::Expr;

// The ops that follow a convolution, as convolution * scale + shift, transposed by `order`.
class Affine {
 public:
  explicit Affine(Expr conv)
      : conv_(conv), end_(conv), scale_(like(conv, 1)), shift_(like(conv, 0)) {
    for (int axis = 0; axis < conv.rank(); ++axis) order_.push_back(axis);
  }

  Expr end() const { return end_; }
  bool scales() const { return !literal_value(scale_); }

  // Takes in the only user of end(), if it can.
  bool absorb(Expr user, Facts& facts) {
    if (const auto* transposed = user.node().as<ir::Transpose>()) {
      order_ = permuted(order_, transposed->order);
      end_ = user;
      return true;
    }
    const auto* op = user.node().as<ir::Apply>();
    if (!op || user.dtype() != DType::f32 || user.node().args.size() != 2) return false;
    const Fn fn = op->fn;
    const bool first = user.arg(0) == end_;
    if (fn != Fn::add && fn != Fn::mul && !(first && (fn == Fn::sub || fn == Fn::div)))
      return false;
    Expr other = unbroadcast(user.arg(first ? 1 : 0));
    if (!facts.is_constant(other)) return false;
    for (int axis = 0; axis < other.rank(); ++axis) {
      if (order_[axis] != 1 && other.extent(axis) > 1) return false;
    }
    other = cast(reshape(other, {element_count(other.shape())}), DType::f32);
    if (fn == Fn::mul || fn == Fn::div) scale_ = ir::apply(fn, {scale_, other});
    shift_ = ir::apply(fn, {shift_, other});
    end_ = user;
    return true;
  }

  Expr folded() const {
    const auto along = [&](Expr values, int axis) {
      Dims shape(conv_.rank(), 1);
      shape[axis] = element_count(values.shape());
      return reshape(values, shape);
    };
    const Expr weights = conv_.arg(1) * along(scale_, 0);
    const Expr sum = make(conv_.node().op, {conv_.arg(0), weights}, DType::f32, conv_.shape());
    return transpose(sum + along(shift_, 1), order_);
  }

 private:
  Expr conv_, end_, scale_, shift_;
  Dims order_;
};

}  // namespace

void fold_batch_norms(ir::Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  std::vector<ir::NodeId> last_user(uses.size(), -1);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    for (const ir::NodeId arg : graph[id].args) last_user[arg] = id;
  }
  Facts facts;
  for (ir::NodeId id = 0; id < std::ssize(uses); ++id) {
    const Expr conv(graph, id);
    const auto* op = conv.node().as<ir::Conv>();
    // Narrower weights would lose precision, or their type.
    if (!op || op->direction != ir::Conv::Direction::forward || conv.dtype() != DType::f32 ||
        conv.arg(1).dtype() != DType::f32 || !facts.is_constant(conv.arg(1)) ||
        match_quantised(conv.arg(1))) {
      continue;
    }
    graph.current_origin = conv.node().origin;
    Affine affine(conv);
    for (ir::NodeId at = id;
         uses[at] == 1 && last_user[at] >= 0 && affine.absorb({graph, last_user[at]}, facts);) {
      at = last_user[at];
    }
    if (affine.scales()) graph.replace(affine.end().id(), affine.folded().id());
  }
  graph.tidy();
}

}  // namespace plait::cpu
