#include "backends/cuda/driver/cudnn_graph.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/driver/gpu.hpp"
#include "base/error.hpp"

namespace plait::cuda::cudnn {
namespace {

constexpr int64_t kMostWorkspace = int64_t{1} << 30;

void check(cudnnStatus_t status, ErrorKind refusal = ErrorKind::unsupported) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const int category = CUDNN_STATUS_CATEGORY(status);
  const bool refused = category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM;
  const bool no_memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                         status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  fail(refused     ? refusal
       : no_memory ? ErrorKind::out_of_memory
                   : ErrorKind::runtime,
       "cuDNN failed with ", cudnnGetErrorString(status), ": ", detail.data());
}

bool is_acceptable(const Descriptor& configuration, bool allow_tensor_cores) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                     static_cast<void*>(&raw));
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                           std::ssize(notes), notes.data()));
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !allow_tensor_cores);
  });
}

std::vector<Descriptor> configurations_for(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
      .finalize();
  const int64_t count =
      heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> raw(count);
  for (auto& each : raw)
    each = configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  if (count == 0) return configurations;
  const int64_t found =
      heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
                      static_cast<void*>(raw.data()));
  return {configurations.begin(), configurations.begin() + found};
}

}  // namespace

Session::Session() { check(cudnnCreate(&handle), ErrorKind::runtime); }

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t raw = nullptr;
  check(cudnnBackendCreateDescriptor(type, &raw));
  raw_.reset(raw, [](cudnnBackendDescriptor_t descriptor) {
    const OutsideCapture relaxed;  // A plan may unload the code that it has compiled.
    cudnnBackendDestroyDescriptor(descriptor);
  });
}

Descriptor& Descriptor::set(Attribute name, cudnnBackendAttributeType_t type, int64_t count,
                            const void* values) {
  check(cudnnBackendSetAttribute(get(), name, type, count, values));
  return *this;
}

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(get()));
  return *this;
}

int64_t Descriptor::read(Attribute name, cudnnBackendAttributeType_t type, int64_t room,
                         void* values) const {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, type, room, &count, values));
  return count;
}

cudnnDataType_t type_of(DType dtype) {
  return dtype == DType::f32    ? CUDNN_DATA_FLOAT
         : dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16
                                : CUDNN_DATA_HALF;
}

Tensor Graph::tensor(const Dims& shape, const Dims& strides, cudnnDataType_t type, bool is_virtual,
                     bool by_value) {
  Descriptor descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  descriptor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, ++last_id_)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 16)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, by_value);
  return {keep(descriptor), shape};
}

Tensor Graph::port(int position, const Operand& operand) {
  bindings_.push_back({last_id_ + 1, position});
  return tensor(operand.shape, operand.strides, type_of(operand.dtype), false, false);
}

Tensor Graph::inner(const Dims& shape, cudnnDataType_t type) {
  return tensor(shape, dense_strides(shape), type, true, false);
}

Tensor Graph::scalar(float value) {
  bindings_.push_back({last_id_ + 1, -1, std::bit_cast<uint32_t>(value)});
  return tensor(Dims(4, 1), Dims(4, 1), CUDNN_DATA_FLOAT, false, true);
}

Tensor Graph::scalar(int32_t value) {
  bindings_.push_back({last_id_ + 1, -1, static_cast<uint32_t>(value)});
  return tensor(Dims(4, 1), Dims(4, 1), CUDNN_DATA_INT32, false, true);
}

Tensor Graph::pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs, Tensor result,
                        cudnnDataType_t precision, int64_t axis) {
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision);
  if (axis >= 0) function.set(CUDNN_ATTR_POINTWISE_AXIS, axis);
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, keep(function));
  constexpr Descriptor::Attribute kInputs[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                               CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                               CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  for (size_t i = 0; i < inputs.size(); ++i) operation.set(kInputs[i], inputs[i].descriptor);
  add(operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor));
  return result;
}

Tensor Graph::reduce(cudnnReduceTensorOp_t mode, const Tensor& input, Tensor result) {
  Descriptor function(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  function.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, mode);
  add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, keep(function))
          .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, input.descriptor)
          .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor));
  return result;
}

Tensor Graph::matmul(const Tensor& a, const Tensor& b, Tensor result) {
  Descriptor function(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  function.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor)
          .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, keep(function)));
  return result;
}

LibraryCall Graph::plan(Session& session, bool allow_tensor_cores, int workspace_position) && {
  const std::lock_guard lock(session.mutex);
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  keep(graph
           .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                std::ssize(operations_), static_cast<const void*>(operations_.data()))
           .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, session.handle));
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : configurations_for(graph, mode)) {
      if (!is_acceptable(configuration, allow_tensor_cores)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
          .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, session.handle);
      if (cudnnBackendFinalize(plan.get()) != CUDNN_STATUS_SUCCESS) continue;
      int64_t workspace = 0;
      plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace);
      if (workspace > kMostWorkspace) continue;

      parts_.push_back(configuration);
      const auto enqueue = [&session, plan, workspace_position,
                            kept = std::make_shared<Graph>(std::move(*this))](
                               void* const* addresses, void* stream) {
        Dims ids;
        std::vector<void*> pointers;
        for (Binding& binding : kept->bindings_) {
          ids.push_back(binding.id);
          pointers.push_back(binding.position < 0 ? &binding.bits : addresses[binding.position]);
        }
        Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
        pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(ids),
                 static_cast<const void*>(pointers.data()))
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
                 addresses[workspace_position])
            .finalize();
        const std::lock_guard running(session.mutex);
        check(cudnnSetStream(session.handle, static_cast<cudaStream_t>(stream)),
              ErrorKind::runtime);
        check(cudnnBackendExecute(session.handle, plan.get(), pack.get()), ErrorKind::runtime);
      };
      return {"cuDNN", workspace, enqueue};
    }
  }
  fail(ErrorKind::unsupported, "cuDNN has no engine for the graph");
}

}  // namespace plait::cuda::cudnn
