#include "backends/cpu/attention/kv_reader.hpp"

#include <cstring>

namespace plait::cpu::attention {

int64_t padded_stride(int64_t lanes) { return (ceil_div(lanes, 16) | 1) * 16; }

Factor narrow_rows(const Primitives& simd, const Tile& tile) {
  auto* bytes = reinterpret_cast<std::byte*>(tile.data);
  simd.store(tile, {bytes, DType::bf16, 0, tile.stride * 2, 1});
  for (int64_t r = 0; tile.lanes % 2 != 0 && r < tile.rows; ++r) {
    std::memset(bytes + r * tile.stride * 4 + tile.lanes * 2, 0, 2);
  }
  return factor(tile);
}

void KvReader::set_groups(const ir::KvGroups& groups, std::span<const Operand> parameters) {
  groups_ = groups;
  scales_ = parameters[0];
  zero_points_ = parameters[1];
}

void KvReader::reserve(int64_t keys, Carver& slot) {
  stride_ = padded_stride(depth());
  tile_offset_ = slot.take(keys * stride_ * 4);
  if (!groups_) return;
  const int64_t bytes = (groups_->keys == 1 ? keys : 1) * scales_.shape.back() * 4;
  scales_offset_ = slot.take(bytes);
  zero_points_offset_ = slot.take(bytes);
}

void KvReader::reserve_rows_of_key_pairs(int64_t keys, Carver& slot) {
  pairs_stride_ = padded_stride(ceil_div(keys, 2));
  pairs_offset_ = slot.take(depth() * pairs_stride_ * 4);
}

AxisSet KvReader::repeating_axes() const {
  AxisSet axes = 0;
  for (int axis = 0; axis < data_.rank() - 2; ++axis) {
    const bool same_groups =
        !groups_ || (scales_.strides[axis] == 0 && zero_points_.strides[axis] == 0);
    if (data_.strides[axis] == 0 && same_groups) axes |= axis_bit(axis);
  }
  return axes;
}

Factor KvReader::in_place(const Site& site, int64_t key) const {
  const Strided at = site.at_key(data_, key);
  const int64_t size = bits_of(at.dtype) / 8;
  return {address_of(at), at.row_stride * size, at.lane_stride * size};
}

Tile KvReader::expand(const Site& site, Span keys, std::byte* slot) const {
  const Primitives& simd = site.simd;
  const Tile tile{floats_at(slot, tile_offset_), stride_, keys.size(), depth()};
  for (int64_t r = 0; depth() % simd.lanes != 0 && r < tile.rows; ++r) {
    std::memset(tile.row(r) + depth() / 16 * 16, 0, 64);
  }
  if (!groups_) {
    simd.fetch(site.at_key(data_, keys.begin), tile);
    return tile;
  }
  float *scales = floats_at(slot, scales_offset_), *zeros = floats_at(slot, zero_points_offset_);
  const int64_t count = scales_.shape.back();
  const bool per_key = groups_->keys == 1;
  for (int64_t key = keys.begin; key < keys.end;) {
    const int64_t group = key / groups_->keys;
    const int64_t rows =
        (per_key ? keys.end : std::min(keys.end, (group + 1) * groups_->keys)) - key;
    simd.fetch(site.at_key(scales_, group), {scales, count, per_key ? rows : 1, count});
    simd.fetch(site.at_key(zero_points_, group), {zeros, count, per_key ? rows : 1, count});
    simd.dequantise(site.at_key(data_, key), {scales, zeros, per_key ? count : 0, groups_->depth},
                    tile.part(key - keys.begin, rows));
    key += rows;
  }
  if (groups_->rounded_to != DType::f32) simd.round(tile, groups_->rounded_to);
  return tile;
}

Factor KvReader::channel_pairs(const Site& site, Span keys, std::byte* slot) const {
  if (has_rows_of(DType::bf16) && depth() % 2 == 0) {
    return {in_place(site, keys.begin).data, key_stride() * 2};
  }
  return narrow_rows(site.simd, expand(site, keys, slot));
}

Factor KvReader::key_pairs(const Site& site, Span keys, std::byte* slot) const {
  const Tile tile = expand(site, keys, slot);
  site.simd.pair_rows(tile, tile.data);
  if (!site.simd.matrix_unit) return factor(tile).transposed();
  const Tile rows{floats_at(slot, pairs_offset_), pairs_stride_};
  site.simd.store(tile.part(0, ceil_div(tile.rows, 2)), strided(rows).transposed());
  return factor(rows);
}

}  // namespace plait::cpu::attention
