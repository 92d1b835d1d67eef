// The backward pass that recomputes P = exp(modifier(Q K^T) - lse), as ir::AttentionBackward
// states.
#include <algorithm>
#include <bit>

#include "compiler/attention/operands.hpp"
#include "compiler/attention/patterns.hpp"

namespace plait::compiler::attention {
namespace {

using ir::Expr;

constexpr size_t kMaxFollowed = 32;

Expr flipped(Expr x) { return ir::swap_axes(x, -1, -2); }

// x - y, where y is the same for every key.
struct Centred {
  Expr scores, centre;
};

std::optional<Centred> as_centred(Expr x) {
  if (!applies(x, Fn::sub) || x.rank() < 2) return std::nullopt;
  const Expr centre = unbroadcast(x.arg(1));
  if (centre.extent(-1) != 1) return std::nullopt;
  Dims column = x.shape();
  column.back() = 1;
  return Centred{x.arg(0), ir::broadcast(centre, column)};
}

// The product that `scores` is computed from, with no view between them.
std::optional<Expr> product_under(Expr scores) {
  for (const Expr& product : find_starts(scores, &is_product)) {
    const ScorePath path(product, scores);
    const auto is_view = [&](ir::NodeId id) { return ir::is_view(scores.graph()[id].op); };
    if (std::ranges::none_of(path.nodes(), is_view)) return product;
  }
  return std::nullopt;
}

// A product of `scores` or of their transpose, and the gradient that it gives.
struct Gradient {
  Expr scores, product, result;
};

class Search {
 public:
  explicit Search(const Uses& uses) : uses_(uses) {}

  // `from` and what is computed from it element by element, short of `barrier`.
  std::vector<Expr> followers(Expr from, Expr barrier) const {
    std::vector<Expr> found = {from};
    for (size_t next = 0; next < found.size() && found.size() < kMaxFollowed; ++next) {
      for (const Expr& reader : readers(found[next])) {
        const bool is_new = reader != barrier && !std::ranges::contains(found, reader);
        if (is_new && ir::is_elementwise(reader.node().op)) found.push_back(reader);
      }
    }
    return found;
  }

  std::optional<Gradient> product(const std::vector<Expr>& candidates, bool transposed,
                                  Expr right) const {
    for (const Expr& scores : candidates) {
      const Expr left = transposed ? flipped(scores) : scores;
      for (const Expr& reader : readers(left)) {
        if (is_product(reader) && reader.arg(0) == left && reader.arg(1) == right) {
          return Gradient{scores, reader, reader};
        }
      }
    }
    return std::nullopt;
  }

  // The sum over one axis that is the only use of `x`.
  std::optional<Expr> sum_of(Expr x) const {
    const auto only_reader = [&](Expr of) {
      return uses_.counts[of.id()] == 1 && readers(of).size() == 1 ? readers(of)[0] : of;
    };
    Expr reader = only_reader(x);
    if (reader != x && unwidened(reader) == x) reader = only_reader(reader);
    const auto* op = reader.node().as<ir::Reduce>();
    const bool sums = op && op->fn == Fn::add && std::has_single_bit(op->axes);
    return sums ? std::optional(reader) : std::nullopt;
  }

  std::vector<Expr> readers(Expr x) const {
    std::vector<Expr> all;
    if (x.id() >= std::ssize(uses_.readers)) return all;
    for (const ir::NodeId id : uses_.readers[x.id()]) all.emplace_back(x.graph(), id);
    return all;
  }

