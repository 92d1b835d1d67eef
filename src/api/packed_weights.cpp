#include "api/packed_weights.hpp"

#include <algorithm>
#include <unordered_set>

#include "backends/cpu/backend.hpp"
#include "backends/cpu/rewrites/weight_packing.hpp"
#include "compiler/fold.hpp"
#include "graph/lower.hpp"

namespace plait::api {
namespace {

using graph::Op;
using graph::TensorId;

// How one MatMul's weights come from their packed form.
struct Respelling {
  size_t op = 0;
  DType dtype = DType::f32;
  Dims packed_shape;
  std::vector<Op> views;  // In order, without ids or tensors.
};

// The user's ops for a view of the IR.
std::vector<Op> spell(ir::Expr view) {
  if (const auto* transpose = view.node().as<ir::Transpose>()) {
    return {{.kind = "StaticTranspose", .attributes = {{"order", transpose->order}}}};
  }
  const auto* slice = view.node().as<ir::Slice>();
  if (!slice) {
    return {{.kind = "StaticReshape",
             .attributes = {{"shape", view.shape()}, {"special_zero", false}}}};
  }
  std::vector<Op> ops;
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.extent(axis) == view.arg(0).extent(axis)) continue;
    const int64_t start = slice->starts[axis];
    ops.push_back(
        {.kind = "Slice",
         .attributes = {{"axis", axis}, {"start", start}, {"end", start + view.extent(axis)}}});
  }
  return ops;
}

class Packer {
 public:
  explicit Packer(graph::Source& source) : source_(source), graph_(source.graph) {
    for (size_t i = 0; i < graph_.ops.size(); ++i) {
      op_ids_.insert(graph_.ops[i].id);
      for (const TensorId id : graph_.ops[i].outputs) producers_[id] = i;
      for (const TensorId id : graph_.ops[i].inputs) ++uses_[id];
    }
    for (const TensorId id : graph_.outputs) ++uses_[id];
  }

  void run(const Dims& values, const Options& options) {
    ir::Graph lowered = graph::lower(bind_dimensions(source_, values));
    cpu::spell_weights_packed(lowered);
    lowered.outputs.clear();
    lowered.results.clear();
    std::vector<Respelling> respellings;
    std::unordered_set<int> done;
    for (ir::NodeId id = 0; id < lowered.size(); ++id) {
      if (!lowered[id].as<ir::MatMul>() || !done.insert(lowered[id].origin).second) continue;
      if (auto found = respelling_of({lowered, id})) respellings.push_back(std::move(*found));
    }
    // The packed weights are now the graph's only results, so folding computes just them.
    lowered.tidy();
    fold_constants(lowered, options,
                   compiler::Toolchain{cpu::backend(), cpu::backend(), threading::sequential()});
    for (size_t i = 0; i < respellings.size(); ++i) {
      apply(respellings[i], std::get<ir::Constant>(lowered[lowered.results[i]].op).data);
    }
    std::erase_if(graph_.ops, [](const Op& op) { return op.kind.empty(); });
    finalise(source_);
  }

 private:
  // The tensor with data that `id` is a view of, through ops that no formula changes.
  std::optional<TensorId> weights_behind(TensorId id) const {
    for (auto found = producers_.find(id); found != producers_.end(); found = producers_.find(id)) {
      const Op& op = graph_.ops[found->second];
      const bool is_view = op.kind == "StaticTranspose" || op.kind == "StaticReshape" ||
                           op.kind == "Reorder" || op.kind == "Slice";
      if (!is_view || !source_.formulas_of(graph::Site::Field::attribute, op.id).empty()) return {};
      id = op.inputs[0];
    }
    return graph_.tensors.at(id).data ? std::optional(id) : std::nullopt;
  }

  std::optional<Respelling> respelling_of(ir::Expr product) {
    const size_t position = product.node().origin;
    const Op& op = graph_.ops[position];
    if (op.kind != "MatMul" || !weights_behind(op.inputs[1])) return {};
    // Axes of extent 1 in front leave the product's shape as it was, whatever the dimensions are.
    ir::Expr view = product.arg(1);
    if (view.node().as<ir::Broadcast>()) view = view.arg(0);

    Respelling respelling{position};
    for (; is_view(view.node().op); view = view.arg(0)) {
      const std::vector<Op> ops = spell(view);
      respelling.views.insert(respelling.views.begin(), ops.begin(), ops.end());
    }
    if (!view.node().as<ir::Concat>() || view.node().args.size() != 1) return {};
    respelling.dtype = view.dtype();
    respelling.packed_shape = view.shape();
    ir::output(view, {0, "", view.dtype()});
    return respelling;
  }

  void apply(Respelling& respelling, const BlobPtr& data) {
    const TensorId old_input = graph_.ops[respelling.op].inputs[1];
    const graph::Tensor old_weights = graph_.tensors.at(*weights_behind(old_input));
    release(old_input);
    // The packed tensor takes the place of weights that nothing else reads.
    const bool replaces = uses_[old_weights.id] == 0;
    TensorId current = replaces ? old_weights.id : fresh_tensor();
    source_.add_tensor({.id = current,
                        .name = replaces ? old_weights.name : "",
                        .dtype = respelling.dtype,
                        .shape = respelling.packed_shape,
                        .property = graph::Tensor::Property::constant,
                        .data = data});
    for (Op& view : respelling.views) {
      while (!op_ids_.insert(next_op_).second) ++next_op_;
      view.id = next_op_;
      view.name = "unpack";
      view.inputs = {current};
      view.outputs = {current = fresh_tensor()};
      source_.add_op(std::move(view));
    }
    graph_.ops[respelling.op].inputs[1] = current;
    graph_.ops[respelling.op].attributes.erase("transpose_b");
  }

  // Drops one use of a tensor, and empties the views that only it needed.
  void release(TensorId id) {
    while (--uses_[id] == 0 && producers_.contains(id)) {
      Op& view = graph_.ops[producers_[id]];
      view.kind.clear();
      id = view.inputs[0];
    }
  }

  TensorId fresh_tensor() {
    while (!graph_.tensors.try_emplace(next_tensor_, graph::Tensor{next_tensor_}).second)
      ++next_tensor_;
    return next_tensor_;
  }

  graph::Source& source_;
  graph::Graph& graph_;
  std::unordered_map<TensorId, size_t> producers_;
  std::unordered_map<TensorId, int> uses_;
  std::unordered_set<uint64_t> op_ids_;
  uint64_t next_op_ = 0, next_tensor_ = 0;
};

}  // namespace

void pack_weights(graph::Source& source, const Dims& values, const Options& options) {
  source.ports_are_fixed = true;
  Packer(source).run(values, options);
}

}  // namespace plait::api
