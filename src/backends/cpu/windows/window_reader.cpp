#include "backends/cpu/windows/window_reader.hpp"

#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "backends/cpu/matmul/blocking.hpp"

namespace plait::cpu::windows {
namespace {

using matmul::Block;
using matmul::Rows;

constexpr int64_t kMostPixels = 64;  // That are read at once.

template <class Element>
void fill_column(Rows out, int64_t rows, int64_t column, Element value) {
  for (int64_t r = 0; r < rows; ++r) reinterpret_cast<Element*>(out[r])[column] = value;
}

}  // namespace

// Output pixels that differ only in their place along the width.
struct WindowReader::Line {
  int64_t position;  // Of the first, in the block.
  int64_t n, d, h;
  Range columns;
};

struct WindowReader::Job {
  const std::byte* base;
  int64_t offset;
  Range depth;
  std::span<const Line> lines;
  matmul::ReadRuns read_runs;
  int64_t element_bytes;
  int pad_byte;

  void pad(Rows to, int64_t rows, const Range& columns) const {
    if (columns.size() == 1 && element_bytes == 4)
      return fill_column(to, rows, columns.begin, 0.0F);
    if (columns.size() == 1 && element_bytes == 2)
      return fill_column(to, rows, columns.begin, uint16_t{0});
    if (columns.size() == 1 && element_bytes == 1) {
      return fill_column(to, rows, columns.begin, static_cast<uint8_t>(pad_byte));
    }
    for (int64_t r = 0; r < rows && columns.size() > 0; ++r) {
      std::memset(to[r] + columns.begin * element_bytes, pad_byte, columns.size() * element_bytes);
    }
  }

