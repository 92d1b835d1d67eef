// Builds an operation graph with cuDNN's back-end API, and finds an engine for it.
#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <mutex>

#include "backends/cuda/lower/libraries.hpp"

namespace plait::cuda::cudnn {

// A handle serves one call at a time.
struct Session {
  Session();
  cudnnHandle_t handle = nullptr;
  std::mutex mutex;
};

// Where cuDNN does not accept a description, these throw an unsupported Error.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class Value>
  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, const Value& value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(Attribute name, int64_t value) { return set(name, CUDNN_TYPE_INT64, value); }
  Descriptor& set(Attribute name, const Dims& values) {
    return set(name, CUDNN_TYPE_INT64, std::ssize(values), values.data());
  }
  Descriptor& set(Attribute name, const Descriptor& other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }
  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, int64_t count,
                  const void* values);
  Descriptor& finalize();

  // Returns how many values there were.
  int64_t read(Attribute name, cudnnBackendAttributeType_t type, int64_t room, void* values) const;
  cudnnBackendDescriptor_t get() const { return raw_.get(); }

 private:
  std::shared_ptr<void> raw_;
};

struct Tensor {
  Descriptor descriptor;
  Dims shape;
};

cudnnDataType_t type_of(DType dtype);

class Graph {
 public:
  // The tensor at address number `position` of the call.
  Tensor port(int position, const Operand& operand);
  // A value that never reaches memory.
  Tensor inner(const Dims& shape, cudnnDataType_t type = CUDNN_DATA_FLOAT);
  Tensor scalar(float value);
  Tensor scalar(int32_t value);

  // Keeps a finalized descriptor alive, and if it is an operation adds it to the graph.
  Descriptor keep(Descriptor& part) { return parts_.emplace_back(part.finalize()); }
  void add(Descriptor& operation) { operations_.push_back(keep(operation).get()); }

  Tensor pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs, Tensor result,
                   cudnnDataType_t precision = CUDNN_DATA_FLOAT, int64_t axis = -1);
  Tensor reduce(cudnnReduceTensorOp_t mode, const Tensor& input, Tensor result);
  Tensor matmul(const Tensor& a, const Tensor& b, Tensor result);

  // The best engine that repeats bit for bit and keeps the inputs' precision. The workspace is at
  // address number `workspace_position`.
  LibraryCall plan(Session& session, bool allow_tensor_cores, int workspace_position) &&;

 private:
  struct Binding {
    int64_t id;
    int position;   // Or -1 for a scalar,
    uint32_t bits;  // which is passed by value.
  };
  Tensor tensor(const Dims& shape, const Dims& strides, cudnnDataType_t type, bool is_virtual,
                bool by_value);

  int64_t last_id_ = 0;
  std::vector<Binding> bindings_;
  std::vector<Descriptor> parts_;
  std::vector<cudnnBackendDescriptor_t> operations_;
};

}  // namespace plait::cuda::cudnn
