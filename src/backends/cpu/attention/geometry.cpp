#include "backends/cpu/attention/geometry.hpp"

namespace plait::cpu::attention {

Geometry::Geometry(const Dims& query_shape, int64_t key_count, AxisSet shared_axes, int64_t lanes)
    : shape(query_shape),
      keys(key_count),
      lanes(lanes),
      last_axis(static_cast<int>(shape.size()) - 1),
      row_axis(last_axis - 1) {
  for (int axis = last_axis - 2; axis >= 0; --axis) {
    const bool shared = contains(shared_axes, axis) && shape[axis] > 1;
    if (shared && shape[row_axis] == 1) {
      row_axis = axis;
    } else if (shared && head_axis < 0) {
      head_axis = axis;
      heads = shape[axis];
    } else {
      if (units == 1 && shape[axis] > 1) inner_unit_axis = axis;
      units *= shape[axis];
    }
  }
  head_rows = shape[row_axis];
  const int64_t block_rows = kBlockVectors * lanes;
  blocks =
      blocks_span_heads() ? ceil_div(rows(), block_rows) : heads * ceil_div(head_rows, block_rows);
}

Span Geometry::block(int64_t index) const {
  const int64_t series = blocks_span_heads() ? 1 : heads;
  const int64_t length = rows() / series, count = blocks / series;
  const auto start = [&](int64_t position) {
    const int64_t row = position * kBlockVectors * lanes;
    // A block of one vector is slow, so it takes another from its neighbour.
    const bool thin = position > 0 && position == count - 1 && length - row <= lanes;
    return index % series * length + std::min(length, thin ? row - lanes : row);
  };
  const int64_t position = count - 1 - index / series;
  return {start(position), start(position + 1)};
}

Index Geometry::origin_of(int64_t unit) const {
  Index origin{};
  for (int axis = last_axis - 2; axis >= 0 && unit > 0; --axis) {
    if (axis == row_axis || axis == head_axis) continue;
    origin[axis] = unit % shape[axis];
    unit /= shape[axis];
  }
  return origin;
}

Strided Site::at_index(const Operand& operand) const {
  int64_t offset = operand.offset;
  for (int axis = 0; axis <= geometry.last_axis; ++axis) {
    offset += index[axis] * operand.strides[axis];
  }
  return {buffers[operand.buffer], operand.dtype, offset, operand.strides[geometry.row_axis],
          operand.strides.back()};
}

Strided Site::at_key(const Operand& operand, int64_t key) const {
  const int key_axis = geometry.last_axis - 1;
  int64_t offset = operand.offset + key * operand.strides[key_axis];
  for (int axis = 0; axis < key_axis; ++axis) {
    if (axis != geometry.row_axis && axis != geometry.head_axis) {
      offset += index[axis] * operand.strides[axis];
    }
  }
  return {buffers[operand.buffer], operand.dtype, offset, operand.strides[key_axis],
          operand.strides.back()};
}

void Site::fetch(const Operand& from, const Patch& to) {
  for_each_part(to, [&](const Tile& part) {
    simd.fetch(to.rows_in_lanes ? at_index(from).transposed() : at_index(from), part);
  });
}

void Site::announce(const Operand& operand, Span rows, Span columns, Lookahead& ahead) {
  for_each_run(rows, columns.begin, [&](int64_t, int64_t count) {
    attention::announce(at_index(operand), count, columns.size(), ahead);
  });
}

void announce(const Strided& at, int64_t rows, int64_t lanes, Lookahead& ahead) {
  if (at.lane_stride == 1) {
    ahead.add(address_of(at), rows, bytes_of(at.dtype, lanes), bytes_of(at.dtype, at.row_stride));
  } else if (at.row_stride == 1) {
    ahead.add(address_of(at), lanes, bytes_of(at.dtype, rows), bytes_of(at.dtype, at.lane_stride));
  }
}

void Site::store(const Patch& from, const Operand& to) {
  for_each_part(from, [&](const Tile& part) {
    simd.store(part, from.rows_in_lanes ? at_index(to).transposed() : at_index(to));
  });
}

}  // namespace plait::cpu::attention
