#include "runtime/schedule_edits.hpp"

#include <algorithm>

namespace plait {

Step copy_step(const Operand& from, const Operand& to, std::vector<int> origins) {
  const Instruction load{.kind = Instruction::Kind::load, .dtype = from.dtype, .input = 0};
  return {.work = Loop{{{load}, {0}}},
          .inputs = {from},
          .outputs = {to},
          .origins = std::move(origins)};
}

Operand add_temporary(Schedule& schedule, DType dtype, Dims shape, Dims strides) {
  schedule.buffers.push_back({.bytes = bytes_of(dtype, element_count(shape))});
  return {static_cast<int>(schedule.buffers.size()) - 1, 0, dtype, std::move(shape),
          std::move(strides)};
}

Operand add_temporary_like(Schedule& schedule, const Operand& model, const Dims& order) {
  return add_temporary(schedule, model.dtype, model.shape, dense_strides(model.shape, order));
}

Operand without_repeats(Operand operand) {
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] == 0) operand.shape[axis] = std::min<int64_t>(operand.shape[axis], 1);
  }
  return operand;
}

}  // namespace plait
