#include "backends/cpu/windows/stencil_cut.hpp"

#include "backends/cpu/matmul/micro_kernel.hpp"

namespace plait::cpu::windows {
namespace {

constexpr int64_t kChannelUnit = 16;  // Whole vectors on every target.
constexpr int64_t kStagedBytes = 384 << 10, kLineBytes = 32 << 10, kBufferBytes = 12 << 10;
constexpr int64_t kFloatBytes = sizeof(float);

}  // namespace

StencilCut::StencilCut(const Step& step, Isa isa, int nthr)
    : first(with_three_axes(step.inputs[0])),
      output(with_three_axes(step.outputs[0])),
      line_isa(isa) {
  describe(step);
  const int64_t channels = output.shape[1];
  by_planes = suits_planes();
  separable = by_planes ||
              (!backward && (stencil != Stencil::weighted || channels <= kMostSeparableChannels));
  // A few channels are read in place by the narrower vectors of an older instruction set.
  if (!backward && !separable && has_ready_pixels() && channels < kChannelUnit)
    line_isa = std::min(isa, channels >= 8 ? Isa::avx2 : Isa::baseline);
  choose_channel_block();
  choose_boxes(nthr);

  const Axis& width = geometry[kWidth];
  const int64_t columns =
      std::max(2 * width.reach(), kBufferBytes / (buffer_parts() * channel_block * kFloatBytes));
  buffered_windows =
      ceil_div(extents[kWidth], ceil_div(extents[kWidth], ceil_div(columns, width.stride)));
}

void StencilCut::describe(const Step& step) {
  const ir::Op& op = std::get<Call>(step.work).op;
  const Dims &input = step.inputs[0].shape, &result = step.outputs[0].shape;
  if (const auto* conv = std::get_if<ir::Conv>(&op)) {
    stencil = Stencil::weighted;
    geometry = geometry_of(conv->window, conv->kernel, input, result);
    return;
  }
  const auto& pool = std::get<ir::Pool>(op);
  const bool maximum = pool.kind == ir::Pool::Kind::max;
  backward = pool.backward, counts_padding = pool.kind == ir::Pool::Kind::average_with_padding;
  if (backward) {
    stencil = maximum ? Stencil::maximum_backward : Stencil::average_backward;
    geometry = geometry_of(pool.window, pool.kernel, result, input);
  } else {
    stencil = maximum ? Stencil::maximum : Stencil::average;
    geometry = geometry_of(pool.window, pool.kernel, input, result);
  }
}

bool StencilCut::has_ready_pixels() const {
  return !is_planar(first) && first.dtype <= (separable ? DType::f16 : DType::bf16);
}

// Long rows of a planar image are not worth turning round, and few channels would fill no vector.
bool StencilCut::suits_planes() const {
  constexpr int64_t kLongRow = 100, kLargePlane = 512, kFewChannels = 6;
  const Axis& width = geometry[kWidth];
  const int64_t channels = output.shape[1];
  const bool is_quick = stencil != Stencil::weighted && width.stride <= 2 &&
                        width.outputs * geometry[kWidth - 1].outputs >= kLargePlane;
  return !backward && is_planar(first) && first.strides.back() == 1 && first.dtype <= DType::f16 &&
         (is_quick || channels <= kFewChannels) &&
         width.outputs * round_up(channels, kChannelUnit) >= kLongRow * channels;
}

void StencilCut::choose_channel_block() {
  constexpr int64_t kMostChannels = 256, kChannelsOfShortLines = 64;
  const int64_t channels = round_up(output.shape[1], kChannelUnit);
  const int64_t most =
      by_planes ? 1
      : !is_planar(first)
          ? round_up(ceil_div(channels, ceil_div(channels, kMostChannels)), kChannelUnit)
      : output.shape.back() <= kChannelUnit ? kChannelsOfShortLines
                                            : kChannelUnit;
  channel_block = std::min(most, separable && has_ready_pixels() ? output.shape[1] : channels);
}

void StencilCut::choose_boxes(int nthr) {
  constexpr double kLeastItemNanoseconds = 3000;
  double taps = 1, windows = 1, pixels = 1;
  for (int i = 0; i < kAxes; ++i) {
    extents[i] = output.shape[2 + i];
    taps *= std::min(geometry[i].kernel, geometry[i].inputs), windows *= geometry[i].outputs,
        pixels *= geometry[i].inputs;
  }
  nanoseconds = 1.0 * output.shape[0] *
                round_up(output.shape[1], std::min(channel_block, kChannelUnit)) / kChannelUnit *
                (windows * taps * (backward ? 1 : 0.4) + pixels * 2);
  const double wanted_items =
      nthr == 1 ? 1 : std::min(4.0 * nthr, nanoseconds / kLeastItemNanoseconds);
  while (true) {
    const int64_t staged = image_bytes() * (stages_image() + backward) + values_bytes();
    const bool long_line = !backward && values_bytes() > kLineBytes;
    if (!long_line && staged <= kStagedBytes && item_count() >= wanted_items) break;
    if (!(backward ? halve_backward_box() : halve_box(long_line))) break;
  }
}

// Long rows read memory best, so the width is cut last.
bool StencilCut::halve_box(bool long_line) {
  int axis = extents[0] > 1 && extents[0] >= extents[1] ? 0 : 1;
  if (long_line || extents[axis] == 1 || extents[kWidth] > 32 * extents[axis]) axis = kWidth;
  if (extents[axis] == 1) return false;
  extents[axis] = ceil_div(extents[axis], 2);
  return true;
}

// Windows that a cut runs through are worked out on both sides of it, so fewer channels come before
// small boxes.
bool StencilCut::halve_backward_box() {
  if (halve_backward_extent(8)) return true;
  if (channel_block <= kChannelUnit) return halve_backward_extent(3);
  channel_block = round_up(channel_block / 2, kChannelUnit);
  return true;
}

// Along the outermost axis that leaves boxes that many times as long as the windows overlap.
bool StencilCut::halve_backward_extent(int64_t least_overlaps) {
  for (int i = 0; i < kAxes; ++i) {
    const Axis& axis = geometry[i];
    const int64_t half = round_up(ceil_div(extents[i], 2), axis.stride);
    const int64_t overlap = has_own_windows(i) ? 0 : axis.reach() - 1;
    if (half >= extents[i] || half < least_overlaps * overlap) continue;
    extents[i] = half;
    return true;
  }
  return false;
}

// Whether no window spans two backward boxes, which start at multiples of the stride.
bool StencilCut::has_own_windows(int axis) const {
  return geometry[axis].pad_begin == 0 && geometry[axis].reach() <= geometry[axis].stride;
}

bool StencilCut::blocks_fill_a_vector() const {
  return separable ||
         (output.shape[1] - 1) % channel_block + 1 >= matmul::registers_of(line_isa).vector_lanes;
}

bool StencilCut::stages_image() const {
  if (backward) return stencil == Stencil::maximum_backward;
  return !by_planes && !(has_ready_pixels() && blocks_fill_a_vector());
}

bool StencilCut::spans_width() const {
  const Axis& width = geometry[kWidth];
  return !backward && extents[kWidth] == width.outputs && width.stride <= kChannelUnit;
}

int64_t StencilCut::item_count() const {
  int64_t items = output.shape[0] * ceil_div(output.shape[1], channel_block);
  for (int axis = 0; axis < kAxes; ++axis) items *= ceil_div(output.shape[2 + axis], extents[axis]);
  return items;
}

int64_t StencilCut::most_windows(int axis) const {
  const Axis& along = geometry[axis];
  if (!backward) return extents[axis];
  const int64_t before = has_own_windows(axis) ? 0 : along.reach() - 1;
  return std::min(along.outputs, ceil_div(before + extents[axis], along.stride));
}

int64_t StencilCut::image_bytes() const {
  int64_t bytes = channel_block * kFloatBytes;
  for (int i = 0; i < kAxes; ++i) {
    const Axis& axis = geometry[i];
    const int64_t margin = has_own_windows(i) ? 0 : axis.reach() - 1;
    const int64_t reach = backward ? extents[i] + 2 * margin : axis.reach_of(extents[i]);
    bytes *= i == kWidth && spans_width() ? axis.inputs : std::min(axis.inputs, reach);
  }
  return bytes;
}

int64_t StencilCut::values_bytes() const {
  return most_windows(kWidth) * channel_block * kFloatBytes *
         (backward ? most_windows(0) * most_windows(1) : 1);
}

int64_t StencilCut::buffer_parts() const {
  return stencil == Stencil::weighted ? geometry[kWidth].kernel : 1;
}

// Whole vectors are read and written, and at a stride of two, two at a time.
int64_t StencilCut::buffer_bytes() const {
  const Axis& width = geometry[kWidth];
  const int64_t columns = std::min(width.inputs, width.reach_of(buffered_windows));
  return separable
             ? (buffer_parts() * (columns * channel_block + kChannelUnit) + 2 * kChannelUnit) *
                   kFloatBytes
             : 0;
}

// Short lines of pixels go together if they lie end to end in all the epilogue's operands.
int64_t StencilCut::lines_per_store(const Epilogue& epilogue) const {
  const int64_t width = output.shape.back();
  const auto continues = [&](const Operand& operand) {
    return operand.strides[3] == width * operand.strides[4];
  };
  const bool are_one_run = !backward && width > 1 && extents[kWidth] == width &&
                           continues(output) && std::ranges::all_of(epilogue.inputs, continues);
  return by_planes || are_one_run
             ? std::clamp<int64_t>(kLineBytes / 2 / values_bytes(), 1, extents[1])
             : 1;
}

}  // namespace plait::cpu::windows
