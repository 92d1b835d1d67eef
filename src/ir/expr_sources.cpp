// The ports, constants and literals of ir/expr.hpp.
#include "base/error.hpp"
#include "ir/expr.hpp"

namespace plait::ir {
namespace {

Expr literal_at(Graph& graph, const void* data, DType dtype) {
  const Scalar value{load_real(data, dtype, 0), is_real(dtype) ? 0 : load_integer(data, dtype, 0)};
  return {graph, graph.add(Literal{value}, {}, dtype, {})};
}

// Fills in row-major strides where there are none, and returns the span.
int64_t complete_strides(const Dims& shape, Dims& strides) {
  element_count(shape);
  if (strides.empty()) strides = dense_strides(shape);
  require(strides.size() == shape.size(), "strides ", strides, " do not fit shape ", shape);
  return span_of(shape, strides);
}

bool overlaps_itself(const Dims& shape, const Dims& strides) {
  const Dims order = axis_order(strides);
  int64_t span = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (shape[*axis] > 1 && strides[*axis] < span) return element_count(shape) > 0;
    span += (shape[*axis] - 1) * strides[*axis];
  }
  return false;
}

}  // namespace

int Expr::axis(int64_t axis) const {
  require(axis >= -rank() && axis < rank(), "axis ", axis, " is out of range for shape ",
          node().shape);
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

Expr make(Op op, const std::vector<Expr>& args, DType dtype, Dims shape) {
  element_count(shape);
  std::vector<NodeId> ids;
  ids.reserve(args.size());
  for (const Expr& arg : args) ids.push_back(arg.id());
  Graph& graph = args.front().graph();
  return {graph, graph.add(std::move(op), std::move(ids), dtype, std::move(shape))};
}

Expr input(Graph& graph, Port port) {
  complete_strides(port.shape, port.strides);
  const Input op{static_cast<int>(graph.inputs.size())};
  const NodeId id = graph.add(op, {}, port.dtype, port.shape);
  graph.inputs.push_back(std::move(port));
  return {graph, id};
}

void output(Expr value, Port port) {
  port.shape = value.shape();
  complete_strides(port.shape, port.strides);
  require(!overlaps_itself(port.shape, port.strides), "output ", port.key(), " has strides ",
          port.strides, " that put several elements of shape ", port.shape, " in one place");
  value.graph().results.push_back(cast(value, port.dtype).id());
  value.graph().outputs.push_back(std::move(port));
}

Expr constant(Graph& graph, BlobPtr data, DType dtype, const Dims& shape, Dims strides) {
  const int64_t span = complete_strides(shape, strides);
  require(data->size() >= bytes_of(dtype, span), "a constant of type ", dtype, " and shape ", shape,
          " needs ", bytes_of(dtype, span), " bytes, but has ", data->size());
  if (span == 1) return broadcast(literal_at(graph, data->data(), dtype), shape);
  return {graph, graph.add(Constant{std::move(data), std::move(strides)}, {}, dtype, shape)};
}

Expr literal(Graph& graph, double value, DType dtype) {
  int64_t element = 0;
  store_real(&element, dtype, 0, value);
  return literal_at(graph, &element, dtype);
}

Expr integer_literal(Graph& graph, int64_t value, DType dtype) {
  int64_t element = 0;
  store_integer(&element, dtype, 0, value);
  return literal_at(graph, &element, dtype);
}

Expr iota(Graph& graph, const Dims& shape, int64_t axis) {
  const Expr zeros = broadcast(integer_literal(graph, 0), shape);
  const int along = zeros.axis(axis);
  if (shape[along] == 1) return zeros;
  Dims column(shape.size(), 1);
  column[along] = shape[along];
  const Expr counting(graph, graph.add(Iota{}, {}, DType::s64, {shape[along]}));
  return broadcast(reshape(counting, column), shape);
}

std::optional<Scalar> literal_value(Expr x) {
  // Views of a literal are built as at most a reshape and a broadcast.
  for (int depth = 0; depth < 2 && is_view(x.node().op); ++depth) x = x.arg(0);
  const auto* op = x.node().as<Literal>();
  return op ? std::optional(op->value) : std::nullopt;
}

}  // namespace plait::ir
