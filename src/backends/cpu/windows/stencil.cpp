// Cuts a stencil's result into boxes. A backward box takes in every window that touches it, so no
// two items write to one place.
#include "backends/cpu/windows/stencil.hpp"

#include "backends/cpu/kernels/tile_program.hpp"
#include "backends/cpu/matmul/matmul.hpp"
#include "backends/cpu/windows/image_stager.hpp"
#include "backends/cpu/windows/stencil_lines.hpp"

namespace plait::cpu::windows {
namespace {

constexpr int64_t kChannelUnit = 16;  // Whole vectors on every target.
constexpr int64_t kStagedBytes = 384 << 10, kLineBytes = 32 << 10;
constexpr double kLeastItemNanoseconds = 3000;

struct Description {
  Stencil stencil;
  Geometry geometry;
  bool counts_padding = false;
  const char* name;
};

Description describe(const Step& step) {
  const ir::Op& op = std::get<Call>(step.work).op;
  const Dims &first = step.inputs[0].shape, &result = step.outputs[0].shape;
  if (const auto* conv = std::get_if<ir::Conv>(&op)) {
    return {Stencil::weighted, geometry_of(conv->window, conv->kernel, first, result), false,
            "depthwise convolution"};
  }
  const auto& pool = std::get<ir::Pool>(op);
  const bool maximum = pool.kind == ir::Pool::Kind::max,
             padding = pool.kind == ir::Pool::Kind::average_with_padding;
  if (pool.backward) {
    return {maximum ? Stencil::maximum_backward : Stencil::average_backward,
            geometry_of(pool.window, pool.kernel, result, first), padding, "pooling backward"};
  }
  return {maximum ? Stencil::maximum : Stencil::average,
          geometry_of(pool.window, pool.kernel, first, result), padding, "pooling"};
}

class StencilKernel final : public Kernel {
 public:
  StencilKernel(const KernelRequest& request, const Description& description)
      : stencil_(description.stencil),
        geometry_(description.geometry),
        counts_padding_(description.counts_padding),
        backward_(stencil_ == Stencil::maximum_backward || stencil_ == Stencil::average_backward),
        output_(with_three_axes(request.step.outputs[0])),
        first_(with_three_axes(request.step.inputs[0]), request.options.isa) {
    const Step& step = request.step;
    const Isa isa = request.options.isa;
    // A few channels are read in place by the narrower vectors of an older instruction set.
    Isa line_isa = isa;
    const int64_t channels = output_.shape[1];
    if (!backward_ && first_.is_ready() && channels >= 4 && channels < kChannelUnit) {
      line_isa = std::min(isa, channels >= 8 ? Isa::avx2 : Isa::baseline);
      vector_lanes_ = matmul::registers_of(line_isa).vector_lanes;
    }
    if (stencil_ == Stencil::maximum_backward)
      forward_input_.emplace(with_three_axes(step.inputs[1]), isa);
    if (stencil_ == Stencil::weighted) weights_ = step.inputs[1];
    const matmul::Machine machine = matmul::machine_of(request);
    const double nanoseconds = choose_boxes(machine.nthr);

    Epilogue epilogue = matmul::epilogue_or_store(std::get<Call>(step.work).epilogue);
    for (Operand& input : epilogue.inputs) input = with_three_axes(input);
    choose_lines_per_store(epilogue);
    program_.emplace(epilogue.program, epilogue.inputs, &output_, 2 + kWidth, 1, channel_block_,
                     isa);
    Carver slot(needs_.slot_bytes);
    scratch_offset_ = slot.take(program_->scratch_bytes());
    values_offset_ = slot.take(values_bytes() * lines_per_store_);
    image_offset_ = slot.take(stages_image() ? image_bytes() : 0);
    gradient_offset_ = slot.take(backward_ ? image_bytes() : 0);
    writes_output_ = !backward_ && !std::get<Call>(step.work).epilogue &&
                     (output_.dtype == DType::f32 || output_.dtype == DType::bf16) &&
                     output_.strides[1] == 1 && blocks_fill_a_vector();
    const bool in_place = !backward_ && !stages_image();
    const int64_t uncached_elements = machine.follows_streams ? 1 << 21 : 1 << 18;
    streams_image_ = in_place && channel_block_ >= output_.shape[1] &&
                     element_count(step.inputs[0].shape) >= uncached_elements;
    run_line_ = stencil_line_of(stencil_, in_place ? step.inputs[0].dtype : DType::f32, line_isa);
    needs_.name = description.name;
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
    if (!first_.is_planar()) box.channels = next_range(output_.shape[1], channel_block_);
    for (int axis = kAxes - 1; axis >= 0; --axis)
      box.along[axis] = next_range(output_.shape[2 + axis], extents_[axis]);
    if (first_.is_planar()) box.channels = next_range(output_.shape[1], channel_block_);
    box.n = item;
    backward_ ? run_backward(box, frame) : run_forward(box, frame);
  }

