#include "backends/cpu/rewrites/weight_packing.hpp"

#include <numeric>

#include "backends/cpu/matmul/micro_kernel.hpp"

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
    shape.insert(shape.end(), tail.begin(), tail.end());
    return shape;
  }
  Dims batch_then(const Dims& tail_order) const {
    Dims order(batch.size());
    std::iota(order.begin(), order.end(), 0);
    for (const int64_t axis : tail_order) order.push_back(std::ssize(batch) + axis);
    return order;
  }
  Dims packed_shape() const { return batched({panels(), groups() * kPanelLanes * group}); }

  Expr pack(Expr b) const {
    b = padded(padded(b, -2, 0, groups() * group - depth), -1, 0, panels() * kPanelLanes - columns);
    b = reshape(b, batched({groups(), group, panels(), kPanelLanes}));
    return reshape(materialise(transpose(b, batch_then({2, 0, 3, 1}))), packed_shape());
  }

  Expr unpack(Expr packed) const {
    Expr b = reshape(packed, batched({panels(), groups(), kPanelLanes, group}));
    b = reshape(transpose(b, batch_then({1, 3, 0, 2})),
                batched({groups() * group, panels() * kPanelLanes}));
    return slice(slice(b, -2, 0, depth), -1, 0, columns);
  }

  // The dense constant of which b is the unpacked view, if there is one.
  std::optional<Expr> stored_packed(Expr b) const {
    Expr base = b;
    while (is_view(base.node().op)) base = base.arg(0);
    const auto* constant = base.node().as<ir::Constant>();
    if (!constant || constant->strides != dense_strides(base.shape()) ||
        element_count(base.shape()) != element_count(packed_shape()) || unpack(base) != b) {
      return std::nullopt;
    }
    return reshape(base, packed_shape());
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
  return broadcast(stored ? *stored : packing.pack(matrices),
                   Packing(b, op.packed_group).packed_shape());
}

void spell_weights_packed(ir::Graph& graph) {
  Facts facts;
  for (ir::NodeId id = 0, count = graph.size(); id < count; ++id) {
    const Expr product(graph, id);
    if (!product.node().as<ir::MatMul>() || facts.is_constant(product)) continue;
    const Expr a = product.arg(0), b = product.arg(1);
    const std::optional<Expr> core = packable(b, facts);
    if (!core || element_count(core->shape()) != b.extent(-2) * b.extent(-1)) continue;
    // Quantised weights are smaller stored as they are.
    Expr base = b;
    while (is_view(base.node().op)) base = base.arg(0);
    if (!base.node().as<ir::Constant>()) continue;
    graph.current_origin = product.node().origin;
    const Expr matrix = reshape(*core, {b.extent(-2), b.extent(-1)});
    const Packing packing(matrix, group_of(b.dtype(), a.dtype(), {}));
    if (packing.stored_packed(matrix)) continue;
    const Expr respelled = broadcast(packing.unpack(packing.pack(matrix)), b.shape());
    graph.replace(id, make(ir::MatMul{}, {a, respelled}, product.dtype(), product.shape()).id());
  }
  graph.tidy();
}

}  // namespace plait::cpu
