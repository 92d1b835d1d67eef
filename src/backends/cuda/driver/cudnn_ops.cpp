// Convolution and prefill attention as cuDNN graphs.
#include <cmath>

#include "backends/cuda/driver/cudnn_graph.hpp"
#include "backends/cuda/driver/vendor.hpp"

namespace plait::cuda {
namespace {

using cudnn::Descriptor;
using cudnn::Tensor;

struct ConvolutionNames {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Attribute x, w, y, window, alpha, beta;
};
#define PLAIT_NAMES(direction, prefix, x, w, y)                  \
  {CUDNN_BACKEND_OPERATION_CONVOLUTION_##direction##_DESCRIPTOR, \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##x,              \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##w,              \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##y,              \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_CONV_DESC,        \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_ALPHA,            \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_BETA}
constexpr ConvolutionNames kConvolutionNames[] = {
    PLAIT_NAMES(FORWARD, FORWARD, X, W, Y), PLAIT_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
    PLAIT_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};
#undef PLAIT_NAMES

// The library infers the number of groups from the shapes.
cudnn::Graph graph_of(const Convolution& problem) {
  cudnn::Graph graph;
  const ir::Window& window = problem.op.window;
  Descriptor description(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  description.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(window.strides))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.pads_begin)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.pads_end)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilations)
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.strides);
  const ConvolutionNames& names = kConvolutionNames[static_cast<int>(problem.op.direction)];
  graph.add(Descriptor(names.operation)
                .set(names.x, graph.port(0, problem.x).descriptor)
                .set(names.w, graph.port(1, problem.w).descriptor)
                .set(names.y, graph.port(2, problem.y).descriptor)
                .set(names.window, graph.keep(description))
                .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
                .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F));
  return graph;
}

// The library checks the strides even of axes that have one index.
Operand with_valid_strides(Operand operand) {
  for (int axis = operand.rank() - 2; axis >= 0; --axis) {
    if (operand.shape[axis] == 1)
      operand.strides[axis] = operand.strides[axis + 1] * operand.shape[axis + 1];
  }
  return operand;
}

Tensor causal(cudnn::Graph& graph, const Tensor& scores, bool from_bottom) {
  const Dims& shape = scores.shape;
  const auto integers = [&] { return graph.inner(shape, CUDNN_DATA_INT32); };
  Tensor row =
      graph.pointwise(CUDNN_POINTWISE_GEN_INDEX, {scores}, integers(), CUDNN_DATA_FLOAT, 2);
  const Tensor column =
      graph.pointwise(CUDNN_POINTWISE_GEN_INDEX, {scores}, integers(), CUDNN_DATA_FLOAT, 3);
  if (from_bottom) {
    row = graph.pointwise(CUDNN_POINTWISE_ADD, {row, graph.scalar(static_cast<int32_t>(shape[3]))},
                          integers(), CUDNN_DATA_INT32);
    row = graph.pointwise(CUDNN_POINTWISE_SUB, {row, graph.scalar(static_cast<int32_t>(shape[2]))},
                          integers(), CUDNN_DATA_INT32);
  }
  const Tensor seen = graph.pointwise(CUDNN_POINTWISE_CMP_GE, {row, column},
                                      graph.inner(shape, CUDNN_DATA_BOOLEAN), CUDNN_DATA_BOOLEAN);
  return graph.pointwise(CUDNN_POINTWISE_BINARY_SELECT, {scores, graph.scalar(-INFINITY), seen},
                         graph.inner(shape));
}

// The library's fused engines recognise attention in this spelling.
cudnn::Graph graph_of(const Prefill& problem) {
  cudnn::Graph graph;
  Operand k = with_valid_strides(problem.k);
  std::swap(k.shape[2], k.shape[3]);
  std::swap(k.strides[2], k.strides[3]);
  const Dims& q = problem.q.shape;
  const Dims all = {q[0], q[1], q[2], k.shape[3]}, rows = {q[0], q[1], q[2], 1};

  Tensor scores = graph.matmul(graph.port(0, with_valid_strides(problem.q)), graph.port(1, k),
                               graph.inner(all));
  scores =
      graph.pointwise(CUDNN_POINTWISE_MUL, {scores, graph.scalar(problem.scale)}, graph.inner(all));
  if (problem.diagonal) scores = causal(graph, scores, *problem.diagonal != 0);
  const Tensor maximum = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph.inner(rows));
  const Tensor shifted = graph.pointwise(CUDNN_POINTWISE_SUB, {scores, maximum}, graph.inner(all));
  const Tensor powers = graph.pointwise(CUDNN_POINTWISE_EXP, {shifted}, graph.inner(all));
  const Tensor sum = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph.inner(rows));
  const Tensor log_sum = graph.pointwise(CUDNN_POINTWISE_LOG, {sum}, graph.inner(rows));
  graph.pointwise(CUDNN_POINTWISE_ADD, {maximum, log_sum},
                  problem.log_sum_exp ? graph.port(4, *problem.log_sum_exp) : graph.inner(rows));
  const Tensor weights = graph.pointwise(CUDNN_POINTWISE_DIV, {powers, sum},
                                         graph.inner(all, cudnn::type_of(problem.q.dtype)));
  graph.matmul(weights, graph.port(2, with_valid_strides(problem.v)),
               graph.port(3, with_valid_strides(problem.out)));
  return graph;
}

std::string key_of(std::initializer_list<Operand> operands) {
  std::string key;
  for (const Operand& operand : operands)
    key += text(operand.dtype, operand.shape, operand.strides);
  return key;
}

// Finding an engine may compile one, so the answer is cached, and so is a refusal.
template <class Plan>
std::optional<LibraryCall> cached(cache::Cache& cache, const std::string& key, const Plan& plan) {
  using Answer = std::optional<LibraryCall>;
  return *cache.get<Answer>(key, [&]() -> cache::Made<Answer> {
    try {
      return {std::make_shared<Answer>(plan()), 256 << 10};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      return {std::make_shared<Answer>()};
    }
  });
}

}  // namespace

cudnn::Session& Vendor::cudnn_session() const {
  const std::lock_guard lock(mutex_);
  if (!cudnn_) cudnn_ = new cudnn::Session;
  return *cudnn_;
}

std::optional<LibraryCall> Vendor::plan(const Convolution& problem) const {
  const ir::Window& window = problem.op.window;
  const bool tensor_cores =
      problem.allow_tf32 || problem.w.dtype != DType::f32 || problem.x.dtype != DType::f32;
  const std::string key =
      text("cudnn convolution ", gpu_.ordinal(), " ", static_cast<int>(problem.op.direction), " ",
           tensor_cores, key_of({problem.x, problem.w, problem.y}), window.strides,
           window.dilations, window.pads_begin, window.pads_end);
  return cached(cache_, key, [&] {
    cudnn::Session& session = cudnn_session();
    return graph_of(problem).plan(session, tensor_cores, 3);
  });
}

std::optional<LibraryCall> Vendor::plan(const Prefill& problem) const {
  std::string key =
      text("cudnn attention ", gpu_.ordinal(), " ", problem.diagonal.value_or(-1), " ",
           problem.log_sum_exp.has_value(), key_of({problem.q, problem.k, problem.v, problem.out}));
  cache::append_key(key, problem.scale);
  return cached(cache_, key, [&] {
    cudnn::Session& session = cudnn_session();
    return graph_of(problem).plan(session, true, 5);
  });
}

}  // namespace plait::cuda