 private:
  bool blocks_fill_a_vector() const {
    return (output_.shape[1] - 1) % channel_block_ + 1 >= vector_lanes_;
  }
  bool stages_image() const {
    return backward_ ? forward_input_.has_value() : !first_.is_ready() || !blocks_fill_a_vector();
  }

  bool spans_width() const {
    const Axis& width = geometry_[kWidth];
    return !backward_ && extents_[kWidth] == width.outputs && width.stride <= kChannelUnit;
  }

  int64_t item_count() const {
    int64_t items = output_.shape[0] * ceil_div(output_.shape[1], channel_block_);
    for (int axis = 0; axis < kAxes; ++axis)
      items *= ceil_div(output_.shape[2 + axis], extents_[axis]);
    return items;
  }
  int64_t most_windows(int i) const {
    const Axis& axis = geometry_[i];
    return backward_ ? std::min(axis.outputs, (extents_[i] + axis.reach() - 2) / axis.stride + 1)
                     : extents_[i];
  }
  int64_t image_bytes() const {
    int64_t bytes = channel_block_ * sizeof(float);
    for (int i = 0; i < kAxes; ++i) {
      const Axis& axis = geometry_[i];
      bytes *=
          i == kWidth && spans_width()
              ? axis.inputs
              : std::min(axis.inputs, backward_ ? extents_[i] + 2 * axis.reach() - 2
                                                : (extents_[i] - 1) * axis.stride + axis.reach());
    }
    return bytes;
  }
  int64_t values_bytes() const {
    return most_windows(kWidth) * channel_block_ * sizeof(float) *
           (backward_ ? most_windows(0) * most_windows(1) : 1);
  }

  // Returns a rough time for the whole.
  double choose_boxes(int nthr) {
    const int64_t channels = round_up(output_.shape[1], kChannelUnit);
    double taps = 1, windows = 1, pixels = 1;
    for (int i = 0; i < kAxes; ++i) {
      extents_[i] = output_.shape[2 + i];
      taps *= std::min(geometry_[i].kernel, geometry_[i].inputs), windows *= geometry_[i].outputs,
          pixels *= geometry_[i].inputs;
    }
    const bool short_lines = extents_[kWidth] <= kChannelUnit;
    channel_block_ = std::min(
        channels, first_.is_planar()
                      ? (short_lines ? 64 : kChannelUnit)
                      : round_up(ceil_div(channels, ceil_div(channels, 256)), kChannelUnit));
    const double nanoseconds = 1.0 * output_.shape[0] * channels / kChannelUnit *
                               (windows * taps * (backward_ ? 1 : 0.4) + pixels * 2);
    const double wanted_items =
        nthr == 1 ? 1 : std::min(4.0 * nthr, nanoseconds / kLeastItemNanoseconds);
    while (true) {
      const int64_t staged = image_bytes() * (stages_image() + backward_) + values_bytes();
      const bool long_line = !backward_ && values_bytes() > kLineBytes;
      if (!long_line && staged <= kStagedBytes && item_count() >= wanted_items) break;
      // Long rows read memory best, so the width is cut last.
      int axis = extents_[0] > 1 && extents_[0] >= extents_[1] ? 0 : 1;
      if (long_line || extents_[axis] == 1 || extents_[kWidth] > 32 * extents_[axis]) axis = kWidth;
      if (extents_[axis] == 1) break;
      extents_[axis] = ceil_div(extents_[axis], 2);
    }
    return nanoseconds;
  }

  // Short lines go to the epilogue several at a time, if they lie end to end in all its operands.
  void choose_lines_per_store(const Epilogue& epilogue) {
    const int64_t width = output_.shape.back();
    const auto continues = [&](const Operand& operand) {
      return operand.strides[3] == width * operand.strides[4];
    };
    if (!backward_ && width > 1 && extents_[kWidth] == width && continues(output_) &&
        std::ranges::all_of(epilogue.inputs, continues)) {
      lines_per_store_ = std::clamp<int64_t>(kLineBytes / 2 / values_bytes(), 1, extents_[1]);
    }
  }

