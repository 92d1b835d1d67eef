// The SIMD loops that bring a product's factors into shape, and its sums out of it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.hpp"
#include "base/isa.hpp"

namespace plait::cpu::matmul {

// Equally spaced runs of elements. Offsets and strides count elements.
struct Runs {
  const std::byte* base;
  int64_t first, run_stride, element_stride;
  int64_t runs, length;
  bool in_pairs = false;  // Each 16-bit element is half of a word that may be read whole.
};

// Rows of bytes that lie `stride` bytes apart.
template <class Byte>
struct BasicRows {
  Byte* data;
  int64_t stride;

  Byte* operator[](int64_t row) const { return data + row * stride; }
  operator BasicRows<const std::byte>() const { return {data, stride}; }
};
using Rows = BasicRows<std::byte>;
using ConstRows = BasicRows<const std::byte>;

// Writes each run as a row of consecutive elements.
using ReadRuns = void (*)(const Runs& runs, Rows out);

// Scales and zero points, in f32, for rows of values. `group` consecutive values of a row share
// an entry, of which the first `skipped` lie before the row's start.
struct GroupScales {
  ConstRows scales, zero_points;
  int64_t group, skipped;
};

// Writes (element - zero point) * scale as f32.
using Dequantise = void (*)(const Runs& runs, const GroupScales& groups, Rows out);

struct Movers {
  // To f32, or else to the type that they have. Reading s8 as u8 adds 128.
  ReadRuns (*reader)(DType from, DType to);
  Dequantise (*dequantiser)(DType from);  // For types of 8 bits or fewer.
  // out[w][r] = in[r][w], in words, for r below `columns`; zero from `rows` on.
  void (*transpose)(ConstRows in, int64_t rows, int64_t words, Rows out, int64_t columns);
  // Word i of out[w] holds element i of rows w * group and on. Pads whole vectors with zeros.
  void (*interleave)(ConstRows in, int64_t rows, int64_t length, int group, Rows out);
  // out[t][r * spread + j] = in[r][t * spread + j], in words; zero past `words`. The last row is
  // repeated to fill whole vectors.
  void (*spread)(ConstRows in, int64_t rows, int64_t words, int spread, Rows out);
  // out[i][r] = the sum over j of in[r][i * spread + j]. Fills each row of `out` up to a multiple
  // of four.
  void (*fold)(ConstRows in, int64_t rows, int64_t indices, int spread, Rows out);
};

const Movers& movers_of(Isa isa);

}  // namespace plait::cpu::matmul
