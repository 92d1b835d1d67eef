// Decides how a stencil goes through its image: which kind of line it runs, whether it copies the
// image first, and into which boxes it cuts its result.
#pragma once

#include "backends/cpu/windows/stencil_lines.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu::windows {

class StencilCut {
 public:
  StencilCut(const Step& step, Isa isa, int nthr);

  bool stages_image() const;
  bool blocks_fill_a_vector() const;
  bool spans_width() const;
  int64_t item_count() const;
  // For one box.
  int64_t image_bytes() const;
  int64_t values_bytes() const;
  int64_t buffer_bytes() const;
  // How many lines go to the epilogue at a time.
  int64_t lines_per_store(const Epilogue& epilogue) const;

  Stencil stencil;
  Geometry geometry;
  bool counts_padding = false, backward = false;
  Operand first, output;  // The first is the image, or for a backward pass the windows' gradient.
  bool separable = false;
  bool by_planes = false;  // One channel at a time, along its rows.
  Isa line_isa;
  std::array<int64_t, kAxes> extents{};  // Of a box.
  int64_t channel_block = 0, buffered_windows = 0;
  double nanoseconds = 0;

 private:
  void describe(const Step& step);
  bool has_ready_pixels() const;
  bool suits_planes() const;
  void choose_channel_block();
  void choose_boxes(int nthr);
  bool halve_box(bool long_line);
  bool halve_backward_box();
  bool halve_backward_extent(int64_t least_overlaps);
  bool has_own_windows(int axis) const;
  int64_t most_windows(int axis) const;
  int64_t buffer_parts() const;
};

}  // namespace plait::cpu::windows
