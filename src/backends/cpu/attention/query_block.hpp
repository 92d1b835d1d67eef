// A block of queries that lie across the lanes of a few vectors, and the scores that it needs.
#pragma once

#include <cstring>

#include "backends/cpu/attention/modifier.hpp"

namespace plait::cpu::attention {

struct QueryBlock {
  Span rows;
  KeyRanges ranges;
  // The two halves of the rows and their live keys, which differ along a causal mask's diagonal.
  Span halves[2], keys[2];

  // With `skips` false, every key counts as live.
  void start(Span block_rows, const Modifier::Bound& modifier, const Geometry& geometry,
             bool skips) {
    rows = block_rows;
    modifier.find_ranges(rows, ranges);
    const int64_t middle = std::min(rows.end, rows.begin + kBlockVectors / 2 * geometry.lanes);
    halves[0] = {rows.begin, middle}, halves[1] = {middle, rows.end};
    for (int i = 0; i < 2; ++i) {
      keys[i] = skips ? modifier.live_keys(ranges, halves[i]) : Span{0, geometry.keys};
    }
  }

  Span live_keys() const { return keys[0] | keys[1]; }

  // Calls visit(rows, keys) on rectangles that cover the live scores within `tile`. Each starts an
  // even number of keys into the tile, as bf16 pairs need.
  template <class Visit>
  void for_each_piece(Span tile, const Visit& visit) const {
    const auto within = [&](Span live) {
      live = live & tile;
      if (live.empty()) return Span{};
      return Span{live.begin - (live.begin - tile.begin) % 2,
                  std::min(tile.end, live.end + (live.end - tile.begin) % 2)};
    };
    const Span own[] = {within(keys[0]), within(keys[1])};
    Span shared = own[0] & own[1];
    const Span whole = own[0] | own[1];
    if (rows.size() == halves[0].size() || whole.size() - shared.size() < kWorthSkipping) {
      shared = whole;
    }
    if (!shared.empty()) visit(rows, shared);
    for (int i = 0; i < 2; ++i) {
      const Span before = shared.empty() ? own[i] : own[i] & Span{0, shared.begin};
      const Span after = shared.empty() ? Span{} : own[i] & Span{shared.end, tile.end};
      if (!before.empty()) visit(halves[i], before);
      if (!after.empty()) visit(halves[i], after);
    }
  }

 private:
  static constexpr int64_t kWorthSkipping = 16;
};

// Reads a [..., Sq, columns] operand with the block's queries across the lanes, and zeros in the
// lanes past them.
inline Tile fetch_across_lanes(Site& site, const Operand& operand, Span rows, float* to) {
  const Tile tile{to, kBlockVectors * site.simd.lanes, operand.shape.back(), rows.size()};
  if (rows.size() % site.simd.lanes != 0) std::memset(to, 0, tile.rows * tile.stride * 4);
  site.fetch(operand, {rows, 0, tile, true});
  return tile;
}

}  // namespace plait::cpu::attention
