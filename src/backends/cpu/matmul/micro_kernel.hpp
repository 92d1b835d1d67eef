// The register tiles of a product. One factor lies across the lanes of vectors; the rows of the
// other are broadcast against it. Both are made of 32-bit words that hold 1, 2 or 4 elements.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/matrix_unit.hpp"
#include "base/dtype.hpp"

namespace plait::cpu::matmul {

constexpr int kWordBytes = 4;
constexpr int kTileRows = 6;
constexpr int kMaxTileVectors = 4;
// Packed lanes are stored in panels this many words wide, on every instruction set.
constexpr int kPanelLanes = 64;

// How many consecutive words of depth one broadcast takes. With more than one, a lane index fills
// that many lanes, whose sums are added at the end: few indices can then fill a whole tile.
enum class Spread : uint8_t { one, quad, vector };

// Walks over equally spaced runs of memory, and brings a few more lines into L2 at each turn.
struct Prefetcher {
  uintptr_t at = 0, pass_end = 0;
  int64_t step = 0, pass_bytes = 0, pass_stride = 0;
  int64_t lines_left = 0, lines_per_turn = 0;

  // Memory answers faster to several streams than to one, so a few runs are walked side by side.
  static Prefetcher of(const std::byte* first, int64_t runs, int64_t bytes, int64_t stride);

  void take_turn() {
    int64_t lines = lines_left < lines_per_turn ? lines_left : lines_per_turn;
    if (lines == 0) return;
    lines_left -= lines;
    uintptr_t line = at;
    do {
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);  // NOLINT(*-int-to-ptr)
      line += step;
      if (line == pass_end) {
        pass_end += pass_stride;
        line = pass_end - pass_bytes;
      }
    } while (--lines > 0);
    at = line;
  }
};

// Some steps of a tile, for which each row lies in one piece.
struct DepthRun {
  const std::byte* starts[kTileRows];
  int64_t first_step, steps;
};

// sums[r][l] = addend[r][l] + the sum over steps of rows[r][step] * lanes[step][l].
struct Tile {
  const std::byte* rows;
  int64_t row_stride;  // In bytes.
  int64_t row_count;
  const std::byte* lanes;
  int64_t lane_step;   // In bytes. Whole vectors are read at each step.
  int64_t lane_count;  // No more are read from the addend, or stored.
  int64_t steps;
  int64_t ragged_bytes = 0;  // If not 0, the rows have only this much of their last step.
  float* sums;
  int64_t sum_stride;
  const float* addend;  // May be null, or the sums.
  int64_t addend_stride;
  int64_t steps_per_turn;  // Of the prefetchers.
  // If given, where in the rows, or in the lanes, each turn starts.
  const int64_t *segment_offsets = nullptr, *lane_offsets = nullptr;
  // If given, the rows are these pieces, and zero in between. Only for Spread::one.
  const DepthRun* runs = nullptr;
  int64_t run_count = 1;
  int64_t run_shift = 0;  // In bytes, added to each of their starts.
  // Between the steps of a row, in bytes, if they are not consecutive. Only for Spread::one.
  int64_t row_step = 0;
  // If given, the results go here as `narrow_type`, bf16 or f16, and not to the sums.
  uint16_t* narrow_sums = nullptr;
  int64_t narrow_stride = 0;
  DType narrow_type = DType::bf16;
  // The tile is repeated on this many strips of kTileRows rows, which saves a call for each.
  int64_t strips = 1;
  Prefetcher next_rows, next_lanes;
  const MatrixUnit* matrix_unit = nullptr;  // For matrix_unit_kernels().
};

using MicroKernel = void (*)(Tile& tile);

using KernelsByWidth = std::array<MicroKernel, kMaxTileVectors>;  // By the vectors, less one.

struct MicroKernels {
  KernelsByWidth of[kTileRows] = {};  // By the number of rows, less one.
};

// What the words of the rows and of the lanes hold.
enum class Arithmetic : uint8_t {
  f32,
  bf16_pairs,
  f16_lanes,        // f32, with lanes that are widened in registers. Only for Spread::one.
  bf16_lanes,       // Likewise.
  bf16_pair_lanes,  // Likewise, but each word of the lanes serves two steps.
  f16_rows,         // f32, with rows that are widened in registers. Only for Spread::vector.
  bf16_rows,        // Likewise.
  u8_rows_s8_lanes,
  s8_rows_u8_lanes,
};

// Up to this many rows, tiles of Spread::one have kMaxTileVectors on every instruction set.
constexpr int kThinTileRows = 2;

struct Registers {
  int vector_lanes, tile_vectors;
  int tile_lanes() const { return vector_lanes * tile_vectors; }
  // A thin product has registers to spare, and with few sums it would wait for each.
  constexpr Registers for_product(int64_t rows, Spread spread) const {
    return {vector_lanes,
            spread == Spread::one && rows <= kThinTileRows ? kMaxTileVectors : tile_vectors};
  }
  int words_of(Spread spread) const {
    return spread == Spread::one ? 1 : spread == Spread::quad ? 4 : vector_lanes;
  }
};

Registers registers_of(Isa isa);
const MicroKernels& real_kernels(Isa isa, Arithmetic arithmetic, Spread spread);
const MicroKernels& integer_kernels(Isa isa, Arithmetic arithmetic, Spread spread);
// For bf16 pairs or bytes, and Spread::one. Rows are one piece, and tiles one strip.
const KernelsByWidth& matrix_unit_kernels(Isa isa, Arithmetic arithmetic);
// Whether integer_kernels() multiplies four pairs of bytes in one instruction.
bool has_byte_dot_products(Isa isa);

}  // namespace plait::cpu::matmul
