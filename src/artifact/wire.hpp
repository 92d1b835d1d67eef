// The numbers, strings and lists that an artifact's description is made of.
#pragma once

#include <string>
#include <string_view>

#include "base/dims.hpp"
#include "base/error.hpp"

namespace plait::artifact {

class Writer {
 public:
  // LEB128.
  void put_unsigned(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
    bytes += static_cast<char>(value);
  }
  // Zigzag, so that small negative numbers are short too.
  void put_signed(int64_t value) { put_unsigned(static_cast<uint64_t>(value) << 1 ^ value >> 63); }
  template <class Number>
  void put_fixed(Number value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void put_string(std::string_view value) {
    put_unsigned(value.size());
    bytes += value;
  }
  void put_dims(const Dims& values) {
    put_unsigned(values.size());
    for (const int64_t value : values) put_signed(value);
  }

  std::string bytes;
};

// Never reads past its end, and never reports more items than there are bytes left.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  uint64_t get_unsigned() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = get_fixed<uint8_t>();
      value |= static_cast<uint64_t>(byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    fail(ErrorKind::invalid_input, "a number has more than 64 bits");
  }
  int64_t get_signed() {
    const uint64_t value = get_unsigned();
    return static_cast<int64_t>(value >> 1 ^ (0 - (value & 1)));
  }
  uint64_t get_below(uint64_t limit, std::string_view what) {
    const uint64_t value = get_unsigned();
    require(value < limit, what, " is ", value, ", but must be below ", limit);
    return value;
  }
  size_t get_count() { return get_below(rest_.size(), "the length of a list"); }
  template <class Number>
  Number get_fixed() {
    Number value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string_view get_string() { return take(get_unsigned()); }
  Dims get_dims() {
    Dims values(get_count());
    for (int64_t& value : values) value = get_signed();
    return values;
  }
  bool at_end() const { return rest_.empty(); }

 private:
  std::string_view take(uint64_t count) {
    require(count <= rest_.size(), "the description ends in the middle of a value");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace plait::artifact
