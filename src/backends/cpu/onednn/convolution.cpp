// Convolution in any direction on a oneDNN primitive, with reorders round it where it wants other
// layouts or types.
#include <algorithm>

#include "backends/cpu/matmul/matmul.hpp"
#include "backends/cpu/onednn/library.hpp"
#include "backends/cpu/onednn/post_ops.hpp"
#include "base/axis_orders.hpp"
#include "base/error.hpp"
#include "cache/cache.hpp"

namespace plait::cpu::onednn {
namespace {

using Direction = ir::Conv::Direction;
using Layout = dnnl::memory::desc;

// Smaller convolutions are over before other threads could start.
constexpr double kLeastParallelProducts = 3e5;
constexpr double kProductsPerNanosecond = 40;

// Which of the step's two inputs and one output are x, w and y, and what oneDNN calls each.
struct Roles {
  int x, w, y;
  int arguments[3];
};

Roles roles_of(Direction direction) {
  if (direction == Direction::forward)
    return {0, 1, 2, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}};
  if (direction == Direction::backward_data)
    return {2, 1, 0, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC}};
  return {0, 2, 1, {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS}};
}

// oneDNN picks its code by comparing strides, so those of axes with one element must be tidy too.
Operand tidied(Operand operand, bool channels_last) {
  const Dims order = image_order(operand.rank(), channels_last);
  const Dims dense = dense_strides(operand.shape, order);
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.shape[axis] == 1) operand.strides[axis] = dense[axis];
  }
  return operand;
}

Layout layout_of(Operand operand, int64_t groups) {
  if (groups > 1) {
    operand.shape[0] /= groups;
    operand.strides.insert(operand.strides.begin(), operand.shape[0] * operand.strides[0]);
    operand.shape.insert(operand.shape.begin(), groups);
  }
  return {operand.shape, data_type_of(operand.dtype), operand.strides};
}

// On a channels-last image, oneDNN 3.13 steps past its scratchpad for the gradient of a strided
// 1 x 1 kernel with a partial block of channels. It does not on its own layouts.
bool reads_channels_last(const ir::Conv& op, const Dims& grouped_w) {
  constexpr int64_t kChannelBlock = 16;
  const std::span w = std::span(grouped_w).subspan(op.groups > 1);
  const bool overruns = op.direction == Direction::backward_weights &&
                        std::ranges::max(w.subspan(2)) == 1 && w[1] % kChannelBlock != 0 &&
                        std::ranges::max(op.window.strides) > 1;
  return op.channels_last && !overruns;
}

// In bf16, its gradient of a dilated kernel on a wide image has wrong sums, and on AMX NaNs.
bool is_sound_in_bf16(const ir::Conv& op) {
  return op.direction != Direction::backward_weights || std::ranges::max(op.window.dilations) == 1;
}

// Empty if oneDNN has no code for it.
dnnl::primitive_desc_base describe(const ir::Conv& op, const Layout& x, const Layout& w,
                                   const Layout& y, const dnnl::post_ops& post_ops) {
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const ir::Window& window = op.window;
  Dims gaps = window.dilations;
  for (int64_t& gap : gaps) --gap;
  dnnl::primitive_attr attributes = base_attributes();
  attributes.set_post_ops(post_ops);
  if (op.direction == Direction::forward) {
    return dnnl::convolution_forward::primitive_desc(
        engine(), dnnl::prop_kind::forward_inference, kDirect, x, w, y, window.strides, gaps,
        window.pads_begin, window.pads_end, attributes, true);
  }
  // A backward primitive asks for a forward one as a hint. In f32 there always is one.
  const auto hinted = [](const Layout& layout) {
    return Layout(layout.get_dims(), dnnl::memory::data_type::f32, dnnl::memory::format_tag::any);
  };
  const dnnl::convolution_forward::primitive_desc forward(
      engine(), dnnl::prop_kind::forward_training, kDirect, hinted(x), hinted(w), hinted(y),
      window.strides, gaps, window.pads_begin, window.pads_end);
  if (op.direction == Direction::backward_data) {
    return dnnl::convolution_backward_data::primitive_desc(
        engine(), kDirect, x, w, y, window.strides, gaps, window.pads_begin, window.pads_end,
        forward, attributes, true);
  }
  return dnnl::convolution_backward_weights::primitive_desc(
      engine(), kDirect, x, w, y, window.strides, gaps, window.pads_begin, window.pads_end, forward,
      attributes, true);
}

