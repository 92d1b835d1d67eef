#include "backends/cpu/matrix_unit.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#define PLAIT_AMX gnu::target("amx-tile,amx-bf16,amx-int8,avx512f,avx512bw")

namespace plait::cpu {
namespace {

using Elements = MatrixBlock::Elements;
constexpr int64_t kSide = MatrixBlock::kSide, kSideBytes = 4 * kSide;

// Tiles 0 to 3 hold sums, 4 and 5 rows, and 6 and 7 lanes. With over kSide rows the sums are two by
// two, and otherwise side by side.
template <bool kTall, int kSums>
struct Position {
  static constexpr int kDown = kTall ? kSums / 2 : 0, kAcross = kTall ? kSums % 2 : kSums;
  static constexpr int kRows = 4 + kDown, kLanes = 6 + kAcross % 2;
};

// The compiler does not know which memory a tile's load reads.
void publish() { std::atomic_signal_fence(std::memory_order_seq_cst); }

// Loading a configuration is slow, and other code on this thread may have left one of its own.
[[PLAIT_AMX]] void configure(int64_t row_count) {
  struct alignas(64) Configuration {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  const auto top = static_cast<uint8_t>(std::min(row_count, kSide));
  const auto bottom = static_cast<uint8_t>(row_count > kSide ? row_count - kSide : top);
  Configuration wanted{1, 0, {}, {}, {top, top, bottom, bottom, top, bottom, kSide, kSide}}, now;
  std::fill_n(wanted.row_bytes, 8, kSideBytes);
  _tile_storeconfig(&now);
  if (std::memcmp(&now, &wanted, sizeof now) != 0) _tile_loadconfig(&wanted);
}

// Up to kSide steps of both factors.
struct Slab {
  const std::byte *rows, *lanes;
  int64_t row_stride, lane_step;
};

// The steps that do not fill a tile, followed by zeros.
struct Remainder {
  alignas(64) std::byte rows[MatrixBlock::kMostRows][kSideBytes];
  alignas(64) std::byte lanes[kSide][MatrixBlock::kMostLanes * 4];

  [[PLAIT_AMX]] void copy(const MatrixBlock& block) {
    const int64_t bytes = block.row_bytes % kSideBytes, first = block.row_bytes - bytes;
    for (int64_t r = 0; r < block.row_count; ++r) {
      const std::byte* from = block.rows + r * block.row_stride + first;
      _mm512_store_si512(rows[r], _mm512_maskz_loadu_epi8((uint64_t{1} << bytes) - 1, from));
    }
    for (int64_t step = 0; step < kSide; ++step) {
      const std::byte* from = block.lanes + (first / 4 + step) * block.lane_step;
      for (int64_t at = 0; at < block.lane_count * 4; at += kSideBytes) {
        _mm512_store_si512(lanes[step] + at, step * 4 < bytes ? _mm512_loadu_si512(from + at)
                                                              : _mm512_setzero_si512());
      }
    }
  }
};

template <Elements kElements, class At, int kSums>
[[PLAIT_AMX, gnu::always_inline]] inline void add_product(const Slab& slab) {
  if constexpr (At::kAcross == 0)
    _tile_loadd(At::kRows, slab.rows + At::kDown * kSide * slab.row_stride, slab.row_stride);
  // The lanes pass through the first cache without pushing the rows out of it.
  if constexpr (At::kDown == 0)
    _tile_stream_loadd(At::kLanes, slab.lanes + At::kAcross * kSideBytes, slab.lane_step);
  if constexpr (kElements == Elements::bf16) {
    _tile_dpbf16ps(kSums, At::kRows, At::kLanes);
  } else if constexpr (kElements == Elements::u8_rows) {
    _tile_dpbusd(kSums, At::kRows, At::kLanes);
  } else {
    _tile_dpbsud(kSums, At::kRows, At::kLanes);
  }
}

template <class At, int kSums, bool kStores>
[[PLAIT_AMX, gnu::always_inline]] inline void move_sums(const MatrixBlock& block, int64_t lane) {
  std::byte* at = static_cast<std::byte*>(block.sums) + At::kDown * kSide * block.sum_stride +
                  (lane + At::kAcross * kSide) * 4;
  if constexpr (kStores) {
    _tile_stored(kSums, at, block.sum_stride);
  } else if (block.accumulates) {
    _tile_loadd(kSums, at, block.sum_stride);
  } else {
    _tile_zero(kSums);
  }
}

// All the depth, for the tiles of sums `kSums` from `lane` on.
template <Elements kElements, bool kTall, int... kSums>
[[PLAIT_AMX]] void multiply_tiles(const MatrixBlock& block, int64_t lane,
                                  const Remainder& remainder, FunctionRef<void()> prefetch) {
  (move_sums<Position<kTall, kSums>, kSums, false>(block, lane), ...);
  Slab slab{block.rows, block.lanes + lane * 4, block.row_stride, block.lane_step};
  for (int64_t left = block.row_bytes; left > 0; left -= kSideBytes) {
    if (left < kSideBytes)
      slab = {remainder.rows[0], remainder.lanes[0] + lane * 4, kSideBytes,
              sizeof remainder.lanes[0]};
    (add_product<kElements, Position<kTall, kSums>, kSums>(slab), ...);
    prefetch();
    slab.rows += kSideBytes, slab.lanes += kSide * slab.lane_step;
  }
  (move_sums<Position<kTall, kSums>, kSums, true>(block, lane), ...);
}

template <Elements kElements>
void multiply_as(const MatrixBlock& block, const Remainder& remainder,
                 FunctionRef<void()> prefetch) {
  if (block.row_count <= kSide) {
    constexpr std::array kByWidth = {
        multiply_tiles<kElements, false, 0>, multiply_tiles<kElements, false, 0, 1>,
        multiply_tiles<kElements, false, 0, 1, 2>, multiply_tiles<kElements, false, 0, 1, 2, 3>};
    return kByWidth[(block.lane_count - 1) / kSide](block, 0, remainder, prefetch);
  }
  for (int64_t lane = 0; lane < block.lane_count; lane += 2 * kSide) {
    (block.lane_count - lane > kSide
         ? multiply_tiles<kElements, true, 0, 1, 2, 3>
         : multiply_tiles<kElements, true, 0, 2>)(block, lane, remainder, prefetch);
  }
}

void multiply(const MatrixBlock& block, FunctionRef<void()> prefetch) {
  configure(block.row_count);
  Remainder remainder;
  if (block.row_bytes % kSideBytes != 0) remainder.copy(block);
  publish();
  (block.elements == Elements::bf16 ? multiply_as<Elements::bf16>
   : block.elements == Elements::u8_rows
       ? multiply_as<Elements::u8_rows>
       : multiply_as<Elements::s8_rows>)(block, remainder, prefetch);
}

[[PLAIT_AMX]] void release() { _tile_release(); }

bool may_use_amx() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;  // Linux's own names are too new.
  return __builtin_cpu_supports("amx-bf16") && __builtin_cpu_supports("amx-int8") &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

const MatrixUnit* matrix_unit_of(Isa isa) {
  if (isa < Isa::avx512_bf16) return nullptr;
  static constexpr MatrixUnit kAmx{multiply, release};
  static const bool usable = may_use_amx();
  return usable ? &kAmx : nullptr;
}

}  // namespace plait::cpu
#else
const plait::cpu::MatrixUnit* plait::cpu::matrix_unit_of(Isa /*isa*/) { return nullptr; }
#endif
