// The reference back end's values: strided views that are read and written as runs of numbers.
#pragma once

#include <memory>
#include <vector>

#include "base/dims.hpp"
#include "base/dtype.hpp"

namespace plait::reference {

struct Tensor {
  std::shared_ptr<void> owner;  // Null for memory that belongs to the caller or the graph.
  void* data = nullptr;
  DType dtype = DType::f32;
  int64_t offset = 0;
  Dims shape, strides;

  static Tensor allocate(DType dtype, const Dims& shape);

  int64_t size() const { return element_count(shape); }
  Tensor transposed(const Dims& order) const;
  // The view whose last axes are `axes`, so that each of their lines is one run.
  Tensor with_last(AxisSet axes) const;
  Tensor narrowed(size_t axis, int64_t start, int64_t count) const;
  // The offset of the element that comes `position`th in row-major order.
  int64_t offset_at(int64_t position) const;

  // `count` elements in row-major order, from the `first`th on. Number is double or int64_t.
  template <class Number>
  std::vector<Number> read(int64_t first, int64_t count) const;
  template <class Number>
  void write(int64_t first, const std::vector<Number>& numbers) const;
};

// Calls body(Number{}) with the type that holds every value of `dtype` exactly.
template <class Body>
void with_number_type(DType dtype, const Body& body) {
  is_real(dtype) ? body(double{}) : body(int64_t{});
}

}  // namespace plait::reference
