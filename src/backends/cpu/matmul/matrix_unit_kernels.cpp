// Tiles of up to MatrixBlock::kMostRows rows, whose sums come from a matrix unit.
#include "backends/cpu/kernels/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul/matrix_unit_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/matmul/micro_kernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::matmul::HWY_NAMESPACE {
namespace {

template <MatrixBlock::Elements kElements>
struct UnitSums {
  static constexpr Spread spread = Spread::one;
  static HWY_INLINE Words finish(Words sum) {
    return kElements == MatrixBlock::Elements::bf16 ? sum
                                                    : hn::ConvertTo(DF(), hn::BitCast(DI(), sum));
  }
};

template <MatrixBlock::Elements kElements, int kVectors>
void multiply_on_unit(Tile& tile) {
  alignas(64) float sums[MatrixBlock::kMostRows][MatrixBlock::kMostLanes];
  tile.matrix_unit->multiply(
      {.elements = kElements,
       .rows = tile.rows,
       .row_stride = tile.row_stride,
       .row_count = tile.row_count,
       .row_bytes = tile.steps * kWordBytes - (-tile.ragged_bytes & (kWordBytes - 1)),
       .lanes = tile.lanes,
       .lane_step = tile.lane_step,
       .lane_count = tile.lane_count,
       .sums = sums,
       .sum_stride = sizeof sums[0]},
      [&] { tile.next_rows.take_turn(), tile.next_lanes.take_turn(); });
  const Tile unaliased = tile;
  for (int64_t r = 0; r < unaliased.row_count; ++r) {
    Words row[1][kVectors];
    for (int v = 0; v < kVectors; ++v) row[0][v] = hn::Load(DF(), sums[r] + v * kLanes);
    store_sums<UnitSums<kElements>>(unaliased, r, row);
  }
}

template <MatrixBlock::Elements kElements>
constexpr KernelsByWidth kByWidth = {multiply_on_unit<kElements, 1>, multiply_on_unit<kElements, 2>,
                                     multiply_on_unit<kElements, 3>,
                                     multiply_on_unit<kElements, 4>};

const KernelsByWidth& target_unit_kernels(Arithmetic arithmetic) {
  using enum MatrixBlock::Elements;
  return arithmetic == Arithmetic::bf16_pairs         ? kByWidth<bf16>
         : arithmetic == Arithmetic::u8_rows_s8_lanes ? kByWidth<u8_rows>
                                                      : kByWidth<s8_rows>;
}

}  // namespace
}  // namespace plait::cpu::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::matmul {

const KernelsByWidth& matrix_unit_kernels(Isa isa, Arithmetic arithmetic) {
  return PLAIT_DISPATCH(isa, target_unit_kernels)(arithmetic);
}

}  // namespace plait::cpu::matmul
#endif