// What is asked of oneDNN for tensors that are `stored` in the step's order, with these `types`.
std::array<Layout, 3> wanted_layouts(const ir::Conv& op, const std::array<Layout, 3>& stored,
                                     const std::array<DType, 3>& types) {
  const int weights = roles_of(op.direction).w;
  const bool in_place = reads_channels_last(op, stored[weights].get_dims());
  std::array<Layout, 3> wanted;
  for (int i = 0; i < 3; ++i) {
    const Dims shape = stored[i].get_dims();
    wanted[i] = i != weights && in_place
                    ? Layout(shape, data_type_of(types[i]), stored[i].get_strides())
                    : Layout(shape, data_type_of(types[i]), dnnl::memory::format_tag::any);
  }
  return wanted;
}

PrimitivePtr convolution_primitive(const ir::Conv& op, const Layout& x, const Layout& w,
                                   const Layout& y, const PostOps& post_ops, int nthr) {
  const ir::Window& window = op.window;
  Key key("convolution");
  key << static_cast<int>(op.direction) << x << w << y << window.strides << window.dilations
      << window.pads_begin << window.pads_end << post_ops.key;
  return Primitive::get(key, nthr, [&] { return describe(op, x, w, y, post_ops.chain); });
}

// Plans that want the same weights in the same layout share them.
BlobPtr reordered_constant(const Blob& data, const Operand& operand, const Layout& from,
                           const Layout& to) {
  Key key("weights");
  key << static_cast<int64_t>(data.identity()) << operand.offset << from << to;
  return cache::kernels().get<Blob>(key.bytes(), [&]() -> cache::Made<Blob> {
    const auto bytes = static_cast<int64_t>(to.get_size());
    const PrimitivePtr reorder = Primitive::reorder(from, to, 1);
    AlignedBytes result = allocate_aligned(bytes);
    const AlignedBytes scratchpad = allocate_aligned(reorder->scratchpad_bytes());
    const Argument arguments[] = {
        {DNNL_ARG_FROM, data.data() + bytes_of(operand.dtype, operand.offset)},
        {DNNL_ARG_TO, result.get()}};
    reorder->run(threading::sequential(), arguments, scratchpad.get());
    return {adopt_blob(std::move(result), bytes), bytes};
  });
}

class ConvolutionKernel final : public Kernel {
 public:
  explicit ConvolutionKernel(const KernelRequest& request) {
    const Step& step = request.step;
    const auto& op = request.op<ir::Conv>();
    const Roles roles = roles_of(op.direction);
    std::array<Layout, 3> stored;
    for (int i = 0; i < 3; ++i) {
      tensors_[i] = {
          tidied(i < 2 ? step.inputs[i] : step.outputs[0], op.channels_last && i != roles.w),
          roles.arguments[i]};
      stored[i] = layout_of(tensors_[i].operand, i == roles.w ? op.groups : 1);
    }
    const Dims &w = tensors_[roles.w].operand.shape, &y = tensors_[roles.y].operand.shape;
    // A narrow group takes as long as one that fills a vector.
    constexpr int64_t kVectorLanes = 16;
    const int64_t outputs = std::max<int64_t>(w[0] / op.groups, 1);
    const double products = 1.0 * element_count(y) * element_count(w) / w[0] *
                            round_up(outputs, kVectorLanes) / outputs;
    nthr_ = products < kLeastParallelProducts ? 1 : matmul::machine_of(request).nthr;
    if (const auto& epilogue = std::get<Call>(step.work).epilogue)
      post_ops_ = *post_ops_of(*epilogue, tensors_[2].operand);

    const auto primitive_in = [&](DType dtype) {
      std::array<DType, 3> types;
      for (int i = 0; i < 3; ++i)
        types[i] = tensors_[i].operand.dtype == dtype ? dtype : DType::f32;
      const auto wanted = wanted_layouts(op, stored, types);
      return convolution_primitive(op, wanted[roles.x], wanted[roles.w], wanted[roles.y], post_ops_,
                                   nthr_);
    };
    if (request.options.isa == Isa::avx512_bf16 && step.inputs[0].dtype == DType::bf16 &&
        step.inputs[1].dtype == DType::bf16 && is_sound_in_bf16(op)) {
      primitive_ = primitive_in(DType::bf16);
    }
    // All else is computed in f32, and the reorders convert it.
    if (!primitive_ || primitive_->is_reference()) primitive_ = primitive_in(DType::f32);
    if (!primitive_) {
      fail(ErrorKind::unsupported, "oneDNN has no convolution of an image of shape ",
           tensors_[roles.x].operand.shape, " by weights of shape ", w, " with pads ",
           op.window.pads_begin, " and ", op.window.pads_end);
    }

    Carver workspace(needs_.workspace_bytes);
    int64_t scratchpad_bytes = primitive_->scratchpad_bytes();
    for (int i = 0; i < 3; ++i) {
      Tensor& tensor = tensors_[i];
      const Layout used = primitive_->layout_of(tensor.argument);
      if (used == stored[i]) continue;
      if (const Buffer& buffer = request.buffers[tensor.operand.buffer];
          buffer.kind == Buffer::Kind::constant) {
        tensor.constant = reordered_constant(*buffer.data, tensor.operand, stored[i], used);
        needs_.own_bytes += tensor.constant->size();
        continue;
      }
      tensor.reorder = i < 2 ? Primitive::reorder(stored[i], used, nthr_)
                             : Primitive::reorder(used, stored[i], nthr_);
      tensor.offset = workspace.take(static_cast<int64_t>(used.get_size()));
      scratchpad_bytes = std::max(scratchpad_bytes, tensor.reorder->scratchpad_bytes());
    }
    scratchpad_offset_ = workspace.take(scratchpad_bytes);
    needs_.name = text("convolution, oneDNN ", primitive_->implementation());
    if (nthr_ == 1) needs_.phases = {{1, products / kProductsPerNanosecond}};
  }

