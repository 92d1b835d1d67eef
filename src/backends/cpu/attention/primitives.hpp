// The SIMD routines that attention is assembled from. Each works on a tile in the first-level
// cache, so the code that calls them is compiled once, whatever the instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "backends/cpu/attention/lookahead.hpp"
#include "backends/cpu/matrix_unit.hpp"
#include "base/dtype.hpp"
#include "base/isa.hpp"

namespace plait::cpu::attention {

// A block of queries fills this many vectors.
constexpr int64_t kBlockVectors = 4;
constexpr int64_t kMaxBlockRows = 64;

// Scratch memory. Routines may touch each row up to the next whole vector, unless they say not.
struct Tile {
  float* data;
  int64_t stride, rows, lanes;

  float* row(int64_t index) const { return data + index * stride; }
  Tile part(int64_t first_row, int64_t row_count) const {
    return {row(first_row), stride, row_count, lanes};
  }
};

// A tensor's elements that correspond to a tile's. Offsets and strides count elements.
struct Strided {
  std::byte* base;
  DType dtype;
  int64_t offset, row_stride, lane_stride;

  Strided transposed() const { return {base, dtype, offset, lane_stride, row_stride}; }
};

inline Strided strided(const Tile& tile) {
  return {reinterpret_cast<std::byte*>(tile.data), DType::f32, 0, tile.stride, 1};
}

// A factor of a product. Strides count bytes.
struct Factor {
  const void* data;
  int64_t row_bytes, column_bytes = 4;

  Factor from(int64_t row, int64_t column = 0) const {
    return {static_cast<const std::byte*>(data) + row * row_bytes + column * column_bytes,
            row_bytes, column_bytes};
  }
  Factor transposed() const { return {data, column_bytes, row_bytes}; }
};

inline Factor factor(const Tile& tile) { return {tile.data, tile.stride * 4}; }

// How the sums of a product reach its result c.
struct Finish {
  enum Kind : uint8_t {
    store,    // c = sum
    add,      // c = c + sum * scale
    rescale,  // c = c * lane_scales[lane] + sum
  };
  Kind kind = store;
  float scale = 1;
  const float* lane_scales = nullptr;
};

// The rows of b are contiguous, and can be read up to the next whole vector.
using Multiply = void (*)(const Factor& a, const Factor& b, int64_t depth, const Tile& c,
                          const Finish& finish, Lookahead& ahead);

struct Products {
  int64_t lanes;  // The floats in a vector.
  // c = a b, of floats, or of words that each hold two bf16 values of consecutive depths.
  Multiply multiply, multiply_pairs;
  // For few rows of a, and a b that comes from memory. Indexed by b's type: f32, bf16 or f16.
  Multiply stream[3];
  // As `stream`, for c = a b^T. The rows of a are contiguous too, and end with zeros. It reads
  // exactly c.lanes rows of b.
  Multiply dots[3], dots_of_pairs;
};

// For each row of a tile, the scales and zero points of its groups of lanes.
struct Groups {
  const float *scales, *zero_points;
  int64_t row_stride, lanes;
};

struct Transfers {
  // These three touch exactly the tile's elements.
  void (*fetch)(const Strided& from, const Tile& to);
  void (*dequantise)(const Strided& from, const Groups& groups, const Tile& to);
  void (*store)(const Tile& from, const Strided& to);
  void (*round)(const Tile& tile, DType to);  // To bf16 or f16.
  // Rounds rows 2i and 2i + 1 to bf16 and interleaves them in row i of `to`, which may be the
  // tile's own memory. A missing last row counts as zeros.
  void (*pair_rows)(const Tile& from, float* to);
};

// The state of an online softmax, one entry for each query.
struct Running {
  float *maximum, *sum;
  float* rescale;  // What the last tile shrank the earlier ones by.
};

// Turns scores, which still lack a positive `scale`, into exp(score - maximum). If `hopeful`, it
// may keep the maximum of the earlier tiles, which saves a pass. Should that prove far too low, it
// returns false, and the scores are lost.
using Exponentiate = bool (*)(const Tile& scores, float scale, const Running& running,
                              bool hopeful);

struct RandomStream {
  uint64_t seed, offset;
  uint32_t threshold;
};

struct ScoreOps {
  void (*scale)(const Tile& tile, float scale);
  void (*scale_lanes)(const Tile& tile, const float* scales);
  void (*tanh)(const Tile& tile, float scale);  // Like the next three, it scales the tile first.
  void (*quantise)(const Tile& tile, float scale, float lowest, float highest);
  void (*add)(const Tile& tile, float scale, const float* other);
  void (*add_scaled)(const Tile& tile, const Tile& other, float scale);  // This scales `other`.
  // Where (condition != 0) differs from `keep`, `fill` replaces the score, or is added to it.
  void (*mask)(const Tile& tile, float scale, const float* conditions, bool keep, float fill,
               bool add_fill);
  // The same, where the key `first_key + row` is outside [begin[lane], end[lane]).
  void (*clip)(const Tile& tile, int32_t first_key, const int32_t* begin, const int32_t* end,
               float fill, bool add_fill);
  // Queries lie along the lanes. `coarse` is accurate enough for 16-bit results, and `paired` also
  // does what pair_rows does.
  Exponentiate exponentiate, exponentiate_coarse, exponentiate_paired;
  void (*exponentiate_rows)(const Tile& scores, float scale,
                            const Running& running);  // Each row is a query.
  // tile = exp(tile * scale - lse[lane])
  void (*probabilities)(const Tile& tile, float scale, const float* lse);
  // tile = p * (tile * scale - delta[lane]) * result_scale
  void (*score_gradient)(const Tile& tile, float scale, const float* p, const float* delta,
                         float result_scale);
  // One byte for each Philox word from 4 * first_group on, set if it is above the threshold.
  // Writes whole vectors.
  void (*draw)(const RandomStream& stream, uint64_t first_group, int64_t groups, uint8_t* above);
};

const Products& products_for(Isa isa);
const Transfers& transfers_for(Isa isa);
const ScoreOps& score_ops_for(Isa isa);

struct Primitives : Products, Transfers, ScoreOps {
  explicit Primitives(Isa isa)
      : Products(products_for(isa)), Transfers(transfers_for(isa)), ScoreOps(score_ops_for(isa)) {}

  // As `multiply_pairs` or `multiply`, or on the matrix unit.
  void product(bool in_pairs, const Factor& a, const Factor& b, int64_t depth, const Tile& c,
               const Finish& finish, Lookahead& ahead) const {
    if (matrix_unit) return multiply_on_unit(a, b, depth, c, finish, ahead);
    (in_pairs ? multiply_pairs : multiply)(a, b, depth, c, finish, ahead);
  }

  const MatrixUnit* matrix_unit = nullptr;  // It takes pairs, and an `a` with contiguous rows.

 private:
  void multiply_on_unit(const Factor& a, const Factor& b, int64_t depth, const Tile& c,
                        const Finish& finish, Lookahead& ahead) const;
};

// The end of a kernel's name.
inline std::string method_of(const Primitives& simd, bool in_pairs) {
  return simd.matrix_unit ? ", AMX" : in_pairs ? ", bf16 pairs" : "";
}

}  // namespace plait::cpu::attention
