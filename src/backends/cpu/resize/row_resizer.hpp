// The pass along a row. Wide rows are cut into strips, each resized on its own.
#pragma once

#include <vector>

#include "backends/cpu/resize/routines.hpp"
#include "ir/resize_taps.hpp"

namespace plait::cpu::resize {

// Where the elements of a source row lie, relative to channel 0 of pixel 0.
struct RowLayout {
  int64_t channels, pixel_stride, channel_stride;
};

class RowResizer {
 public:
  struct Strip {
    int64_t first_pixel, pixels;        // Of the result.
    int64_t source_start, source_size;  // The part of a source row that it reads, gaps included.
    size_t first_run, end_run;
  };

  // `rows` is how many there are to resize. Results are dense, and if `prefer_planar` have the
  // channels outermost where that costs nothing.
  RowResizer(ir::Taps taps, const RowLayout& source, int64_t rows, bool prefer_planar,
             const Routines& routines);

  // The cycles that one row takes, roughly.
  static double cost(const ir::Taps& taps, const RowLayout& source, int64_t rows, int64_t lanes);

  const std::vector<Strip>& strips() const { return strips_; }
  bool planar() const { return planar_; }
  int64_t group() const { return group_; }  // The rows that run() takes at once.
  // The floats between two rows. They leave room for whole vectors.
  int64_t source_pitch() const { return source_pitch_; }
  int64_t result_pitch() const { return result_pitch_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t table_bytes() const;

  void run(const Strip& strip, const float* source, float* result, std::byte* scratch) const;

 private:
  // A part of a strip whose transposed source fits in L1.
  struct Run {
    int64_t source_start, source_size, result_start, blocks;
    size_t first_width, first_tap;
  };

  int64_t source_offset(int64_t pixel, int64_t channel) const {
    return pixel * source_.pixel_stride + channel * source_.channel_stride;
  }
  Strip strip_of(int64_t first_pixel, int64_t pixels) const;
  void add_runs(Strip& strip);

  ir::Taps taps_;
  RowLayout source_;
  Routines routines_;
  int64_t group_;
  bool planar_;
  int64_t source_pitch_ = 0, result_pitch_ = 0, scratch_bytes_ = 0;
  std::vector<Strip> strips_;
  std::vector<Run> runs_;
  std::vector<int32_t> widths_;
  std::vector<AcrossRows::Tap> table_;
};

}  // namespace plait::cpu::resize
