// Shapes and strides. Strides count elements.
#pragma once

#include <cstdint>
#include <vector>

namespace plait {

using Dims = std::vector<int64_t>;

// A set of axes, one bit each.
using AxisSet = uint32_t;
constexpr AxisSet axis_bit(int64_t axis) { return AxisSet{1} << axis; }
constexpr bool contains(AxisSet axes, int64_t axis) { return (axes >> axis & 1) != 0; }

// The limits on a user's tensor. Rewrites may split axes, up to the width of an AxisSet.
constexpr int kMaxRank = 12;
constexpr int64_t kMaxElements = int64_t{1} << 48;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Throws if a dimension is negative or the count passes kMaxElements.
int64_t element_count(const Dims& shape);

// Row-major strides.
Dims dense_strides(const Dims& shape);
// Gap-free strides with the axes in `order`, outermost first.
Dims dense_strides(const Dims& shape, const Dims& order);
// The axes from the largest stride to the smallest; ties keep their order.
Dims axis_order(const Dims& strides);

// The elements from the first to just past the last, for strides of zero or more.
int64_t span_of(const Dims& shape, const Dims& strides);

// Result i is values[order[i]].
Dims permuted(const Dims& values, const Dims& order);

// Counts `index` up in row-major order; false once it wraps round to zero.
bool next_index(Dims& index, const Dims& shape);
int64_t offset_of(const Dims& index, const Dims& strides);

}  // namespace plait
