// How attention's queries are divided. A unit is all the queries that read one K and V: its rows
// count through the queries of each head of a group.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/attention/primitives.hpp"
#include "base/operand.hpp"

namespace plait::cpu::attention {

using Index = std::array<int64_t, sizeof(AxisSet) * 8>;

struct Span {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  Span operator&(Span other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  // The smallest span that covers both.
  Span operator|(Span other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
};

struct Geometry {
  // `shared_axes` are the batch axes along which K and V repeat.
  Geometry(const Dims& query_shape, int64_t key_count, AxisSet shared_axes, int64_t lanes);

  int64_t rows() const { return heads * head_rows; }
  // Blocks have at most kBlockVectors vectors of rows. The latest queries come first, because a
  // causal mask leaves them the most keys.
  Span block(int64_t index) const;
  Index origin_of(int64_t unit) const;

  Dims shape;
  int64_t keys, lanes;
  // With a single query, a group's heads take its place on the row axis.
  int last_axis, row_axis, head_axis = -1;
  int inner_unit_axis = -1;  // The one that changes from a unit to the next.
  int64_t head_rows, heads = 1, units = 1, blocks;

 private:
  // Heads with few rows are run together, to fill the vectors.
  bool blocks_span_heads() const { return head_rows < kBlockVectors * lanes; }
};

// A tile that stands for some rows of a unit, and for columns (keys or channels) of each.
struct Patch {
  Span rows;
  int64_t first_column;
  Tile tile;
  bool rows_in_lanes;

  int64_t columns() const { return rows_in_lanes ? tile.rows : tile.lanes; }
  Patch on(float* data) const {
    return {rows, first_column, {data, tile.stride, tile.rows, tile.lanes}, rows_in_lanes};
  }
};

// One unit of one execution.
class Site {
 public:
  Site(const Geometry& geometry, const Primitives& simd, BufferTable buffers, int64_t unit)
      : geometry(geometry), simd(simd), buffers(buffers), index(geometry.origin_of(unit)) {}

  // Calls visit(position in `rows`, count) for each run of rows within one head, with `index` at
  // the run's first row and at `column`.
  template <class Visit>
  void for_each_run(Span rows, int64_t column, const Visit& visit) {
    index[geometry.last_axis] = column;
    for (int64_t row = rows.begin; row < rows.end;) {
      const int64_t head = geometry.heads == 1 ? 0 : row / geometry.head_rows;
      if (geometry.head_axis >= 0) index[geometry.head_axis] = head;
      index[geometry.row_axis] = row - head * geometry.head_rows;
      const int64_t count = std::min(rows.end, (head + 1) * geometry.head_rows) - row;
      visit(row - rows.begin, count);
      row += count;
    }
  }

  // The same, with each run's part of the tile.
  template <class Visit>
  void for_each_part(const Patch& patch, const Visit& visit) {
    const Tile& tile = patch.tile;
    for_each_run(patch.rows, patch.first_column, [&](int64_t at, int64_t count) {
      visit(patch.rows_in_lanes ? Tile{tile.data + at, tile.stride, tile.rows, count}
                                : tile.part(at, count));
    });
  }

  // The elements of a [..., Sq, columns] operand from `index` on, a query to a row.
  Strided at_index(const Operand& operand) const;
  // The elements of a [..., Skv, columns] operand from `key` on, a key to a row.
  Strided at_key(const Operand& operand, int64_t key) const;

  void fetch(const Operand& from, const Patch& to);
  void store(const Patch& from, const Operand& to);
  // Notes that these rows and columns of a [..., Sq, columns] operand are needed soon.
  void announce(const Operand& operand, Span rows, Span columns, Lookahead& ahead);

  const Geometry& geometry;
  const Primitives& simd;
  const BufferTable buffers;
  Index index;
};

// Adds `rows` by `lanes` elements to the lookahead, if they are contiguous either way.
void announce(const Strided& at, int64_t rows, int64_t lanes, Lookahead& ahead);

inline const std::byte* address_of(const Strided& at) {
  return at.base + (at.offset * bits_of(at.dtype) >> 3);
}

}  // namespace plait::cpu::attention
