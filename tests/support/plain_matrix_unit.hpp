// What a matrix unit computes, in plain loops, for the code round it on machines that have none.
#pragma once

#include <bit>
#include <cstring>

#include "backends/cpu/matrix_unit.hpp"

namespace plait::testing {

template <class Sum, class Row, class Lane>
void multiply_plainly(const cpu::MatrixBlock& block) {
  const auto value = []<class T>(const std::byte* at) -> Sum {
    T element;
    std::memcpy(&element, at, sizeof element);
    if constexpr (sizeof(T) == 2) {
      return std::bit_cast<float>(uint32_t{element} << 16);
    } else {
      return element;
    }
  };
  for (int64_t r = 0; r < block.row_count; ++r) {
    auto* sums = reinterpret_cast<Sum*>(static_cast<std::byte*>(block.sums) + r * block.sum_stride);
    for (int64_t lane = 0; lane < block.lane_count; ++lane) {
      Sum sum = block.accumulates ? sums[lane] : 0;
      for (int64_t at = 0; at < block.row_bytes; at += sizeof(Row)) {
        const std::byte* other = block.lanes + at / 4 * block.lane_step + lane * 4 + at % 4;
        sum += value.template operator()<Row>(block.rows + r * block.row_stride + at) *
               value.template operator()<Lane>(other);
      }
      sums[lane] = sum;
    }
  }
}

inline constexpr cpu::MatrixUnit kPlainMatrixUnit{
    [](const cpu::MatrixBlock& block, FunctionRef<void()> prefetch) {
      using enum cpu::MatrixBlock::Elements;
      prefetch();
      (block.elements == bf16      ? multiply_plainly<float, uint16_t, uint16_t>
       : block.elements == u8_rows ? multiply_plainly<int32_t, uint8_t, int8_t>
                                   : multiply_plainly<int32_t, int8_t, uint8_t>)(block);
    },
    [] {}};

}  // namespace plait::testing
