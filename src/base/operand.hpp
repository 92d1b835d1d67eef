// A strided view of one of a plan's buffers: how every step names what it reads and writes.
#pragma once

#include <cstddef>

#include "base/dims.hpp"
#include "base/dtype.hpp"

namespace plait {

struct Operand {
  int buffer = 0;      // An index into the table of base addresses that an execution fills in.
  int64_t offset = 0;  // Of element (0, ..., 0) from the base, in elements.
  DType dtype = DType::f32;
  Dims shape;
  Dims strides;  // Zero for a broadcast axis, negative for a reversed one.
  // An index operand occupies no memory. Each element's value is its own offset plus the integer
  // that stands in the table in place of an address, so views and slices of an iota are free.
  // Only the inputs of a loop program may be index operands.
  bool is_index = false;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Operand&) const = default;
};

// The base address of each buffer, for one execution.
using BufferTable = std::byte* const*;

// The address of element (0, ..., 0). For 4-bit types, the byte that holds it.
template <class T = std::byte>
T* address_of(const Operand& operand, BufferTable buffers) {
  return reinterpret_cast<T*>(buffers[operand.buffer] +
                              (operand.offset * bits_of(operand.dtype) >> 3));
}

}  // namespace plait