  float* in_slot(const Frame& frame, int64_t offset) const {
    return reinterpret_cast<float*>(frame.slot + offset);
  }

  // Calls `finish` after each line of `windows`, whose values `values_of` locates.
  template <class ValuesOf, class Finish>
  void run_lines(const Box& windows, const Pixels& image, float* gradient, const Frame& frame,
                 const ValuesOf& values_of, const Finish& finish) const {
    const auto& [depth, height, width] = geometry_;
    StencilLine line{.width = width,
                     .interior = width.interior(),
                     .windows = windows.along[kWidth],
                     .channels = windows.channels.size(),
                     .image = image.data,
                     .gradient = gradient,
                     .pixel_step = image.steps[2],
                     .plane_step = depth.dilation * image.steps[0],
                     .row_step = height.dilation * image.steps[1],
                     .counts_padding = counts_padding_,
                     .value_step = writes_output_ ? output_.strides.back() : channel_block_,
                     .narrow_values = writes_output_ && output_.dtype == DType::bf16};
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
        line.counted_rows = counts_padding_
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
    program_->run(frame.buffers, origin, values, channel_block_, lines * box.along[kWidth].size(),
                  box.channels.size(), frame.slot + scratch_offset_);
  }

  void run_forward(const Box& box, const Frame& frame) const {
    Box inputs = box;
    for (int i = 0; i < kAxes; ++i) inputs.along[i] = geometry_[i].inputs_under(box.along[i]);
    // Whole rows are copied together.
    if (spans_width()) inputs.along[kWidth] = {0, geometry_[kWidth].inputs};
    const Pixels image = stages_image() ? first_.copy(frame.buffers, inputs,
                                                      in_slot(frame, image_offset_), channel_block_)
                                        : first_.in_place(frame.buffers, inputs);
    if (writes_output_) {
      const Dims& strides = output_.strides;
      const int64_t corner =
          box.n * strides[0] + box.channels.begin + box.along[kWidth].begin * strides[4];
      const auto values_of = [&](int64_t d, int64_t h) {
        return address_of(output_, frame.buffers) +
               bytes_of(output_.dtype, corner + d * strides[2] + h * strides[3]);
      };
      return run_lines(box, image, nullptr, frame, values_of, [](int64_t, int64_t) {});
    }
    float* values = in_slot(frame, values_offset_);
    const int64_t line_floats = box.along[kWidth].size() * channel_block_;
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
      windows.along[i] = geometry_[i].windows_over(box.along[i]);
      if (windows.along[i].size() == 0) continue;
      const Range under = geometry_[i].inputs_under(windows.along[i]);
      inputs.along[i] = {std::min(under.begin, box.along[i].begin),
                         std::max(under.end, box.along[i].end)};
    }
    const Pixels values =
        first_.copy(frame.buffers, windows, in_slot(frame, values_offset_), channel_block_);
    const Pixels gradient = Pixels::dense(in_slot(frame, gradient_offset_), inputs, channel_block_);
    std::fill_n(gradient.data, inputs.along[0].size() * gradient.steps[0], 0.0F);
    const Pixels image = forward_input_
                             ? forward_input_->copy(frame.buffers, inputs,
                                                    in_slot(frame, image_offset_), channel_block_)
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

  Stencil stencil_;
  Geometry geometry_;
  bool counts_padding_, backward_;
  bool writes_output_ = false;  // Straight from the registers.
  bool streams_image_ = false;  // In place, in whole pixels, and from beyond L2.
  RunStencilLine run_line_ = nullptr;
  Operand output_;
  ImageStager first_;  // The image, or for a backward pass the gradient of the windows.
  std::optional<ImageStager> forward_input_;
  std::optional<Operand> weights_;
  std::optional<TileProgram> program_;
  std::array<int64_t, kAxes> extents_{};  // Of a box.
  int64_t lines_per_store_ = 1;
  int64_t channel_block_ = 0, vector_lanes_ = kChannelUnit;
  int64_t scratch_offset_ = 0, values_offset_ = 0, image_offset_ = 0, gradient_offset_ = 0;
};

}  // namespace

KernelPtr make_stencil_kernel(const KernelRequest& request) {
  return std::make_unique<StencilKernel>(request, describe(request.step));
}

}  // namespace plait::cpu::windows
