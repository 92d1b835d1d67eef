#include "backends/cpu/windows/weight_gradient.hpp"

#include "backends/cpu/windows/window_reader.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu::windows {
namespace {

// The windows with the pixels as their depth. The first batch axis cuts that into parts.
class TurnedWindows final : public matmul::Reader {
 public:
  TurnedWindows(WindowReader windows, int64_t part_pixels)
      : windows_(std::move(windows)), part_pixels_(part_pixels) {}

  void read(const matmul::Source& source, const matmul::Block& block, DType element,
            matmul::Rows out) const override {
    const int64_t pixel = source.batch_index[0] * part_pixels_ + block.depth;
    windows_.read(source, {pixel, block.depths, block.index, block.indices}, element, out);
  }

 private:
  WindowReader windows_;
  int64_t part_pixels_;
};

matmul::Factor gathered_windows(const KernelRequest& request, const Geometry& geometry) {
  const auto& op = request.op<ir::Conv>();
  const Step& step = request.step;
  const Operand image = with_three_axes(step.inputs[0]), &gradient = step.inputs[1];
  const WindowReader windows(image, op, geometry, 0, request.options.isa);
  Operand memory = image;
  memory.shape = gradient.shape;
  memory.shape[2] = step.outputs[0].shape.back();
  memory.strides = {0, image.shape[1] / op.groups * image.strides[1], 0, 0};
  return {.memory = std::move(memory),
          .runs_along_depth = !windows.runs_along_depth(),
          .reader = std::make_shared<TurnedWindows>(windows, gradient.shape.back()),
          .reader_axes = ~AxisSet{0},
          .has_matrix_strides = false};
}

// The image is padded and channels-last, with each group an image of its own. A row of taps is then
// a run of indices, and each line of pixels a segment of the depth. Parts are whole images, or else
// cut the outermost axis of one. The batch becomes [images, cuts, groups, rows of taps...].
void read_windows_in_place(matmul::Product& product, const KernelRequest& request,
                           Geometry geometry) {
  const Operand image = with_three_axes(request.step.inputs[0]);
  const Dims& strides = image.strides;
  const int64_t parts = product.output.shape[0], groups = product.output.shape[1];
  const int64_t images = image.shape[0] / groups, together = std::max<int64_t>(images / parts, 1);
  const int64_t cuts = parts * together / images;
  const int cut_axis = 2 + kAxes - request.step.inputs[0].rank();
  geometry[cut_axis].outputs /= cuts;
  const auto step = [&](int axis) { return geometry[axis].stride * strides[2 + axis]; };
  const auto tap_step = [&](int axis) { return geometry[axis].dilation * strides[2 + axis]; };
  const auto& [depth, height, width] = geometry;
  const int64_t apart = width.dilation == 1 ? 1 : width.kernel;
  const int64_t run = width.kernel / apart * image.shape[1];
  const Dims batch = {parts / cuts, cuts, groups, depth.kernel, height.kernel, apart};

  matmul::Factor& windows = product.factors[1] = {.memory = image, .runs_along_depth = false};
  windows.memory.shape = spliced({run, product.factors[0].depth()}, 0, 0, batch);
  windows.memory.strides = {together * groups * strides[0],
                            geometry[cut_axis].outputs * step(cut_axis),
                            strides[0],
                            tap_step(0),
                            tap_step(1),
                            tap_step(kWidth),
                            1,
                            step(kWidth)};
  Dims line(3);
  do {
    windows.segment_offsets.push_back(
        bytes_of(image.dtype, offset_of(line, {groups * strides[0], step(0), step(1)})));
  } while (next_index(line, {together, depth.outputs, height.outputs}));

  const auto split = [&](Operand& operand, int64_t row_stride, int64_t length) {
    const Dims old = operand.strides;
    operand.shape = spliced({operand.shape[2], length}, 0, 0, batch);
    operand.strides = {cuts * old[0],      old[0],     old[1], height.kernel * apart * row_stride,
                       apart * row_stride, row_stride, old[2], old[3]};
  };
  split(product.factors[0].memory, 0, windows.depth());
  split(product.output, run * product.output.strides[3], run);
  if (!product.epilogue) return;
  for (Operand& input : product.epilogue->inputs) split(input, run * input.strides[3], run);
}

}  // namespace

matmul::Product product_of_weight_gradient(const KernelRequest& request) {
  const auto& op = request.op<ir::Conv>();
  const Step& step = request.step;
  Geometry geometry = geometry_of(op.window, op.kernel, step.inputs[0].shape, step.inputs[0].shape);
  for (Axis& axis : geometry)
    axis.outputs = (axis.pad_begin + axis.inputs + axis.pad_end - axis.reach()) / axis.stride + 1;
  matmul::Product product{.factors = {matmul::stored_factor(step.inputs[1])},
                          .output = step.outputs[0],
                          .epilogue = std::get<Call>(step.work).epilogue,
                          .name = "convolution"};
  if (op.product.depth_group != 0) {
    read_windows_in_place(product, request, geometry);
  } else {
    product.factors[1] = gathered_windows(request, geometry);
  }
  return product;
}

}  // namespace plait::cpu::windows
