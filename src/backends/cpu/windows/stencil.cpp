// Runs a stencil box by box. A backward box takes in every window that touches it, so no two items
// write to one place.
#include "backends/cpu/windows/stencil.hpp"

#include "backends/cpu/kernels/tile_program.hpp"
#include "backends/cpu/last_level_cache.hpp"
#include "backends/cpu/matmul/matmul.hpp"
#include "backends/cpu/windows/image_stager.hpp"
#include "backends/cpu/windows/stencil_cut.hpp"

namespace plait::cpu::windows {
namespace {

class StencilKernel final : public Kernel, StencilCut {
 public:
  explicit StencilKernel(const KernelRequest& request)
      : StencilCut(request.step, request.options.isa, request.options.nthr),
        stager_(first, request.options.isa),
        in_place_(!backward && !stages_image()) {
    const Step& step = request.step;
    const Isa isa = request.options.isa;
    if (stencil == Stencil::maximum_backward)
      forward_input_.emplace(with_three_axes(step.inputs[1]), isa);
    if (stencil == Stencil::weighted) weights_ = step.inputs[1];

    Epilogue epilogue = matmul::epilogue_or_store(std::get<Call>(step.work).epilogue);
    for (Operand& input : epilogue.inputs) input = with_three_axes(input);
    lines_per_store_ = lines_per_store(epilogue);
    constexpr int kColumnAxis = 2 + kWidth;
    const int lane_axis = by_planes ? kColumnAxis : 1;
    program_.emplace(epilogue.program, epilogue.inputs, &output,
                     by_planes ? kColumnAxis - 1 : kColumnAxis, lane_axis,
                     by_planes ? extents[kWidth] : channel_block, isa);
    Carver slot(needs_.slot_bytes);
    scratch_offset_ = slot.take(program_->scratch_bytes());
    values_offset_ = slot.take(values_bytes() * lines_per_store_);
    image_offset_ = slot.take(stages_image() ? image_bytes() : 0);
    gradient_offset_ = slot.take(backward ? image_bytes() : 0);
    buffer_offset_ = slot.take(buffer_bytes());
    writes_output_ = !backward && !std::get<Call>(step.work).epilogue &&
                     output.dtype <= DType::bf16 && output.strides[lane_axis] == 1 &&
                     blocks_fill_a_vector();
    constexpr int64_t kBeyondL2 = 1 << 18;
    const int64_t elements = element_count(first.shape);
    // Some processors keep up by themselves, while the image takes a quarter of their last cache.
    const bool needs_help = elements >= kBeyondL2 &&
                            !(hardware_follows_streams() && fits_last_level_cache(16 * elements));
    streams_image_ = in_place_ && (by_planes || channel_block >= output.shape[1]) && needs_help;
    const DType image = in_place_ ? first.dtype : DType::f32;
    run_line_ = backward    ? backward_line_of(stencil, isa)
                : separable ? separable_line_of(stencil, image, isa)
                            : sliding_line_of(image, line_isa);
    needs_.name = weights_ ? "depthwise convolution" : backward ? "pooling backward" : "pooling";
    needs_.phases = {{item_count(), nanoseconds}};
  }

  void run(int, int64_t item, const Frame& frame) const override {
    Box box;
    const auto next_range = [&](int64_t extent, int64_t part) {
      const int64_t parts = ceil_div(extent, part), begin = item % parts * part;
      item /= parts;
      return Range{begin, std::min(extent, begin + part)};
    };
    // Consecutive items go on through memory.
    if (!is_planar(first)) box.channels = next_range(output.shape[1], channel_block);
    for (int axis = kAxes - 1; axis >= 0; --axis)
      box.along[axis] = next_range(output.shape[2 + axis], extents[axis]);
    if (is_planar(first)) box.channels = next_range(output.shape[1], channel_block);
    box.n = item;
    backward ? run_backward(box, frame) : run_forward(box, frame);
  }

 private:
  float* in_slot(const Frame& frame, int64_t offset) const {
    return reinterpret_cast<float*>(frame.slot + offset);
  }

  // Calls `finish` after each line of `windows`, whose values `values_of` locates.
  template <class ValuesOf, class Finish>
  void run_lines(const Box& windows, const Pixels& image, float* gradient, const Frame& frame,
                 const ValuesOf& values_of, const Finish& finish) const {
    const auto& [depth, height, width] = geometry;
    StencilLine line{.width = width,
                     .interior = width.interior(),
                     .windows = windows.along[kWidth],
                     .channels = windows.channels.size(),
                     .image = image.data,
                     .gradient = gradient,
                     .pixel_step = image.steps[2],
                     .plane_step = depth.dilation * image.steps[0],
                     .row_step = height.dilation * image.steps[1],
                     .counts_padding = counts_padding,
                     .value_step = writes_output_ ? output.strides.back() : channel_block,
                     .narrow_values = writes_output_ && output.dtype == DType::bf16,
                     .buffer = in_slot(frame, buffer_offset_),
                     .buffered_windows = buffered_windows};
    if (streams_image_) line.new_rows = std::min(height.stride, height.kernel);
    if (weights_) {
      line.tap_step = weights_->strides[0];
      line.weight_row_step = width.kernel * line.tap_step;
      line.weight_plane_step = height.kernel * line.weight_row_step;
    }
    for (int64_t d = windows.along[0].begin; d < windows.along[0].end; ++d) {
      for (int64_t h = windows.along[1].begin; h < windows.along[1].end; ++h) {
        const Range planes = depth.taps_of(d), rows = height.taps_of(h);
        line.planes = planes.size(), line.rows = rows.size();
        line.origin =
            image.offset(depth.input_at(d, planes.begin), height.input_at(h, rows.begin), 0);
        line.counted_rows = counts_padding
                                ? depth.padded_taps_of(d).size() * height.padded_taps_of(h).size()
                                : line.planes * line.rows;
        if (weights_ && line.planes * line.rows > 0) {
          line.weights = address_of<float>(*weights_, frame.buffers) + windows.channels.begin +
                         planes.begin * line.weight_plane_step + rows.begin * line.weight_row_step;
        }
        line.ahead = image.offset(depth.input_at(d, planes.begin),
                                  height.input_at(h + 1, height.kernel - line.new_rows), 0);
        line.values = values_of(d, h);
        run_line_(line);
        finish(d, h);
      }
    }
  }