  void run(int, int64_t, const Frame& frame) const override {
    run_on(threading::sequential(), frame);
  }

  void run_on(threading::Runtime& runtime, const Frame& frame) const override {
    std::byte* scratchpad = frame.workspace + scratchpad_offset_;
    const auto reorder = [&](const Tensor& tensor, const void* from, const void* to) {
      const Argument arguments[] = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
      if (tensor.reorder) tensor.reorder->run(runtime, arguments, scratchpad);
    };
    std::array<Argument, 3 + kMostPostOps> arguments;
    size_t count = 0;
    for (const Tensor& tensor : tensors_) {
      const std::byte* stored = address_of(tensor.operand, frame.buffers);
      const std::byte* used = tensor.constant  ? tensor.constant->data()
                              : tensor.reorder ? frame.workspace + tensor.offset
                                               : stored;
      if (count < 2) reorder(tensor, stored, used);
      arguments[count++] = {tensor.argument, used};
    }
    for (const auto& [kind, operand] : post_ops_.operands)
      arguments[count++] = {kind, address_of(operand, frame.buffers)};
    primitive_->run(runtime, std::span(arguments).first(count), scratchpad);
    reorder(tensors_[2], arguments[2].data, address_of(tensors_[2].operand, frame.buffers));
  }

 private:
  struct Tensor {
    Operand operand;
    int argument = 0;
    BlobPtr constant;      // Reordered once.
    PrimitivePtr reorder;  // Or on each run, to or from `offset` in the workspace.
    int64_t offset = 0;
  };

  std::array<Tensor, 3> tensors_;  // The two inputs, then the output.
  PostOps post_ops_;
  PrimitivePtr primitive_;
  int nthr_ = 1;
  int64_t scratchpad_offset_ = 0;
};

}  // namespace

KernelPtr make_convolution(const KernelRequest& request) {
  return std::make_unique<ConvolutionKernel>(request);
}

bool has_tuned_convolution(const ir::Conv& op, const std::array<Dims, 3>& shapes) {
  const Roles roles = roles_of(op.direction);
  std::array<Layout, 3> stored;
  for (int i = 0; i < 3; ++i) {
    const Dims order = image_order(shapes[i].size(), op.channels_last && i != roles.w);
    stored[i] = layout_of({0, 0, DType::f32, shapes[i], dense_strides(shapes[i], order)},
                          i == roles.w ? op.groups : 1);
  }
  const auto wanted = wanted_layouts(op, stored, {DType::f32, DType::f32, DType::f32});
  return has_tuned_code(
      [&] { return describe(op, wanted[roles.x], wanted[roles.w], wanted[roles.y], {}); });
}

bool accepts_epilogue(const Step& step) {
  const Call& call = std::get<Call>(step.work);
  const auto& op = std::get<ir::Conv>(call.op);
  const Operand output = tidied(step.outputs[0], true);
  return op.direction == Direction::forward && op.channels_last && output.strides[1] == 1 &&
         span_of(output.shape, output.strides) == element_count(output.shape) &&
         (output.dtype == DType::f32 || output.dtype == DType::bf16) &&
         post_ops_of(*call.epilogue, output);
}

}  // namespace plait::cpu::onednn
