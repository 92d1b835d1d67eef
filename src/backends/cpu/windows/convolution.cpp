// A convolution as a product of its image's windows and its weights.
#include "backends/cpu/windows/convolution.hpp"

#include "backends/cpu/kernel_factories.hpp"
#include "backends/cpu/matmul/matmul.hpp"
#include "backends/cpu/onednn/library.hpp"
#include "backends/cpu/windows/depthwise_gradient.hpp"
#include "backends/cpu/windows/stencil.hpp"
#include "backends/cpu/windows/weight_gradient.hpp"
#include "backends/cpu/windows/window_reader.hpp"
#include "backends/cpu/windows/winograd.hpp"

namespace plait::cpu {
namespace windows {
namespace {

constexpr int kImageAxisOf[kPixelAxes] = {0, 2, 3, 4};

// How many leading pixel axes must stay apart for the rest to merge into one.
int count_outer_axes(const Operand& image) {
  std::optional<int64_t> next_stride;
  for (int axis = kPixelAxes - 1; axis >= 0; --axis) {
    const int64_t extent = image.shape[kImageAxisOf[axis]],
                  stride = image.strides[kImageAxisOf[axis]];
    if (extent == 1) continue;
    if (next_stride && stride != *next_stride) return axis + 1;
    next_stride = stride * extent;
  }
  return 0;
}

// [N, C, D, H, W] as [outer pixel axes..., groups, pixels, C / groups].
Operand as_matrices(Operand image, int outer_axes, int64_t groups) {
  Dims shape, strides;
  int64_t pixels = 1, pixel_stride = 0;
  for (int axis = 0; axis < kPixelAxes; ++axis) {
    const int64_t extent = image.shape[kImageAxisOf[axis]],
                  stride = image.strides[kImageAxisOf[axis]];
    if (axis < outer_axes) {
      shape.push_back(extent), strides.push_back(stride);
    } else if (extent > 1) {
      pixels *= extent, pixel_stride = stride;
    }
  }
  const int64_t channels = image.shape[1] / groups, channel_stride = image.strides[1];
  shape.insert(shape.end(), {groups, pixels, channels});
  strides.insert(strides.end(), {channels * channel_stride, pixel_stride, channel_stride});
  image.shape = std::move(shape), image.strides = std::move(strides);
  return image;
}

// The first pixel of each window of an image that has no padding.
Operand at_windows(Operand image, const Geometry& geometry) {
  for (int i = 0; i < kAxes; ++i) {
    image.shape[2 + i] = geometry[i].outputs;
    image.strides[2 + i] *= geometry[i].stride;
  }
  return image;
}

// If each window is one pixel of the image, the outer axes of those pixels.
std::optional<int> pointwise_outer_axes(const Operand& image, const Geometry& geometry) {
  const bool pointwise = std::ranges::all_of(geometry, [](const Axis& axis) {
    return axis.kernel == 1 && axis.pad_begin == 0 && axis.interior().size() == axis.outputs;
  });
  return pointwise ? std::optional(count_outer_axes(at_windows(image, geometry))) : std::nullopt;
}

// Whether the rewrite has padded the image, and grouped the depth by rows of taps.
bool has_segments(const ir::Conv& op) { return op.product.depth_group != 0; }

// Each line of windows is a matrix of the image itself, whose depth comes in segments.
matmul::Factor segments_factor(Operand image, const ir::Conv& op, const Geometry& geometry) {
  const auto& [depth, height, width] = geometry;
  Dims offsets;
  for (int64_t d = 0; d < depth.kernel; ++d) {
    for (int64_t h = 0; h < height.kernel; ++h) {
      const int64_t offset =
          d * depth.dilation * image.strides[2] + h * height.dilation * image.strides[3];
      offsets.push_back(bytes_of(image.dtype, offset));
    }
  }
  Operand windows = as_matrices(at_windows(std::move(image), geometry), kPixelAxes - 1, 1);
  windows.shape.back() = op.product.depth_group * std::ssize(offsets), windows.strides.back() = 1;
  return {.memory = std::move(windows), .segment_offsets = std::move(offsets)};
}

// The pixels of a line are the lanes, in place. Each segment of the depth starts at a shift of
// them.
matmul::Factor shifted_planes_factor(Operand image, const ir::Conv& op, const Geometry& geometry,
                                     int outer_axes) {
  const int64_t phases = element_count(op.window.strides), plane = image.strides[1];
  const int64_t channels = image.shape[1] / phases / op.groups;
  Dims offsets = {0};
  const auto repeat = [&](int64_t count, const auto& shift_of) {
    Dims longer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < count; ++i)
        longer.push_back(offset + shift_of(i) * int64_t{sizeof(float)});
    }
    offsets = std::move(longer);
  };
  if (!op.taps_outermost)
    repeat(channels, [&](int64_t channel) { return channel * phases * plane; });
  for (int64_t i = 0, inner_phases = phases; i < (op.taps_outermost ? kAxes : kWidth); ++i) {
    const Axis& axis = geometry[i];
    inner_phases /= axis.stride;
    repeat(axis.kernel, [&](int64_t tap) {
      const int64_t at = tap * axis.dilation;
      return at % axis.stride * inner_phases * plane + at / axis.stride * image.strides[2 + i];
    });
  }
  for (int i = 0; i < kAxes; ++i) image.shape[2 + i] = geometry[i].outputs;
  Operand lines = as_matrices(std::move(image), outer_axes, op.groups);
  lines.shape.back() = channels * element_count(op.kernel);
  lines.strides.back() = op.taps_outermost ? phases * plane : geometry[kWidth].dilation;
  lines.strides.end()[-2] = 1;
  return {
      .memory = std::move(lines), .runs_along_depth = false, .segment_offsets = std::move(offsets)};
}

matmul::Factor windows_factor(const Operand& image, const ir::Conv& op, const Geometry& geometry,
                              const Operand& output, int outer_axes, Isa isa) {
  if (has_segments(op)) return segments_factor(image, op, geometry);
  if (op.shifts_planes) return shifted_planes_factor(image, op, geometry, outer_axes);
  if (pointwise_outer_axes(image, geometry).value_or(kPixelAxes) <= outer_axes) {
    return matmul::stored_factor(as_matrices(at_windows(image, geometry), outer_axes, op.groups));
  }
  const int64_t channels = image.shape[1] / op.groups;
  Operand memory = image;
  memory.shape = output.shape;
  memory.shape.back() = channels * element_count(op.kernel);
  memory.strides.assign(output.rank(), 0);
  memory.strides[outer_axes] = channels * image.strides[1];
  const auto reader = std::make_shared<WindowReader>(image, op, geometry, outer_axes, isa);
  return {.memory = std::move(memory),
          .runs_along_depth = reader->runs_along_depth(),
          .reader = reader,
          .reader_axes = ~AxisSet{0},
          .has_matrix_strides = false,
          .run_depth = reader->run_depth()};
}

matmul::Product product_of_convolution(const KernelRequest& request) {
  const auto& op = request.op<ir::Conv>();
  const Step& step = request.step;
  matmul::Product product{.in_integers = op.product.in_integers,
                          .output = step.outputs[0],
                          .epilogue = std::get<Call>(step.work).epilogue,
                          .name = "convolution"};
  std::vector<Operand*> like_output = {&product.output};
  if (product.epilogue) {
    for (Operand& input : product.epilogue->inputs) like_output.push_back(&input);
  }
  const Geometry geometry =
      geometry_of(op.window, op.kernel, step.inputs[0].shape, step.outputs[0].shape);
  const Operand image = with_three_axes(step.inputs[0]);
  // Planar images are worth keeping apart, to be read in place, and so are long lines of pixels.
  constexpr int64_t kLongLine = 48, kFewChannels = 32;
  const int pointwise = pointwise_outer_axes(image, geometry).value_or(0);
  const bool by_lines = image.strides[1] == 1 && image.shape[1] < kFewChannels &&
                        geometry[kWidth].outputs >= kLongLine;
  int outer_axes = has_segments(op) ? kPixelAxes - 1 : pointwise == 1 || by_lines ? pointwise : 0;
  // Lines that are as long as the image's rows lie end to end.
  if (op.shifts_planes)
    outer_axes = kPixelAxes - 1 - (geometry[kWidth].outputs == image.shape.back());
  for (Operand* operand : like_output) {
    *operand = with_three_axes(*operand);
    outer_axes = std::max(outer_axes, count_outer_axes(*operand));
  }
  for (Operand* operand : like_output) *operand = as_matrices(*operand, outer_axes, op.groups);

  product.factors[0] =
      windows_factor(image, op, geometry, product.output, outer_axes, request.options.isa);
  Operand weights = step.inputs[1];
  weights.shape.insert(weights.shape.begin(), product.output.shape.begin(),
                       product.output.shape.begin() + outer_axes);
  weights.strides.insert(weights.strides.begin(), outer_axes, 0);
  product.factors[1] = matmul::weights_factor(weights, op.product, product.factors[0].depth(),
                                              product.output.shape.back());
  return product;
}

}  // namespace

