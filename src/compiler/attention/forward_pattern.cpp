// weights(softmax(modifier(Q K^T))) V, with views anywhere and either product either way round.
#include <algorithm>

#include "compiler/attention/operands.hpp"
#include "compiler/attention/patterns.hpp"

namespace plait::compiler::attention {
namespace {

using ir::Expr;

// The order of argument `side` of a product, whose other matrix axis is `depth`.
Order operand_order(const Order& batch, int side, const Order& own, const Order& depth) {
  return side == 0 ? joined(joined(batch, own), depth) : joined(joined(batch, depth), own);
}

Order without(const Axes& axes, const Order& order, const Order& removed) {
  Order rest = axes.parts(order);
  std::erase_if(rest, [&](int factor) { return std::ranges::contains(removed, factor); });
  return rest;
}

Match build(Expr pv, int p_side, Expr softmax, Expr qk, const Uses& uses) {
  ir::Graph& graph = pv.graph();
  const ir::Softmax normalisation = *softmax.node().as<ir::Softmax>();
  const Expr p = pv.arg(p_side), v_used = pv.arg(1 - p_side);
  if (element_count(qk.arg(0).shape()) == 0 || element_count(pv.shape()) == 0) {
    throw Declined{"it has no elements"};
  }

  // The factors come from the second product, and are followed back to the first.
  Axes axes;
  Order batch;
  for (int axis = 0; axis < p.rank() - 2; ++axis) batch = joined(batch, axes.add(p.extent(axis)));
  const Order rows = axes.add(p.extent(p_side - 2)), keys = axes.add(p.extent(-1 - p_side));
  axes.fix(keys);
  const Order p_order = operand_order(batch, p_side, rows, keys);
  const ScorePath weights(softmax, p), modifier(qk, softmax.arg(0));
  const Order softmax_order = weights.order_of_start(axes, p_order);
  const auto softmax_axes = axes.by_axis({softmax, softmax_order});
  if (!softmax_axes || (*softmax_axes)[normalisation.axis] != keys) {
    throw Declined{"the softmax is not over the axis that the second product sums"};
  }
  auto qk_batch = axes.by_axis({qk, modifier.order_of_start(axes, softmax_order)});
  if (!qk_batch || (qk_batch->back() != keys && qk_batch->end()[-2] != keys)) {
    throw Declined{"the softmax is not over the rows or the columns of the first product"};
  }
  const int k_side = qk_batch->back() == keys ? 1 : 0;
  const Order queries = qk_batch->end()[-1 - k_side];
  Order k_batch;
  for (int axis = 0; axis < qk.rank() - 2; ++axis) k_batch = joined(k_batch, (*qk_batch)[axis]);
  // The op's query axis is one along which neither K nor V varies.
  const bool has_rows = !rows.empty() && std::ranges::contains(queries, axes.parts(rows).back());
  const Order query_axis = has_rows ? Order{axes.parts(rows).back()} : Order{};
  axes.fix(query_axis);

  std::vector<ir::NodeId> inner = modifier.nodes(), readers = {pv.id()};
  inner.append_range(weights.nodes());
  std::optional<Expr> lse;
  for (const ir::NodeId id : uses.readers[softmax.arg(0).id()]) {
    const auto* op = graph[id].as<ir::LogSumExp>();
    if (op && !lse && *op == ir::LogSumExp{normalisation.axis, normalisation.inf_as_zero}) {
      lse.emplace(graph, id);
      readers.push_back(id);
    }
  }
  require_private(graph, uses.counts, inner, readers);

  // Each operand has factors of its own for its matrix axes, which its views may split.
  std::vector<Expr> scales;
  const int64_t key_count = axes.extent(keys), depth = qk.arg(0).extent(-1);
  const Order q_depth = axes.add(depth), k_depth = axes.add(depth), k_keys = axes.add(key_count);
  const Order v_depth = axes.add(v_used.extent(-1 - p_side)), v_keys = axes.add(key_count);
  const Expr q_used = qk.arg(1 - k_side), k_used = qk.arg(k_side);
  const Placed q =
      stored_operand(axes, {q_used, operand_order(k_batch, 1 - k_side, queries, q_depth)}, &scales);
  const KvOperand k(axes, {k_used, operand_order(k_batch, k_side, k_keys, k_depth)}, k_keys,
                    k_depth, &scales);
  const KvOperand v(axes, {v_used, operand_order(batch, 1 - p_side, v_depth, v_keys)}, v_keys,
                    v_depth, nullptr);
  ProgramBuilder programs(axes);
  ir::Attention op{.modifier = programs.build(modifier, softmax_order, scales),
                   .inf_as_zero = normalisation.inf_as_zero,
                   .weights = programs.build(weights, p_order)};
  if (op.modifier.code.empty()) op.modifier = {{{.kind = Instruction::Kind::source}}, {0}};
  op.bf16_products = std::ranges::all_of(std::array{q_used, k_used, p, v_used},
                                         [](Expr x) { return x.dtype() == DType::bf16; });

  std::vector<Order> outer;
  for (const int factor : without(axes, joined(batch, rows), query_axis)) outer.push_back({factor});
  if (outer.size() > kMaxRank) throw Declined{"its tensors have too many axes"};
  const auto with_columns = [&](const Order& columns) {
    std::vector<Order> target = outer;
    target.insert(target.end(), {query_axis, columns});
    return target;
  };
  std::vector<Expr> args = {axes.view(q, with_columns(q_depth)), k.data(outer), v.data(outer)};
  op.k_groups = k.append_groups(outer, args);
  op.v_groups = v.append_groups(outer, args);
  programs.append_inputs(with_columns(keys), args);

  Dims shape = args[0].shape();
  shape.back() = axes.extent(v_depth);
  Match match{ir::make(std::move(op), args, pv.dtype(), shape)};
  const Order all_rows = joined(batch, rows);
  const Expr result =
      axes.view({match.op, joined(all_rows, v_depth)},
                {batch, p_side == 0 ? rows : v_depth, p_side == 0 ? v_depth : rows});
  match.replacements.emplace_back(pv, ir::reshape(result, pv.shape()));
  if (lse) {
    shape.back() = 1;
    const Expr extra = ir::make(ir::Extra{1}, {match.op}, lse->dtype(), shape);
    const Expr moved = axes.view({extra, all_rows}, {without(axes, softmax_order, keys)});
    match.replacements.emplace_back(*lse, ir::reshape(moved, lse->shape()));
    require_acyclic(match);
  }
  return match;
}

}  // namespace

std::optional<Match> match_forward(Expr product, int side, Expr softmax, const Uses& uses) {
  // Relative positions may add further products to the scores; any one can be the fused one.
  const std::vector<Expr> candidates = find_starts(softmax.arg(0), &is_product);
  for (const Expr& candidate : candidates) {
    try {
      return build(product, side, softmax, candidate, uses);
    } catch (const Declined&) {
      if (candidate == candidates.back()) throw;
    }
  }
  return std::nullopt;
}

}  // namespace plait::compiler::attention