  void store_lines(const Box& box, int64_t d, int64_t h, int64_t lines, float* values,
                   const Frame& frame) const {
    const int64_t origin[] = {box.n, box.channels.begin, d, h, box.along[kWidth].begin};
    const int64_t width = box.along[kWidth].size();
    std::byte* scratch = frame.slot + scratch_offset_;
    if (by_planes)
      return program_->run(frame.buffers, origin, values, width, lines, width, scratch);
    program_->run(frame.buffers, origin, values, channel_block, lines * width, box.channels.size(),
                  scratch);
  }

  void run_forward(const Box& box, const Frame& frame) const {
    Box inputs = box;
    for (int i = 0; i < kAxes; ++i) inputs.along[i] = geometry[i].inputs_under(box.along[i]);
    // Whole rows are copied together.
    if (spans_width()) inputs.along[kWidth] = {0, geometry[kWidth].inputs};
    const Pixels image = !in_place_ ? stager_.copy(frame.buffers, inputs,
                                                   in_slot(frame, image_offset_), channel_block)
                                    : stager_.in_place(frame.buffers, inputs);
    if (writes_output_) {
      const Dims& strides = output.strides;
      const int64_t corner = box.n * strides[0] + box.channels.begin * strides[1] +
                             box.along[kWidth].begin * strides[4];
      const auto values_of = [&](int64_t d, int64_t h) {
        return address_of(output, frame.buffers) +
               bytes_of(output.dtype, corner + d * strides[2] + h * strides[3]);
      };
      return run_lines(box, image, nullptr, frame, values_of, [](int64_t, int64_t) {});
    }
    float* values = in_slot(frame, values_offset_);
    const int64_t line_floats = box.along[kWidth].size() * channel_block;
    int64_t waiting = 0;
    run_lines(
        box, image, nullptr, frame,
        [&](int64_t, int64_t) { return values + waiting * line_floats; },
        [&](int64_t d, int64_t h) {
          if (++waiting < lines_per_store_ && h + 1 < box.along[1].end) return;
          store_lines(box, d, h + 1 - waiting, waiting, values, frame);
          waiting = 0;
        });
  }

  void run_backward(const Box& box, const Frame& frame) const {
    Box windows = box, inputs = box;
    for (int i = 0; i < kAxes; ++i) {
      windows.along[i] = geometry[i].windows_over(box.along[i]);
      if (windows.along[i].size() == 0) continue;
      const Range under = geometry[i].inputs_under(windows.along[i]);
      inputs.along[i] = {std::min(under.begin, box.along[i].begin),
                         std::max(under.end, box.along[i].end)};
    }
    const Pixels values =
        stager_.copy(frame.buffers, windows, in_slot(frame, values_offset_), channel_block);
    const Pixels gradient = Pixels::dense(in_slot(frame, gradient_offset_), inputs, channel_block);
    std::fill_n(gradient.data, inputs.along[0].size() * gradient.steps[0], 0.0F);
    const Pixels image = forward_input_
                             ? forward_input_->copy(frame.buffers, inputs,
                                                    in_slot(frame, image_offset_), channel_block)
                             : gradient;
    run_lines(
        windows, image, gradient.data, frame,
        [&](int64_t d, int64_t h) {
          return values.data + values.offset(d, h, windows.along[kWidth].begin);
        },
        [](int64_t, int64_t) {});
    for (int64_t d = box.along[0].begin; d < box.along[0].end; ++d) {
      for (int64_t h = box.along[1].begin; h < box.along[1].end; ++h) {
        store_lines(box, d, h, 1, gradient.data + gradient.offset(d, h, box.along[kWidth].begin),
                    frame);
      }
    }
  }

  ImageStager stager_;  // Of the first input.
  bool in_place_;
  bool writes_output_ = false;  // Straight from the registers.
  bool streams_image_ = false;  // In place, in whole pixels, and from beyond L2.
  RunStencilLine run_line_ = nullptr;
  std::optional<ImageStager> forward_input_;
  std::optional<Operand> weights_;
  std::optional<TileProgram> program_;
  int64_t lines_per_store_ = 1;
  int64_t scratch_offset_ = 0, values_offset_ = 0, image_offset_ = 0, gradient_offset_ = 0,
          buffer_offset_ = 0;
};

}  // namespace

KernelPtr make_stencil_kernel(const KernelRequest& request) {
  return std::make_unique<StencilKernel>(request);
}

}  // namespace plait::cpu::windows
