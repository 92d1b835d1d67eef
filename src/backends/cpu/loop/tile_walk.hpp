// Counts through the tiles of a loop along some of its axes, and moves the operands' places.
#pragma once

#include <algorithm>

#include "backends/cpu/loop/loop_nest.hpp"

namespace plait::cpu {

// The current tile.
struct TilePosition {
  Place* places;
  int64_t rows, lanes;
};

class TileWalk {
 public:
  // Along the reduced axes, or along the others.
  TileWalk(const LoopNest& nest, bool reduced) {
    const Tiling& tiling = nest.tiling;
    for (int axis = static_cast<int>(nest.shape.size()); axis-- > 0;) {
      const int64_t side = tiling.side(axis);
      if (nest.shape[axis] <= side || contains(tiling.reduced_axes, axis) != reduced) continue;
      Wheel wheel{nest.shape[axis], side, ceil_div(nest.shape[axis], side)};
      if (axis == tiling.row_axis) wheel.size = &TilePosition::rows;
      if (axis == tiling.lane_axis) wheel.size = &TilePosition::lanes;
      for (const Operand& operand : nest.operands)
        wheel.moves.push_back(operand.strides[axis] * side * place_units(operand));
      count_ *= wheel.count;
      wheels_.insert(axis == nest.first_walked_axis ? wheels_.begin() : wheels_.end(),
                     std::move(wheel));
    }
  }

  int64_t count() const { return count_; }
  // How far an operand usually moves from one tile to the next.
  int64_t usual_move(int place) const { return wheels_.empty() ? 0 : wheels_[0].moves[place]; }

  // Calls `visit` at each tile of share number `share` of `shares`. `position` is at the first
  // tile of all before and after.
  template <class Visit>
  void for_share(int64_t share, int64_t shares, TilePosition& position, const Visit& visit) const {
    if (wheels_.empty()) return visit();
    const size_t wheels = wheels_.size();
    int64_t index[8 * sizeof(AxisSet)], tile = count_ * share / shares;
    std::fill_n(index, wheels, 0);
    for (int64_t rest = tile, w = 0; rest > 0; rest /= wheels_[w++].count)
      wheels_[w].turn(index[w], rest % wheels_[w].count, position);
    for (const int64_t end = count_ * (share + 1) / shares; tile < end; ++tile) {
      visit();
      for (size_t w = 0; w < wheels; ++w) {
        wheels_[w].turn(index[w], index[w] + 1 < wheels_[w].count ? index[w] + 1 : 0, position);
        if (index[w] != 0) break;
      }
    }
    for (size_t w = 0; w < wheels; ++w) wheels_[w].turn(index[w], 0, position);
  }

 private:
  struct Wheel {
    int64_t extent, side, count;
    int64_t TilePosition::* size = nullptr;  // If the axis is one of the tile's.
    Dims moves;                              // For each operand.

    void turn(int64_t& index, int64_t to, TilePosition& position) const {
      for (size_t i = 0; i < moves.size(); ++i) position.places[i].at += (to - index) * moves[i];
      index = to;
      if (size) position.*size = std::min(side, extent - to * side);
    }
  };

  std::vector<Wheel> wheels_;  // The fastest first.
  int64_t count_ = 1;
};

}  // namespace plait::cpu
