#include "base/dtype.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>

namespace plait {
namespace {

struct Facts {
  std::string_view name;
  double lowest, highest;
  int mantissa_bits = 0, exponent_bias = 0;
};

constexpr Facts kFacts[] = {{"f32", -FLT_MAX, FLT_MAX, 23, 127},
                            {"bf16", -0x1.FEp127, 0x1.FEp127, 7, 127},
                            {"f16", -65504, 65504, 10, 15},
                            {"f8_e4m3", -448, 448, 3, 7},
                            {"f8_e5m2", -57344, 57344, 2, 15},
                            {"s64", -0x1p63, 0x1p63 - 1024},
                            {"s32", INT32_MIN, INT32_MAX},
                            {"s8", -128, 127},
                            {"u8", 0, 255},
                            {"s4", -8, 7},
                            {"u4", 0, 15},
                            {"boolean", 0, 1}};

const Facts& facts(DType dtype) { return kFacts[static_cast<int>(dtype)]; }

template <class T>
T read(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <class T>
void write(void* data, int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * int64_t{sizeof(T)}, &value, sizeof(T));
}

double power_of_two(int exponent) { return std::bit_cast<double>(int64_t{exponent + 1023} << 52); }

// The narrow real types share IEEE's layout, except that f8_e4m3 has no infinity and one NaN.
double decode(DType dtype, uint32_t code) {
  const Facts& type = facts(dtype);
  const uint32_t sign = 1U << (bits_of(dtype) - 1), unit = 1U << type.mantissa_bits;
  const uint32_t mantissa = code & (unit - 1);
  const int exponent = static_cast<int>((code & (sign - 1)) >> type.mantissa_bits);
  double magnitude = (exponent ? unit + mantissa : mantissa) *
                     power_of_two(std::max(exponent, 1) - type.exponent_bias - type.mantissa_bits);
  if (magnitude > type.highest) magnitude = mantissa ? NAN : INFINITY;
  return code & sign ? -magnitude : magnitude;
}

uint32_t encode(DType dtype, double value) {
  const Facts& type = facts(dtype);
  const uint32_t sign = 1U << (bits_of(dtype) - 1), unit = 1U << type.mantissa_bits;
  if (std::isnan(value)) return sign - 1;
  const double magnitude = std::min(std::abs(value), type.highest * (bits_of(dtype) == 8 ? 1 : 2));
  const int exponent = std::max(static_cast<int>(std::bit_cast<int64_t>(magnitude) >> 52) - 1023,
                                1 - type.exponent_bias);
  // A mantissa that rounds up to the next power of two carries into the exponent.
  const double scaled = magnitude * power_of_two(type.mantissa_bits - exponent);
  uint32_t code = (exponent + type.exponent_bias - 1) * unit + std::lrint(scaled);
  if (bits_of(dtype) != 8) code = std::min(code, sign - unit);
  return code | (std::signbit(value) ? sign : 0);
}

}  // namespace

std::string_view name_of(DType dtype) { return facts(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kFacts, name, &Facts::name);
  if (found == std::end(kFacts)) return std::nullopt;
  return static_cast<DType>(found - kFacts);
}

double lowest_of(DType dtype) { return facts(dtype).lowest; }
double highest_of(DType dtype) { return facts(dtype).highest; }
double epsilon_of(DType dtype) {
  return is_real(dtype) ? power_of_two(-facts(dtype).mantissa_bits) : 0;
}

double load_real(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::f32) return read<float>(data, index);
  if (!is_real(dtype)) return static_cast<double>(load_integer(data, dtype, index));
  return decode(dtype,
                bits_of(dtype) == 8 ? read<uint8_t>(data, index) : read<uint16_t>(data, index));
}

int64_t load_integer(const void* data, DType dtype, int64_t index) {
  switch (dtype) {
    case DType::s64:
      return read<int64_t>(data, index);
    case DType::s32:
      return read<int32_t>(data, index);
    case DType::s8:
      return read<int8_t>(data, index);
    case DType::u8:
      return read<uint8_t>(data, index);
    case DType::boolean:
      return read<uint8_t>(data, index) != 0;
    case DType::s4:
    case DType::u4: {
      const int nibble = (read<uint8_t>(data, index >> 1) >> (index & 1) * 4) & 15;
      return dtype == DType::s4 ? (nibble ^ 8) - 8 : nibble;
    }
    default:
      return static_cast<int64_t>(round_to(DType::s64, load_real(data, dtype, index)));
  }
}

void store_real(void* data, DType dtype, int64_t index, double value) {
  if (dtype == DType::f32) {
    write(data, index, static_cast<float>(value));
  } else if (dtype == DType::boolean) {
    write<uint8_t>(data, index, value != 0);
  } else if (is_integer(dtype)) {
    const double clamped = std::clamp(value, lowest_of(dtype), highest_of(dtype));
    store_integer(data, dtype, index, std::isnan(value) ? 0 : static_cast<int64_t>(clamped));
  } else if (bits_of(dtype) == 8) {
    write<uint8_t>(data, index, encode(dtype, value));
  } else {
    write<uint16_t>(data, index, encode(dtype, value));
  }
}

void store_integer(void* data, DType dtype, int64_t index, int64_t value) {
  if (!is_integer(dtype)) {
    store_real(data, dtype, index, static_cast<double>(value));
  } else if (bits_of(dtype) == 64) {
    write(data, index, value);
  } else if (bits_of(dtype) == 32) {
    write<uint32_t>(data, index, value);
  } else if (bits_of(dtype) == 8) {
    write<uint8_t>(data, index, value);
  } else {
    const int shift = (index & 1) * 4;
    const int other = read<uint8_t>(data, index >> 1) & (0xF0 >> shift);
    write<uint8_t>(data, index >> 1, other | (value & 15) << shift);
  }
}

double round_to(DType dtype, double value) {
  int64_t element = 0;
  store_real(&element, dtype, 0, value);
  return load_real(&element, dtype, 0);
}

}  // namespace plait