bool suits_product(const Step& step) {
  constexpr int64_t kShortLine = 24, kFewWeights = 1 << 13;
  const Operand& output = step.outputs[0];
  return std::get<ir::Conv>(std::get<Call>(step.work).op).direction !=
             ir::Conv::Direction::forward ||
         output.shape.back() >= kShortLine || element_count(step.inputs[1].shape) <= kFewWeights ||
         count_outer_axes(with_three_axes(output)) < kPixelAxes - 1;
}

}  // namespace windows

KernelPtr make_convolution_kernel(const KernelRequest& request) {
  const ir::Conv::Method method = request.op<ir::Conv>().method;
  if (method == ir::Conv::Method::library) return onednn::make_convolution(request);
  if (method == ir::Conv::Method::winograd) return windows::make_winograd_kernel(request);
  const bool forward = request.op<ir::Conv>().direction == ir::Conv::Direction::forward;
  if (method == ir::Conv::Method::depthwise)
    return forward ? windows::make_stencil_kernel(request)
                   : windows::make_depthwise_gradient_kernel(request);
  return make_product_kernel(forward ? windows::product_of_convolution(request)
                                     : windows::product_of_weight_gradient(request),
                             matmul::machine_of(request));
}

KernelPtr make_pool_kernel(const KernelRequest& request) {
  return windows::make_stencil_kernel(request);
}

}  // namespace plait::cpu
