#include "runtime/schedule_edits.hpp"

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

}  // namespace plait
