// Intel's AMX, which multiplies tiles of 32-bit words that each hold two bf16 or four bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/function_ref.hpp"
#include "base/isa.hpp"

namespace plait::cpu {

// sums[r][l] = the sum over steps of rows[r][step] * lanes[step][l]. Strides count bytes.
struct MatrixBlock {
  static constexpr int64_t kMostRows = 32, kMostLanes = 64;
  static constexpr int64_t kSide = 16;  // Of a tile, in words.
  // The sums are f32 for bf16, and otherwise s32. Bytes in the lanes have the other sign.
  enum class Elements : uint8_t { bf16, u8_rows, s8_rows };

  Elements elements = Elements::bf16;
  const std::byte* rows;
  int64_t row_stride, row_count;
  int64_t row_bytes;  // No more of a row is read, and the rest of its last word counts as zero.
  const std::byte* lanes;
  int64_t lane_step, lane_count;  // Lanes are read, and their sums written, up to a whole kSide.
  void* sums;
  int64_t sum_stride;
  bool accumulates = false;  // Onto what the sums hold.
};

struct MatrixUnit {
  // Calls `prefetch` about once for each four products of tiles.
  void (*multiply)(const MatrixBlock& block, FunctionRef<void()> prefetch);
  // For the end of an item. Until then, each context switch saves the thread's tiles.
  void (*release)();
};

// Null if the processor or the system has none. The first call asks Linux for the use of it.
const MatrixUnit* matrix_unit_of(Isa isa);

}  // namespace plait::cpu
