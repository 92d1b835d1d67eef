// The SIMD loops of resize. They work on rows of f32.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dtype.hpp"
#include "base/isa.hpp"

namespace plait::cpu::resize {

// to[i] = the sum, over k below `rows`, of weights[k] * from[k * row_stride + i * step].
struct Blend {
  const std::byte* from;
  int64_t row_stride, rows;
  const float* weights;
  std::byte* to;
  int64_t size;
  int64_t step = 1;  // Other than 1 only for Routines::gather.
  // Only when reading the input: the sum is scaled, and may be added to what is there.
  float scale = 1;
  bool accumulate = false;
  // The distance in bytes to memory that a later call will read from, or write to, the tensor.
  int64_t prefetch = 0;
};
using BlendFn = void (*)(const Blend&);

// Resizes `lanes` rows at once along their length. They are transposed, so that each position is a
// vector, and then one tap of one position is a multiply-add whatever the filter and the layout.
struct AcrossRows {
  struct Tap {
    int32_t offset;  // In bytes, into the transposed rows. Padding reads a vector of zeros at 0.
    float weight;
  };
  const float* from;
  int64_t from_stride, from_size;  // Read up to a whole number of vectors.
  float* to;
  int64_t to_stride;
  int64_t blocks;         // Of `lanes` results each.
  const int32_t* widths;  // The taps of each block.
  const Tap* taps;        // [block][tap][lane]
  float* transposed;      // Room for 1 + from_size vectors, rounded up to a multiple of `lanes`.
};

// Resizes one row along its length, with a pixel's channels across the lanes.
struct AcrossChannels {
  const float* from;  // Channel 0 of pixel `origin`.
  int64_t origin, pixel_stride, channel_stride, channels;
  float* to;  // Dense, with the channels innermost.
  int64_t pixels;
  const int32_t *first, *count;
  const float* weights;
  int64_t weight_stride;
};

// Some rows of one plane, from the input's type straight to the same. Distances count elements.
struct OnePass {
  struct Pair {
    int64_t offsets[2];
    float weights[2];
  };
  // How the vector of results at `to` in a row is made from the vector of the source at `from`.
  struct Shuffle {
    static constexpr int kMostLanes = 16;
    int64_t from, to;
    alignas(64) int32_t lanes[2][kMostLanes];
    float weights[2][kMostLanes];
  };
  const std::byte* from;  // The plane.
  std::byte* to;          // The first row.
  int64_t to_stride, from_size, channels;
  std::span<const Pair> rows, pixels;
  std::span<const Shuffle> shuffles;
  std::span<const int32_t> picks;  // For each element of a row, the one of the source that it is.
  bool streams = false;            // For `by_pixels` of f32 whose vectors are all aligned.
};
using OnePassFn = void (*)(const OnePass&);

struct Routines {
  int64_t lanes;
  BlendFn load, gather;  // From the input's type to f32.
  BlendFn store;         // From f32 to the result's type.
  BlendFn hold;          // From f32 to f32, rounded and clamped if the result's type is an integer.
  // With a pixel's channels across the lanes, or by shuffles; each by whether it only picks a tap.
  std::array<OnePassFn, 2> by_pixels, shuffled;
  OnePassFn picked;  // An element at a time.
  void (*across_rows)(const AcrossRows&);
  void (*across_channels)(const AcrossChannels&);
  void (*clamp)(float* data, int64_t size, float lowest, float highest);  // In whole vectors.
};

// `load` or `store` is null for a type that has none.
Routines routines_for(DType input, DType result, Isa isa);

}  // namespace plait::cpu::resize
