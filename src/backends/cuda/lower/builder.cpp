#include "backends/cuda/lower/builder.hpp"

#include "backends/cuda/lower/axes.hpp"
#include "base/error.hpp"

namespace plait::cuda {

int Builder::add_buffer(Buffer buffer) {
  program_.buffers.push_back(std::move(buffer));
  return static_cast<int>(program_.buffers.size()) - 1;
}

Operand Builder::scratch(DType dtype, const Dims& shape, const Dims& order) {
  int& buffer = program_.workspace_buffers[step_];
  if (buffer < 0) buffer = add_buffer({});
  int64_t& used = program_.workspace_bytes[step_];
  const int64_t offset = used * 8 / bits_of(dtype);
  used += round_up(bytes_of(dtype, element_count(shape)), kArenaAlignment);
  return {buffer, offset, dtype, shape,
          order.empty() ? dense_strides(shape) : dense_strides(shape, order)};
}

Operand Builder::staged(const Operand& operand, DType dtype, const Dims& order,
                        bool keep_broadcasts) {
  Operand from = operand;
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (keep_broadcasts && from.strides[axis] == 0) from.shape[axis] = 1;
  }
  Operand to = scratch(dtype, from.shape, order);
  copy(from, to);
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (to.shape[axis] != operand.shape[axis]) to.strides[axis] = 0;
  }
  to.shape = operand.shape;
  return to;
}

Operand Builder::table(const void* data, DType dtype, const Dims& shape) {
  const int64_t bytes = bytes_of(dtype, element_count(shape));
  const int buffer = add_buffer({Buffer::Kind::constant, -1, bytes, copy_blob(data, bytes)});
  return {buffer, 0, dtype, shape, dense_strides(shape)};
}

Operand Builder::zeros(const Dims& shape) {
  constexpr float kZero = 0;
  return {table(&kZero, DType::f32, {1}).buffer, 0, DType::f32, shape, Dims(shape.size())};
}

Operand Builder::fault_record() {
  if (program_.fault_buffer < 0) program_.fault_buffer = add_buffer({Buffer::Kind::index});
  return {program_.fault_buffer, 0, DType::s64, {2}, {1}};
}

void Builder::add(std::string name, const Source& source, std::string_view body,
                  const Geometry& geometry) {
  if (geometry.groups == 0) return;
  program_.launches.push_back(
      {step_, std::move(name), source.addresses(), source.print(body, geometry), geometry});
}

void Builder::add(LibraryCall call, std::span<const Operand> operands) {
  Launch launch{.step = step_, .name = std::move(call.name), .enqueue = std::move(call.enqueue)};
  for (const Operand& operand : operands) launch.addresses.push_back(address_in(operand));
  launch.addresses.push_back(address_in(scratch(DType::u8, {call.workspace_bytes})));
  program_.launches.push_back(std::move(launch));
}

void Builder::finish(const Operand& result, const std::optional<Epilogue>& epilogue,
                     const Operand& to) {
  Epilogue loop = epilogue.value_or(Epilogue{{{{.kind = Instruction::Kind::source}}, {0}}});
  for (Instruction& instruction : loop.program.code) {
    if (instruction.kind != Instruction::Kind::source) continue;
    instruction = {.dtype = result.dtype, .input = static_cast<int>(loop.inputs.size())};
  }
  loop.inputs.push_back(result);
  lower_loop(*this, {std::move(loop.program)}, std::move(loop.inputs), {to});
}

Program lower(const Schedule& schedule, const Options& options, const Target& target) {
  Program program{schedule.buffers,
                  {},
                  std::vector(schedule.steps.size(), -1),
                  std::vector<int64_t>(schedule.steps.size())};
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    Builder builder(program, index, options, target);
    if (const auto* loop = std::get_if<Loop>(&step.work)) {
      lower_loop(builder, *loop, step.inputs, step.outputs);
      continue;
    }
    const ir::Op& any = std::get<Call>(step.work).op;
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { lower_call(builder, step, op); }) {
            lower_call(builder, step, op);
          } else {
            fail(ErrorKind::unsupported, "the CUDA back end cannot run ", name_of(any));
          }
        },
        any);
  }
  return program;
}

}  // namespace plait::cuda
