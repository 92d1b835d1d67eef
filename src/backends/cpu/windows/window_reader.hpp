// Reads an image as the matrix of its windows: one index for each output pixel, and one element of
// depth for each tap and channel. That matrix is only ever made a block at a time.
#pragma once

#include "backends/cpu/matmul/product.hpp"
#include "backends/cpu/windows/geometry.hpp"

namespace plait::cpu::windows {

// The axes that count pixels: N, D, H and W.
constexpr int kPixelAxes = 1 + kAxes;

class WindowReader final : public matmul::Reader {
 public:
  // `image` is [N, C, D, H, W]. The first `outer_axes` pixel axes lead the product's batch, and
  // the rest make up the index.
  WindowReader(const Operand& image, const ir::Conv& op, const Geometry& geometry, int outer_axes,
               Isa isa);

  bool runs_along_depth() const { return along_depth_; }
  // The channels of one tap, if they are consecutive in the depth and in memory; or else 0.
  int64_t run_depth() const { return along_depth_ ? channels_ : 0; }
  LocatedRuns locate_runs(const matmul::Source& source, const matmul::Block& block, int64_t steps,
                          matmul::DepthRun* runs) const override;
  void read(const matmul::Source& source, const matmul::Block& block, DType element,
            matmul::Rows out) const override;

 private:
  struct Line;
  struct Job;
  struct Tap {
    Range planes, rows, columns;  // Of the outputs for which it falls on the image.
    int64_t bytes;                // From a window's first.
  };

  int split_into_lines(const matmul::Source& source, const matmul::Block& block, Line* lines) const;
  std::optional<int64_t> row_offset(const Line& line, int64_t tap_d, int64_t tap_h) const;
  void read_channels(const Job& job, const Line& line, int64_t tap_row) const;
  void read_pixels(const Job& job, int64_t tap) const;

  int buffer_;
  Dims strides_;
  Geometry geometry_;
  int64_t batch_, channels_, taps_;
  int outer_axes_, pad_value_;
  bool taps_outermost_, along_depth_;
  bool rows_are_contiguous_;  // The taps along the width, with their channels, lie end to end.
  std::vector<Range> outputs_of_tap_;  // Along the width.
  std::vector<Tap> located_taps_;      // If the channels are runs.
  Range interior_;
  int64_t element_bits_;
  std::vector<std::byte> padding_;  // The channels of a pixel outside the image.
  matmul::ReadRuns widen_, copy_;
};

}  // namespace plait::cpu::windows
