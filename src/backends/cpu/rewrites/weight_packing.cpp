#include "backends/cpu/rewrites/weight_packing.hpp"

#include "backends/cpu/matmul/micro_kernel.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Expr;
using matmul::kPanelLanes;

// Narrower weights are better multiplied along their depth, as they are stored.
constexpr int64_t kLeastPackedColumns = 16;

struct Packing {
  Dims batch;
  int64_t depth, columns;
  int group;

  Packing(Expr b, int group_size)
      : batch(b.shape()), depth(b.extent(-2)), columns(b.extent(-1)), group(group_size) {
    batch.resize(batch.size() - 2);
  }

  int64_t panels() const { return ceil_div(columns, kPanelLanes); }
  int64_t groups() const { return ceil_div(depth, group); }
  Dims batched(const Dims& tail) const {
    Dims shape = batch;
    shape.append_range(tail);
    return shape;
  }
  Dims batch_then(const Dims& tail_order) const {
    Dims order = identity_order(batch.size());
    for (const int64_t axis : tail_order) order.push_back(std::ssize(batch) + axis);
    return order;
  }
  Dims packed_shape() const { return batched({panels(), groups() * kPanelLanes * group}); }

  // [..., panels, groups, lanes, group]
  Expr pack(Expr b) const {
    b = padded(padded(b, -2, 0, groups() * group - depth), -1, 0, panels() * kPanelLanes - columns);
    b = reshape(b, batched({groups(), group, panels(), kPanelLanes}));
    return materialise(transpose(b, batch_then({2, 0, 3, 1})));
  }

  Expr unpack(Expr packed) const {
    Expr b = reshape(packed, batched({panels(), groups(), kPanelLanes, group}));
    b = reshape(transpose(b, batch_then({1, 3, 0, 2})),
                batched({groups() * group, panels() * kPanelLanes}));
    return slice(slice(b, -2, 0, depth), -1, 0, columns);
  }

  // The dense constant of which b is the unpacked view, as it is in an artifact of version 1.
  std::optional<Expr> stored_packed(Expr b) const {
    Expr base = b;
    while (is_view(base.node().op)) base = base.arg(0);
    const auto* constant = base.node().as<ir::Constant>();
    if (!constant || constant->strides != dense_strides(base.shape()) ||
        element_count(base.shape()) != element_count(packed_shape()) || unpack(base) != b) {
      return std::nullopt;
    }
    return base;
  }

  // [n, depth]: the columns at `indices`, which are [n, 1], of one packed matrix.
  Expr gather_columns(Expr packed, Expr indices) const {
    ir::Graph& graph = packed.graph();
    const Expr column = iota(graph, {columns, 1}, 0), lanes = like(column, kPanelLanes);
    const Expr starts = column / lanes * static_cast<double>(groups() * kPanelLanes) +
                        ir::apply(Fn::rem, {column, lanes});
    // Looking the starts up also checks the indices, and turns the negative ones round.
    const Expr words = gather(materialise(starts), indices, 0) + iota(graph, {groups()}, 0) * lanes;
    const int64_t count = indices.extent(0);
    const Expr found = gather(reshape(packed, {panels() * groups() * kPanelLanes, group}),
                              reshape(words, {count * groups(), 1}), 0);
    return slice(reshape(found, {count, groups() * group}), 1, 0, depth);
  }
};

// The matrices that b broadcasts, if they are worth packing.
std::optional<Expr> packable(Expr b, Facts& facts) {
  const Expr core = unbroadcast(b);
  if (!facts.is_constant(b) || b.extent(-1) < kLeastPackedColumns || bits_of(b.dtype()) < 8 ||
      core.extent(-1) != b.extent(-1) || core.extent(-2) != b.extent(-2)) {
    return std::nullopt;
  }
  return core;
}

int group_of(DType weights, DType other, const ir::MatMul& op) {
  return op.in_integers ? 4 : weights == DType::bf16 && other == DType::bf16 ? 2 : 1;
}

}  // namespace

Expr packed_if_constant(Expr b, DType other, ir::MatMul& op, Facts& facts) {
  const std::optional<Expr> core = packable(b, facts);
  if (!core) return b;
  op.packed_group = group_of(b.dtype(), other, op);
  // Plans that differ only in the rank of their batch share one packed constant.
  const bool one_matrix = element_count(core->shape()) == b.extent(-2) * b.extent(-1);
  const Expr matrices = one_matrix ? reshape(*core, {b.extent(-2), b.extent(-1)}) : *core;
  const Packing packing(matrices, op.packed_group);
  const std::optional<Expr> stored = packing.stored_packed(matrices);
  return broadcast(reshape(stored ? *stored : packing.pack(matrices), packing.packed_shape()),
                   Packing(b, op.packed_group).packed_shape());
}

Expr packed_each_run(Expr b, DType other, ir::MatMul& op) {
  op.packed_group = group_of(b.dtype(), other, op);
  const Packing packing(b, op.packed_group);
  return reshape(packing.pack(b), packing.packed_shape());
}

void gather_from_packed_weights(ir::Graph& graph) {
  Facts facts;
  const ir::NodeId count = graph.size();
  for (ir::NodeId id = 0; id < count; ++id) {
    const Expr rows(graph, id);
    const auto* op = rows.node().as<ir::Gather>();
    if (!op || op->axis != 0 || rows.rank() != 2 || element_count(rows.node().shape) == 0 ||
        facts.is_constant(rows) || !facts.is_constant(rows.arg(0))) {
      continue;
    }
    const Expr indices = unbroadcast(rows.arg(1));
    if (indices.shape() != Dims{rows.extent(0), 1}) continue;
    graph.current_origin = rows.node().origin;
    const Expr weights = swap_axes(rows.arg(0), 0, 1);
    for (const int group : {1, 2, 4}) {
      const Packing packing(weights, group);
      // Equal nodes are shared, so an old one is what a product already reads.
      const Expr packed = packing.pack(weights);
      if (packed.id() < count) graph.replace(id, packing.gather_columns(packed, indices).id());
    }
  }
  if (graph.size() > count) graph.tidy();
}

}  // namespace plait::cpu