 private:
  const Uses& uses_;
};

// The axis over which both gradients are summed and along which K and V repeat, or -1. If there is
// one, the sums become the gradients' results.
int take_group_sums(const Search& search, Expr k, Expr v, std::span<std::optional<Gradient>> both) {
  std::vector<Expr> sums;
  for (const std::optional<Gradient>& gradient : both) {
    if (!gradient) continue;
    const std::optional<Expr> sum = search.sum_of(gradient->product);
    if (!sum || (!sums.empty() && sum->node().op != sums[0].node().op)) return -1;
    sums.push_back(*sum);
  }
  if (sums.empty()) return -1;
  const int axis = std::countr_zero(sums[0].node().as<ir::Reduce>()->axes);
  const auto repeats = [&](Expr x) {
    return x.node().as<ir::Broadcast>() && x.arg(0).extent(axis) == 1;
  };
  if (axis >= k.rank() - 2 || !repeats(k) || !repeats(v)) return -1;
  for (std::optional<Gradient>& gradient : both) {
    if (gradient) gradient->result = *search.sum_of(gradient->product);
  }
  return axis;
}

// The transpose of a product's right argument, with any broadcast outermost.
Expr unflipped(Expr x) {
  if (!x.node().as<ir::Broadcast>()) return flipped(x);
  Dims shape = x.shape();
  std::swap(shape.back(), shape.end()[-2]);
  return ir::broadcast(flipped(x.arg(0)), shape);
}

}  // namespace

std::optional<Match> match_backward(Expr p, const Uses& uses) {
  const Search search(uses);
  const std::optional<Centred> shifted = as_centred(p.arg(0));
  const std::optional<Expr> qk = shifted ? product_under(shifted->scores) : std::nullopt;
  if (!qk || element_count(p.shape()) == 0) return std::nullopt;
  Expr ds, difference;
  std::optional<Centred> centred;
  std::optional<Expr> dp;
  for (const Expr& reader : search.readers(p)) {
    if (dp || !applies(reader, Fn::mul)) continue;
    ds = reader, difference = reader.arg(reader.arg(0) == p ? 1 : 0);
    centred = as_centred(difference);
    if (centred) dp = product_under(centred->scores);
  }
  if (!dp) return std::nullopt;

  const Expr q = qk->arg(0), k = unflipped(qk->arg(1));
  const Expr d_out = dp->arg(0), v = unflipped(dp->arg(1));
  const std::vector<Expr> scaled = search.followers(ds, p);
  std::array gradients = {search.product(scaled, false, k), search.product(scaled, true, q),
                          search.product(search.followers(p, ds), true, d_out)};
  const auto& [dq, dk, dv] = gradients;
  if (!dq && !dk) throw Declined{"the score gradient is multiplied by neither Q nor K"};
  if (dq && dk && dq->scores != dk->scores)
    throw Declined{"dQ and dK use different score gradients"};

  ir::AttentionBackward op;
  op.group_axis = take_group_sums(search, k, v, std::span(gradients).subspan(1));
  Axes axes;
  std::vector<Order> target;
  Order order;
  for (const int64_t extent : p.shape())
    order = joined(order, target.emplace_back(axes.add(extent)));
  axes.fix(order);
  const ScorePath modifier(*qk, shifted->scores), dropped(*dp, centred->scores);
  const ScorePath gradient(ds, (dq ? dq : dk)->scores), weights(p, dv ? dv->scores : p);
  ProgramBuilder programs(axes);
  op.modifier = programs.build(modifier, order);
  op.weights = programs.build(dropped, order);
  op.gradient = programs.build(gradient, order);
  if (dv && programs.build(weights, order) != op.weights) {
    throw Declined{"the probabilities and their gradient are not dropped out alike"};
  }

  std::vector<ir::NodeId> inner = {p.arg(0).id(), difference.id()}, readers;
  for (const ScorePath* path : {&modifier, &dropped, &gradient, &weights}) {
    inner.append_range(path->nodes());
  }
  op.bf16_products = std::ranges::all_of(std::array{q, k, v, d_out, gradient.end()},
                                         [](Expr x) { return x.dtype() == DType::bf16; });
  for (const std::optional<Gradient>& found : gradients) {
    if (!found) continue;
    inner.push_back(found->product.arg(0).id());
    readers.push_back(found->product.id());
  }
  // dS may have other uses: it is the mask's gradient.
  std::erase(inner, ds.id());
  readers.push_back(ds.id());
  require_private(p.graph(), uses.counts, inner, readers);

  std::vector<Expr> args = {q, k, v, d_out, shifted->centre, centred->centre};
  programs.append_inputs(target, args);
  Match match{ir::make(std::move(op), args, dq ? dq->result.dtype() : DType::f32, q.shape())};
  const auto replace_by_extra = [&](Expr old, int index) {
    const Expr extra = ir::make(ir::Extra{index}, {match.op}, old.dtype(), old.shape());
    match.replacements.emplace_back(old, extra);
  };
  if (dq) match.replacements.emplace_back(dq->result, match.op);
  if (dk) replace_by_extra(dk->result, 1);
  if (dv) replace_by_extra(dv->result, 2);
  replace_by_extra(ds, 3);
  require_acyclic(match);
  return match;
}

}  // namespace plait::compiler::attention