  Rows out;
};

WindowReader::WindowReader(const Operand& image, const ir::Conv& op, const Geometry& geometry,
                           int outer_axes, Isa isa)
    : buffer_(image.buffer),
      strides_(image.strides),
      geometry_(geometry),
      batch_(image.shape[0]),
      channels_(image.shape[1] / op.groups),
      taps_(element_count(op.kernel)),
      outer_axes_(outer_axes),
      pad_value_(op.pad_value),
      taps_outermost_(op.taps_outermost || taps_ == 1),
      interior_(geometry[kWidth].interior()),
      element_bits_(bits_of(image.dtype)),
      padding_(bytes_of(image.dtype, channels_), static_cast<std::byte>(op.pad_value)),
      widen_(matmul::movers_of(isa).reader(image.dtype, DType::f32)),
      copy_(matmul::movers_of(isa).reader(image.dtype,
                                          op.product.in_integers ? DType::u8 : image.dtype)) {
  along_depth_ = taps_outermost_ && channels_ > 1 && strides_[1] == 1;
  rows_are_contiguous_ = geometry[kWidth].dilation * strides_.back() == channels_;
  for (int64_t tap = 0; tap < geometry[kWidth].kernel; ++tap) {
    outputs_of_tap_.push_back(geometry[kWidth].outputs_of(tap));
  }
  const auto& [depth, height, width] = geometry;
  for (int64_t tap = 0; along_depth_ && tap < taps_; ++tap) {
    const int64_t row = tap / width.kernel;
    const int64_t d = row / height.kernel, h = row % height.kernel, w = tap % width.kernel;
    const int64_t offset = d * depth.dilation * strides_[2] + h * height.dilation * strides_[3] +
                           w * width.dilation * strides_[4];
    located_taps_.push_back({depth.outputs_of(d), height.outputs_of(h), width.outputs_of(w),
                             offset * (element_bits_ / 8)});
  }
}

int WindowReader::split_into_lines(const matmul::Source& source, const Block& block,
                                   Line* lines) const {
  const int64_t extents[kPixelAxes] = {batch_, geometry_[0].outputs, geometry_[1].outputs,
                                       geometry_[2].outputs};
  int64_t at[kPixelAxes], rest = block.index;
  for (int axis = kPixelAxes - 1; axis >= 0; --axis) {
    at[axis] = axis < outer_axes_ ? source.batch_index[axis] : rest == 0 ? 0 : rest % extents[axis];
    if (rest != 0) rest /= extents[axis];
  }
  int count = 0;
  for (int64_t position = 0; position < block.indices;) {
    const int64_t length = std::min(block.indices - position, extents[3] - at[3]);
    lines[count++] = {position, at[0], at[1], at[2], {at[3], at[3] + length}};
    position += length;
    at[3] = 0;
    for (int axis = 2; ++at[axis] == extents[axis] && axis > 0; --axis) at[axis] = 0;
  }
  return count;
}

std::optional<int64_t> WindowReader::row_offset(const Line& line, int64_t tap_d,
                                                int64_t tap_h) const {
  const int64_t d = geometry_[0].input_at(line.d, tap_d), h = geometry_[1].input_at(line.h, tap_h);
  if (d < 0 || d >= geometry_[0].inputs || h < 0 || h >= geometry_[1].inputs) return std::nullopt;
  return line.n * strides_[0] + d * strides_[2] + h * strides_[3];
}

WindowReader::LocatedRuns WindowReader::locate_runs(const matmul::Source& source,
                                                    const Block& block, int64_t steps,
                                                    matmul::DepthRun* runs) const {
  constexpr int kRows = matmul::kTileRows;
  Line lines[kRows];
  const std::span<const Line> strip(lines, split_into_lines(source, block, lines));
  const auto& [depth, height, width] = geometry_;
  const int64_t bytes = element_bits_ / 8, step = width.stride * strides_[4] * bytes;
  int64_t corners[kRows] = {};
  for (const Line& line : strip) {
    const int64_t first =
        (source.offset + line.n * strides_[0] + depth.input_at(line.d, 0) * strides_[2] +
         height.input_at(line.h, 0) * strides_[3] +
         width.input_at(line.columns.begin, 0) * strides_[4]) *
        bytes;
    for (int64_t i = 0; i < line.columns.size(); ++i) corners[line.position + i] = first + i * step;
  }

  const std::byte* image = source.buffers[buffer_];
  const std::span<const Tap> taps =
      block.depths == taps_ * channels_
          ? std::span(located_taps_)
          : std::span(located_taps_).subspan(block.depth / channels_, block.depths / channels_);
  const unsigned all = (1U << block.indices) - 1;
  const int64_t column = lines[0].columns.begin;
  // Along one line, windows are evenly spaced until a tap enters or leaves the image.
  int64_t even_end = strip.size() == 1 ? width.outputs : column;
  int64_t count = 0, step_count = 0;
  std::optional<int64_t> next_bytes;  // Where a tap would continue the last run.
  for (const Tap& tap : taps) {
    const int64_t first_step = std::exchange(step_count, step_count + steps);
    unsigned inside = 0;
    for (const Line& line : strip) {
      if (!tap.rows.contains(line.h) || !tap.planes.contains(line.d)) continue;
      const Range columns = tap.columns.within(line.columns);
      inside |= ((1U << columns.size()) - 1)
                << (line.position + columns.begin - line.columns.begin);
      if (column < tap.columns.end)
        even_end =
            std::min(even_end, column < tap.columns.begin ? tap.columns.begin : tap.columns.end);
    }
    if (inside == all && tap.bytes == next_bytes) {
      runs[count - 1].steps += steps;
    } else if (inside != 0 || pad_value_ != 0) {
      matmul::DepthRun& run = runs[count++];
      run.first_step = first_step, run.steps = steps;
      for (int r = 0; r < kRows; ++r) run.starts[r] = image + (corners[r] + tap.bytes);
      for (unsigned outside = all & ~inside; outside != 0; outside &= outside - 1) {
        run.starts[std::countr_zero(outside)] = padding_.data();
        even_end = column;
      }
    }
    next_bytes = inside == all ? std::optional(tap.bytes + channels_ * bytes) : std::nullopt;
  }
  return {even_end - column, step, count};
}

// Fills the line's rows of the block for one row of taps.
void WindowReader::read_channels(const Job& job, const Line& line, int64_t tap_row) const {
  const Axis& width = geometry_[kWidth];
  const int64_t tap_d = geometry_[0].kernel == 1 ? 0 : tap_row / geometry_[1].kernel;
  const std::optional<int64_t> row = row_offset(line, tap_d, tap_row - tap_d * geometry_[1].kernel);
  const auto transfer = [&](const Range& columns, int64_t tap, int64_t taps, bool inside) {
    if (columns.size() == 0) return;
    const int64_t start = (tap_row * width.kernel + tap) * channels_;
    const Range depth = Range{start, start + taps * channels_}.within(job.depth);
    if (depth.size() == 0) return;
    const Rows rows{job.out[line.position + columns.begin - line.columns.begin], job.out.stride};
    const Range place{depth.begin - job.depth.begin, depth.end - job.depth.begin};
    if (!inside) return job.pad(rows, columns.size(), place);
    const int64_t first =
        job.offset + *row + width.input_at(columns.begin, tap) * strides_[4] + depth.begin - start;
    job.read_runs({job.base, first, width.stride * strides_[4], 1, columns.size(), depth.size()},
                  {rows.data + place.begin * job.element_bytes, rows.stride});
  };
  const auto tap_by_tap = [&](const Range& columns) {
    for (int64_t tap = 0; tap < width.kernel && columns.size() > 0; ++tap) {
      const Range inside = outputs_of_tap_[tap].within(columns);
      transfer({columns.begin, inside.begin}, tap, 1, false);
      transfer(inside, tap, 1, true);
      transfer({inside.end, columns.end}, tap, 1, false);
    }
  };
  if (!row) return transfer(line.columns, 0, width.kernel, false);
  if (!rows_are_contiguous_) return tap_by_tap(line.columns);
  const Range inside = interior_.within(line.columns);
  tap_by_tap({line.columns.begin, inside.begin});
  transfer(inside, 0, width.kernel, true);
  tap_by_tap({inside.end, line.columns.end});
}

// Fills the block's rows for one tap: one row for each channel.
void WindowReader::read_pixels(const Job& job, int64_t tap) const {
  const int64_t row_step = taps_outermost_ ? 1 : taps_,
                first_depth = taps_outermost_ ? tap * channels_ : tap;
  const Range channels = steps_within(first_depth, row_step, channels_, job.depth);
  if (channels.size() == 0) return;
  const Rows rows{job.out[first_depth + channels.begin * row_step - job.depth.begin],
                  job.out.stride * row_step};

  const Axis& width = geometry_[kWidth];
  const int64_t tap_w = tap % width.kernel, tap_row = tap / width.kernel;
  const int64_t tap_h = tap_row % geometry_[1].kernel, tap_d = tap_row / geometry_[1].kernel;
  const int64_t step = width.stride * strides_[4];
  // Lines that follow on in memory are copied as one, and their edges are padded afterwards.
  Range pending, gaps[kMostPixels + 1];
  int64_t pending_origin = 0, covered = 0, gap_count = 0;
  const auto flush = [&] {
    if (pending.size() == 0) return;
    const int64_t first =
        job.offset + channels.begin * strides_[1] + pending_origin + pending.begin * step;
    job.read_runs({job.base, first, strides_[1], step, channels.size(), pending.size()},
                  {rows.data + pending.begin * job.element_bytes, rows.stride});
  };
  for (const Line& line : job.lines) {
    const std::optional<int64_t> row = row_offset(line, tap_d, tap_h);
    const Range inside = outputs_of_tap_[tap_w].within(line.columns);
    if (!row || inside.size() == 0) continue;
    const int64_t position = line.position + inside.begin - line.columns.begin;
    const int64_t origin =
        *row + width.input_at(inside.begin, tap_w) * strides_[4] - position * step;
    if (pending.size() == 0 || origin != pending_origin) {
      flush();
      pending.begin = position, pending_origin = origin;
    }
    if (covered < position) gaps[gap_count++] = {covered, position};
    pending.end = covered = position + inside.size();
  }
  flush();
  gaps[gap_count++] = {covered, job.lines.back().position + job.lines.back().columns.size()};
  for (int64_t i = 0; i < gap_count; ++i) job.pad(rows, channels.size(), gaps[i]);
}

void WindowReader::read(const matmul::Source& source, const Block& block, DType element,
                        Rows out) const {
  const int64_t element_bytes = bits_of(element) / 8;
  const Range depth{block.depth, block.depth + block.depths};
  for (int64_t start = 0; start < block.indices; start += kMostPixels) {
    Line lines[kMostPixels];
    const Block part{block.index + start, std::min(kMostPixels, block.indices - start), block.depth,
                     block.depths};
    const Job job{source.buffers[buffer_],
                  source.offset,
                  depth,
                  std::span(lines, split_into_lines(source, part, lines)),
                  element == DType::f32 ? widen_ : copy_,
                  element_bytes,
                  pad_value_,
                  {along_depth_ ? out[start] : out.data + start * element_bytes, out.stride}};
    if (along_depth_) {
      const int64_t row_depth = geometry_[kWidth].kernel * channels_;
      for (int64_t tap_row = depth.begin / row_depth; tap_row * row_depth < depth.end; ++tap_row) {
        for (const Line& line : job.lines) read_channels(job, line, tap_row);
      }
    } else {
      const Range taps = taps_outermost_
                             ? Range{depth.begin / channels_, ceil_div(depth.end, channels_)}
                             : Range{0, taps_};
      for (int64_t tap = taps.begin; tap < taps.end; ++tap) read_pixels(job, tap);
    }
  }
}

}  // namespace plait::cpu::windows
