#include "backends/cpu/windows/image_stager.hpp"

#include <cstdlib>

namespace plait::cpu::windows {

ImageStager::ImageStager(Operand image, Isa isa)
    : image_(std::move(image)),
      movers_(matmul::movers_of(isa)),
      widen_(movers_.reader(image_.dtype, DType::f32)) {}

Pixels ImageStager::in_place(BufferTable buffers, const Box& box) const {
  const Dims& strides = image_.strides;
  return {reinterpret_cast<float*>(buffers[image_.buffer]),
          image_.offset + box.n * strides[0] + box.channels.begin * strides[1],
          {strides[2], strides[3], strides[4]}};
}

void ImageStager::copy_planar(const std::byte* base, int64_t first, int64_t pixels,
                              int64_t channels, matmul::Rows out) const {
  constexpr int64_t kChannels = 16, kPixels = 128, kBytes = sizeof(float);
  const int64_t channel_stride = image_.strides[1], step = image_.strides[4];
  if (image_.dtype == DType::f32 && step == 1) {
    return movers_.transpose({base + first * kBytes, channel_stride * kBytes}, channels, pixels,
                             out, round_up(channels, kChannels));
  }
  alignas(64) std::byte widened[kChannels * kPixels * kBytes];
  const matmul::Rows rows{widened, kPixels * kBytes};
  for (int64_t c = 0; c < channels; c += kChannels) {
    for (int64_t p = 0; p < pixels; p += kPixels) {
      const int64_t height = std::min(kChannels, channels - c),
                    width = std::min(kPixels, pixels - p);
      widen_({base, first + c * channel_stride + p * step, channel_stride, step, height, width},
             rows);
      movers_.transpose(rows, height, width, {out[p] + c * kBytes, out.stride}, kChannels);
    }
  }
}

Pixels ImageStager::copy(BufferTable buffers, const Box& box, float* to, int64_t pixel_step) const {
  const Pixels pixels = Pixels::dense(to, box, pixel_step);
  const Dims& strides = image_.strides;
  const auto& [planes, rows, columns] = box.along;
  const std::byte* base = buffers[image_.buffer];
  const int64_t rows_at_once =
      strides[3] == columns.size() * strides[4] ? std::max<int64_t>(rows.size(), 1) : 1;
  for (int64_t d = planes.begin; d < planes.end; ++d) {
    for (int64_t h = rows.begin; h < rows.end; h += rows_at_once) {
      const int64_t first = image_.offset + box.n * strides[0] + box.channels.begin * strides[1] +
                            d * strides[2] + h * strides[3] + columns.begin * strides[4];
      const int64_t count = rows_at_once * columns.size();
      const matmul::Rows out{reinterpret_cast<std::byte*>(to + pixels.offset(d, h, columns.begin)),
                             pixel_step * int64_t{sizeof(float)}};
      if (is_planar(image_)) {
        copy_planar(base, first, count, box.channels.size(), out);
      } else {
        widen_({base, first, strides[4], 1, count, box.channels.size()}, out);
      }
    }
  }
  return pixels;
}

}  // namespace plait::cpu::windows
