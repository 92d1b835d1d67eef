#include "runtime/step_views.hpp"

#include <utility>

namespace plait {

Operand with_axes(Operand operand, const Dims& axes) {
  const Dims shape = std::exchange(operand.shape, Dims(axes.size(), 1));
  const Dims strides = std::exchange(operand.strides, Dims(axes.size(), 0));
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] < 0) continue;
    operand.shape[i] = shape[axes[i]];
    operand.strides[i] = strides[axes[i]];
  }
  return operand;
}

DType result_type(const Step& step) {
  if (const auto& epilogue = std::get<Call>(step.work).epilogue) {
    for (const Instruction& instruction : epilogue->program.code) {
      if (instruction.kind == Instruction::Kind::source) return instruction.dtype;
    }
  }
  return step.outputs[0].dtype;
}

}  // namespace plait
