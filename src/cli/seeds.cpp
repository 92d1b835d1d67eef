#include "seeds.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "buffer.hpp"

namespace plait::cli {
namespace {

// Converting a value is slow, so a large tensor is drawn from this many converted ones.
constexpr int64_t kPaletteSize = 1 << 16;

template <class Word>
void draw(const Tensor& palette, const Tensor& tensor, std::mt19937_64& random) {
  const auto* from = static_cast<const Word*>(palette.data);
  const int64_t choices = palette.bytes / sizeof(Word), count = tensor.bytes / sizeof(Word);
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; ++i, bits >>= 16) {
    if (i % 4 == 0) bits = random();
    static_cast<Word*>(tensor.data)[i] = from[count <= choices ? i : bits & (choices - 1)];
  }
}

Buffer make_palette(plait_dtype dtype, int64_t count, const Role& role, std::mt19937_64& random) {
  const auto unit = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  std::vector<float> values(count);
  for (float& value : values) {
    const double low = std::round(role.low), levels = std::round(role.high) - low + 1;
    if (unit() < role.masked_share) {
      value = role.masked;
    } else if (role.low == role.high) {
      value = role.low;
    } else {
      value = is_real(dtype) ? std::lerp(role.low, role.high, unit())
                             : low + std::floor(levels * unit());
    }
  }
  Buffer palette(dtype, 1, &count);
  copy_tensor({values.data(), 4 * count, PLAIT_F32, 1, &count}, palette.tensor());
  return palette;
}

void set_first_of_each_row(const Tensor& tensor, float value) {
  std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.rank), zeros(tensor.rank);
  if (tensor.rank > 0) shape.back() = 1;
  Tensor column = tensor;
  column.shape = shape.data();
  copy_tensor({&value, sizeof value, PLAIT_F32, tensor.rank, shape.data(), zeros.data()}, column);
}

}  // namespace

void fill_seeded(const Tensor& tensor, const Role& role, uint64_t seed) {
  if (tensor.bytes == 0) return;
  std::mt19937_64 random(seed);
  const int64_t width = span_bytes({.dtype = tensor.dtype});
  const int64_t count = std::min(tensor.bytes / width, kPaletteSize) << is_nibble(tensor.dtype);
  const Buffer palette = make_palette(tensor.dtype, count, role, random);
  const auto fill = width == 1   ? draw<uint8_t>
                    : width == 2 ? draw<uint16_t>
                    : width == 4 ? draw<uint32_t>
                                 : draw<uint64_t>;
  fill(palette.tensor(), tensor, random);
  if (role.masked_share > 0) set_first_of_each_row(tensor, std::midpoint(role.low, role.high));
}

}  // namespace plait::cli
