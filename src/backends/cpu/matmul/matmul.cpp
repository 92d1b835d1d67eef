#include "backends/cpu/matmul/matmul.hpp"

#include <algorithm>

#include "backends/cpu/last_level_cache.hpp"
#include "backends/cpu/onednn/library.hpp"

namespace plait::cpu {
namespace matmul {
namespace {

// [..., K, N] as [..., N, K].
Operand with_depth_last(Operand operand) {
  std::iter_swap(operand.shape.end() - 2, operand.shape.end() - 1);
  std::iter_swap(operand.strides.end() - 2, operand.strides.end() - 1);
  return operand;
}

// Expands quantised weights as they are read, a few runs at a time.
class Dequantiser final : public Reader {
 public:
  // `scales` and `zero_points` are laid out as the factor is, with one entry for each group.
  Dequantiser(const Factor& codes, Operand scales, Operand zero_points, int64_t index_group,
              int64_t depth_group, Isa isa)
      : movers_(movers_of(isa)),
        dequantise_(movers_.dequantiser(codes.memory.dtype)),
        along_depth_(codes.runs_along_depth),
        run_group_(along_depth_ ? index_group : depth_group),
        element_group_(along_depth_ ? depth_group : index_group),
        codes_(matrix_of(codes.memory)),
        scales_(matrix_of(std::move(scales))),
        zero_points_(matrix_of(std::move(zero_points))) {}

  void read(const Source& source, const Block& block, DType, Rows out) const override {
    const int64_t run = along_depth_ ? block.index : block.depth;
    const int64_t runs = along_depth_ ? block.indices : block.depths;
    const int64_t start = along_depth_ ? block.depth : block.index;
    const int64_t length = along_depth_ ? block.depths : block.indices;

    alignas(64) std::byte scales[kEntries * kWordBytes], zero_points[kEntries * kWordBytes];
    const int64_t most_length = std::min(length, (kEntries - 1) * element_group_);
    for (int64_t i = 0; i < length; i += most_length) {
      const int64_t count = std::min(most_length, length - i);
      const int64_t first = (start + i) / element_group_;
      const int64_t entries = (start + i + count - 1) / element_group_ - first + 1;
      for (int64_t r = 0, rows = 0; r < runs; r += rows) {
        // Either each run has entries of its own, or the runs of a group share theirs.
        const bool own = run_group_ == 1;
        rows = std::min(runs - r, own ? kEntries / entries : run_group_ - (run + r) % run_group_);
        const int64_t stride = own ? entries * kWordBytes : 0, row = (run + r) / run_group_;
        scales_.widen(scales_.runs(source, row, own ? rows : 1, first, entries), {scales, stride});
        zero_points_.widen(zero_points_.runs(source, row, own ? rows : 1, first, entries),
                           {zero_points, stride});
        dequantise_(codes_.runs(source, run + r, rows, start + i, count),
                    {{scales, stride},
                     {zero_points, stride},
                     element_group_,
                     start + i - first * element_group_},
                    {out[r] + i * kWordBytes, out.stride});
      }
    }
  }

 private:
  static constexpr int64_t kEntries = 512;

  struct Matrix {
    Operand operand;
    int64_t run_stride, element_stride;
    ReadRuns widen;

    Runs runs(const Source& source, int64_t run, int64_t count, int64_t start,
              int64_t length) const {
      const int64_t first =
          matrix_offset(operand, source.batch_index) + run * run_stride + start * element_stride;
      return {source.buffers[operand.buffer], first, run_stride, element_stride, count, length};
    }
  };

  Matrix matrix_of(Operand operand) const {
    const int64_t by_index = operand.strides.end()[-2], by_depth = operand.strides.back();
    const ReadRuns widen = movers_.reader(operand.dtype, DType::f32);
    return {std::move(operand), along_depth_ ? by_index : by_depth,
            along_depth_ ? by_depth : by_index, widen};
  }

  const Movers& movers_;
  Dequantise dequantise_;
  bool along_depth_;
  int64_t run_group_, element_group_;
  Matrix codes_, scales_, zero_points_;
};

}  // namespace

Machine machine_of(const KernelRequest& request) {
  // Long plans are not counted, so that building them stays linear.
  constexpr size_t kMostBuffers = 64;
  Machine machine{request.options.isa, request.in_slice ? 1 : request.options.nthr};
  machine.follows_streams = hardware_follows_streams();
  // Only programs that multiply narrow types should make Linux enlarge their signal frames.
  const auto is_narrow = [](const Operand& input) { return bits_of(input.dtype) <= 16; };
  if (std::ranges::any_of(request.step.inputs, is_narrow))
    machine.matrix_unit = matrix_unit_of(machine.isa);
  if (request.buffers.size() > kMostBuffers) return machine;
  int64_t bytes = 0;
  for (const Buffer& buffer : request.buffers)
    bytes += buffer.data ? buffer.data->size() : buffer.bytes;
  machine.weights_stay_cached = bytes <= kCachedBytes;
  machine.plan_fits_cache = machine.weights_stay_cached || fits_last_level_cache(bytes);
  return machine;
}

Factor weights_factor(const Operand& weights, const ir::MatMul& op, int64_t depth,
                      int64_t columns) {
  if (op.packed_group == 0) return stored_factor(with_depth_last(weights));
  Factor factor{.memory = weights,
                .runs_along_depth = false,
                .panel_stride = std::max<int64_t>(1, weights.strides.end()[-2]),
                .group = op.packed_group};
  factor.memory.shape.end()[-2] = columns, factor.memory.shape.back() = depth;
  return factor;
}

Product product_of_matmul(const Step& step, Isa isa) {
  const Call& call = std::get<Call>(step.work);
  const auto& op = std::get<ir::MatMul>(call.op);
  const Operand &a = step.inputs[0], &b = step.inputs[1], &output = step.outputs[0];
  Factor weights = weights_factor(b, op, a.shape.back(), output.shape.back());
  if (op.depth_group != 0) {
    weights.reader = std::make_shared<Dequantiser>(weights, with_depth_last(step.inputs[2]),
                                                   with_depth_last(step.inputs[3]), op.column_group,
                                                   op.depth_group, isa);
    // The product folds a batch axis only if the weights are the same along it.
    for (int axis = 0; axis < b.rank() - 2; ++axis) {
      if (step.inputs[2].strides[axis] != 0 || step.inputs[3].strides[axis] != 0)
        weights.reader_axes |= axis_bit(axis);
    }
  }
  return {{stored_factor(a), std::move(weights)}, op.in_integers, output, call.epilogue};
}

}  // namespace matmul

KernelPtr make_matmul_kernel(const KernelRequest& request) {
  const matmul::Machine machine = matmul::machine_of(request);
  matmul::Product product = matmul::product_of_matmul(request.step, machine.isa);
  fold_batches(product);
  if (request.in_slice && request.options.attention == Options::Attention::decomposed) {
    if (KernelPtr kernel = onednn::try_make_product(product, machine)) return kernel;
  }
  return make_product_kernel(std::move(product), machine);
}

}  // namespace plait::cpu
