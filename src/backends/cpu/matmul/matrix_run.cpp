#include "backends/cpu/matmul/matrix_run.hpp"

namespace plait::cpu::matmul {

MatrixRun::MatrixRun(const Product& product, const Blocking& blocking, const Finisher& finisher,
                     int64_t copy_bytes) {
  for (int axis = 0; axis < product.output.rank() - 2; ++axis) {
    if (product.output.shape[axis] > 1) axis_ = axis;
  }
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

}  // namespace plait::cpu::matmul
