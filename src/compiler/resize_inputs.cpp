#include "compiler/resize_inputs.hpp"

#include "ir/expr.hpp"

namespace plait::compiler {
namespace {

using ir::Expr;

bool is_loadable(DType dtype) {
  return dtype <= DType::f16 || dtype == DType::u8 || dtype == DType::s8;
}

// `x` in the narrower type that it was cast from, if the cast lost nothing.
std::optional<Expr> before_widening(Expr x) {
  if (x.node().as<ir::Cast>()) {
    const DType from = x.arg(0).dtype();
    const bool exact = x.dtype() == DType::f32 || (x.dtype() <= DType::f16 && is_integer(from));
    return exact && is_loadable(from) ? std::optional(x.arg(0)) : std::nullopt;
  }
  const std::optional<Expr> inner = is_view(x.node().op) ? before_widening(x.arg(0)) : std::nullopt;
  if (!inner) return std::nullopt;
  return make(x.node().op, {*inner}, inner->dtype(), x.shape());
}

}  // namespace

void choose_resize_inputs(ir::Graph& graph) {
  bool changed = false;
  for (ir::NodeId id = 0, end = graph.size(); id < end; ++id) {
    if (!graph[id].as<ir::Resize>()) continue;
    const Expr resize(graph, id), x = resize.arg(0);
    graph.current_origin = graph[id].origin;
    const std::optional<Expr> input =
        is_loadable(x.dtype()) ? before_widening(x) : cast(x, DType::f32);
    if (!input) continue;
    graph.replace(id, make(graph[id].op, {*input}, resize.dtype(), resize.shape()).id());
    changed = true;
  }
  if (changed) graph.tidy();
}

}  // namespace plait::compiler
