// The products of attention in bf16 pairs, on a matrix unit.
#include <algorithm>

#include "backends/cpu/attention/primitives.hpp"

namespace plait::cpu::attention {
namespace {

constexpr int64_t kRows = MatrixBlock::kMostRows, kLanes = MatrixBlock::kMostLanes;

// `c` is at most one block.
void multiply_block(const Primitives& simd, const Factor& a, const Factor& b, int64_t depth,
                    const Tile& c, bool accumulates, Lookahead& ahead) {
  constexpr int kLinesPerTurn = 4;
  simd.matrix_unit->multiply({.rows = static_cast<const std::byte*>(a.data),
                              .row_stride = a.row_bytes,
                              .row_count = c.rows,
                              .row_bytes = depth * 4,
                              .lanes = static_cast<const std::byte*>(b.data),
                              .lane_step = b.row_bytes,
                              .lane_count = c.lanes,
                              .sums = c.data,
                              .sum_stride = c.stride * 4,
                              .accumulates = accumulates},
                             [&] { ahead.step<kLinesPerTurn>(ahead.countdown); });
}

}  // namespace

void Primitives::multiply_on_unit(const Factor& a, const Factor& b, int64_t depth, const Tile& c,
                                  const Finish& finish, Lookahead& ahead) const {
  const auto is_one = [](float x) { return x == 1; };
  if (finish.kind == Finish::rescale &&
      !std::all_of(finish.lane_scales, finish.lane_scales + c.lanes, is_one)) {
    scale_lanes(c, finish.lane_scales);
  }
  const bool scales_sums = finish.kind == Finish::add && finish.scale != 1;
  for (int64_t row = 0; row < c.rows; row += kRows) {
    for (int64_t lane = 0; lane < c.lanes; lane += kLanes) {
      const Tile part{c.row(row) + lane, c.stride, std::min(kRows, c.rows - row),
                      std::min(kLanes, c.lanes - lane)};
      alignas(64) float unscaled[kRows * kLanes];
      const Tile sums = scales_sums ? Tile{unscaled, kLanes, part.rows, part.lanes} : part;
      multiply_block(*this, a.from(row), b.from(0, lane), depth, sums,
                     finish.kind != Finish::store && !scales_sums, ahead);
      if (scales_sums) add_scaled(part, sums, finish.scale);
    }
  }
}

}  // namespace plait::cpu::attention
