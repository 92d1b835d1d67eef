// A strided tensor in host memory, and copies between two of them.
#pragma once

#include "base/dims.hpp"
#include "base/dtype.hpp"

namespace plait::formats {

struct HostTensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  Dims shape, strides;

  int64_t bytes() const { return bytes_of(dtype, span_of(shape, strides)); }
};

// Converts strides and type. The shapes are equal.
void copy(const HostTensor& from, const HostTensor& to);

}  // namespace plait::formats
