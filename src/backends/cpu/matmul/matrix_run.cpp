#include "backends/cpu/matmul/matrix_run.hpp"

namespace plait::cpu::matmul {

MatrixRun::MatrixRun(const Product& product, const Blocking& blocking, const Finisher& finisher,
                     int64_t copy_bytes) {
  for (int axis = 0; axis < product.output.rank() - 2; ++axis) {
    if (product.output.shape[axis] > 1) axis_ = axis;
  }
  if (blocking.prefetches_matrices) plan_prefetches(product, blocking);
  const Side &rows = blocking.rows, &lanes = blocking.lanes;
  const int64_t depth = product.factors[0].depth();
  if (blocking.batches_per_item == 1 || rows.supply != Supply::in_place ||
      lanes.supply == Supply::up_front ||
      std::ranges::any_of(product.factors, [](const Factor& factor) { return !!factor.reader; }) ||
      finisher.has_work() || blocking.block_depth < depth) {
    return;
  }
  constexpr int64_t kCachedWords = 4 << 10;
  const bool copies = lanes.supply == Supply::by_block;
  const int64_t words = rows.indices * (depth + lanes.indices) +
                        (copies ? copy_bytes / kWordBytes : lanes.indices * depth);
  most_matrices_ = std::max<int64_t>(kCachedWords / words, 1);

  const auto bytes = [&](const Side& side) {
    const Operand& memory = product.factors[side.factor].memory;
    return memory.strides[axis_] * (bits_of(memory.dtype) / 8);
  };
  const auto stride = [&](const std::optional<LaneOperand>& operand) {
    return operand ? operand->batch_stride(axis_) : 0;
  };
  row_bytes_ = bytes(rows), lane_bytes_ = copies ? copy_bytes : bytes(lanes);
  lane_elements_ = product.factors[lanes.factor].memory.strides[axis_];
  sums_ = stride(finisher.sums()), addend_ = stride(finisher.addend());
  narrow_sums_ = stride(finisher.narrow_sums());
}

void MatrixRun::plan_prefetches(const Product& product, const Blocking& blocking) {
  const Side &rows = blocking.rows, &lanes = blocking.lanes;
  for (const Operand& operand :
       {product.factors[0].memory, product.factors[1].memory, product.output}) {
    const int64_t step = operand.strides[axis_];
    if (step > 0 && step <= 2 * operand.shape.end()[-2] * operand.shape.back())
      prefetched_.push_back(operand);
  }
  calls_per_matrix_ = ceil_div(lanes.indices * blocking.spread_words, blocking.tile_lanes) *
                      ceil_div(rows.indices, blocking.tile_rows);
}

void MatrixRun::start(Current& run, int64_t matrices, BufferTable buffers,
                      const int64_t* batch_index) const {
  run.matrices = matrices;
  for (Prefetcher* next = run.next; const Operand& operand : prefetched_) {
    const int64_t bytes = bytes_of(operand.dtype, matrices * operand.strides[axis_]);
    const std::byte* first =
        buffers[operand.buffer] + bytes_of(operand.dtype, matrix_offset(operand, batch_index));
    *next = Prefetcher::of(first + bytes, 1, bytes, 0);
    next->lines_per_turn = ceil_div(next->lines_left, matrices * calls_per_matrix_);
    ++next;
  }
}

}  // namespace plait::cpu::matmul
