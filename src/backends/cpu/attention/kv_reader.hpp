// Reads tiles of K or V: in place where the products can, and otherwise expanded into scratch.
#pragma once

#include <optional>
#include <span>

#include "backends/cpu/attention/geometry.hpp"
#include "backends/cpu/kernel.hpp"
#include "ir/attention_op.hpp"

namespace plait::cpu::attention {

class KvReader {
 public:
  explicit KvReader(const Operand& data) : data_(data) {}
  // `parameters` are the scale and the zero point.
  void set_groups(const ir::KvGroups& groups, std::span<const Operand> parameters);
  // Takes the scratch memory for expanding up to `keys` keys at a time.
  void reserve(int64_t keys, Carver& slot);
  void reserve_rows_of_key_pairs(int64_t keys, Carver& slot);

  const Operand& operand() const { return data_; }
  int64_t depth() const { return data_.shape.back(); }
  int64_t key_stride() const { return data_.strides[data_.rank() - 2]; }
  // Whether the values are reals of 16 bits or more that need no scaling.
  bool is_plain() const { return !groups_ && data_.dtype <= DType::f16; }
  bool has_rows_of(DType dtype) const {
    return is_plain() && data_.dtype == dtype && data_.strides.back() == 1;
  }
  // The batch axes along which nothing changes.
  AxisSet repeating_axes() const;

  void announce(const Site& site, Span keys, Lookahead& ahead) const {
    if (!keys.empty())
      attention::announce(site.at_key(data_, keys.begin), keys.size(), depth(), ahead);
  }
  Factor in_place(const Site& site, int64_t key) const;
  // f32 rows, with zeros up to a whole vector.
  Tile expand(const Site& site, Span keys, std::byte* slot) const;
  // Words that hold two neighbouring channels in bf16, a key to a row.
  Factor channel_pairs(const Site& site, Span keys, std::byte* slot) const;
  // Words that hold one channel of two neighbouring keys in bf16, a channel to a row. For a matrix
  // unit the rows are contiguous, which takes the room of reserve_rows_of_key_pairs().
  Factor key_pairs(const Site& site, Span keys, std::byte* slot) const;

 private:
  Operand data_, scales_, zero_points_;
  std::optional<ir::KvGroups> groups_;
  int64_t stride_ = 0, tile_offset_ = 0, scales_offset_ = 0, zero_points_offset_ = 0;
  int64_t pairs_stride_ = 0, pairs_offset_ = 0;
};

// A row length for `lanes` floats that spreads a column over the sets of the cache.
int64_t padded_stride(int64_t lanes);

// Rounds each row to bf16 in place, with a zero after an odd count.
Factor narrow_rows(const Primitives& simd, const Tile& tile);

inline float* floats_at(std::byte* base, int64_t offset) {
  return reinterpret_cast<float*>(base + offset);
}

}  // namespace plait::cpu::attention
