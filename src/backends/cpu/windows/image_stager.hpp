// Presents a box of an image of any type and layout as f32 pixels with contiguous channels.
#pragma once

#include "backends/cpu/matmul/movers.hpp"
#include "backends/cpu/windows/geometry.hpp"

namespace plait::cpu::windows {

struct Box {
  int64_t n;
  Range channels;
  std::array<Range, kAxes> along;
};

struct Pixels {
  float* data;
  int64_t origin;  // The offset that pixel (0, 0, 0) would have.
  std::array<int64_t, kAxes> steps;

  // The box at `data`, with `pixel_step` floats for each pixel.
  static Pixels dense(float* data, const Box& box, int64_t pixel_step) {
    const int64_t row = box.along[2].size() * pixel_step, plane = box.along[1].size() * row;
    return {
        data,
        -(box.along[0].begin * plane + box.along[1].begin * row + box.along[2].begin * pixel_step),
        {plane, row, pixel_step}};
  }
  int64_t offset(int64_t d, int64_t h, int64_t w) const {
    return origin + d * steps[0] + h * steps[1] + w * steps[2];
  }
};

class ImageStager {
 public:
  // `image` is [N, C, D, H, W].
  ImageStager(Operand image, Isa isa);

  // Its `data` points to elements of the image's own type.
  Pixels in_place(BufferTable buffers, const Box& box) const;
  Pixels copy(BufferTable buffers, const Box& box, float* to, int64_t pixel_step) const;

 private:
  void copy_planar(const std::byte* base, int64_t first, int64_t pixels, int64_t channels,
                   matmul::Rows out) const;

  Operand image_;
  const matmul::Movers& movers_;
  matmul::ReadRuns widen_;
};

}  // namespace plait::cpu::windows
