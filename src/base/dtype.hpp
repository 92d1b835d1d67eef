// Element types, and scalar access to memory that holds them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace plait {

enum class DType : uint8_t { f32, bf16, f16, f8_e4m3, f8_e5m2, s64, s32, s8, u8, s4, u4, boolean };

std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);
inline void append_text(std::string& out, DType dtype) { out += name_of(dtype); }

constexpr bool is_real(DType dtype) { return dtype <= DType::f8_e5m2; }
constexpr bool is_integer(DType dtype) { return !is_real(dtype) && dtype != DType::boolean; }

constexpr int bits_of(DType dtype) {
  constexpr int kBits[] = {32, 16, 16, 8, 8, 64, 32, 8, 8, 4, 4, 8};
  return kBits[static_cast<int>(dtype)];
}

// The bytes that `count` consecutive elements take. Two 4-bit elements share a byte, the first in
// its low half.
constexpr int64_t bytes_of(DType dtype, int64_t count) { return (count * bits_of(dtype) + 7) / 8; }

// The finite range of a type.
double lowest_of(DType dtype);
double highest_of(DType dtype);
// The distance from 1 to the next value of a real type; 0 for the others.
double epsilon_of(DType dtype);

// Element `index` (which may be negative) of the array at `data`.
double load_real(const void* data, DType dtype, int64_t index);
int64_t load_integer(const void* data, DType dtype, int64_t index);

// Rounds to nearest even for real types, where f8 saturates. Truncates and saturates for integer
// types, where NaN gives 0.
void store_real(void* data, DType dtype, int64_t index, double value);
// Wraps for integer types.
void store_integer(void* data, DType dtype, int64_t index, int64_t value);

// The value that storing and loading `value` gives.
double round_to(DType dtype, double value);

}  // namespace plait
