#include "backends/cpu/onednn/post_ops.hpp"

#include <bit>
#include <utility>

namespace plait::cpu::onednn {
namespace {

using dnnl::algorithm;
using Kind = Instruction::Kind;

// Maximum and minimum are missing on purpose: oneDNN's turn NaN into a number.
std::optional<algorithm> algorithm_of(Fn fn) {
  switch (fn) {
    case Fn::add:
      return algorithm::binary_add;
    case Fn::mul:
      return algorithm::binary_mul;
    case Fn::abs:
      return algorithm::eltwise_abs;
    case Fn::sqrt:
      return algorithm::eltwise_sqrt;
    default:
      return std::nullopt;
  }
}

// The operand with extent 1 where it is broadcast, if oneDNN has a fast path for that.
std::optional<dnnl::memory::desc> layout_of(const Operand& operand, const Operand& output) {
  if (operand.is_index || (operand.dtype != DType::f32 && operand.dtype != output.dtype))
    return std::nullopt;
  bool like_output = true, by_channel = operand.strides[1] == 1;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.shape[axis] == 1) continue;
    like_output &= operand.strides[axis] == output.strides[axis];
    by_channel &= axis == 1 || operand.strides[axis] == 0;
  }
  if (like_output)
    return dnnl::memory::desc(output.shape, data_type_of(operand.dtype), output.strides);
  if (!by_channel) return std::nullopt;
  Dims shape(operand.rank(), 1);
  shape[1] = operand.shape[1];
  return dnnl::memory::desc(shape, data_type_of(operand.dtype), dense_strides(shape));
}

}  // namespace

std::optional<PostOps> post_ops_of(const Epilogue& epilogue, const Operand& output) {
  const std::vector<Instruction>& code = epilogue.program.code;
  PostOps post_ops;
  int current = -1;
  for (int i = 0; i < std::ssize(code); ++i) {
    const Instruction& instruction = code[i];
    if (instruction.kind == Kind::load || instruction.kind == Kind::literal) continue;
    const int previous = std::exchange(current, i);
    if (instruction.kind == Kind::source) continue;
    const bool first = instruction.args[0] == previous;
    if (previous < 0 || (!first && instruction.args[1] != previous)) return std::nullopt;
    if (instruction.kind == Kind::cast && i + 1 == std::ssize(code)) continue;  // The store rounds.
    const std::optional<algorithm> kind =
        instruction.kind == Kind::apply ? algorithm_of(instruction.fn) : std::nullopt;
    if (!kind || post_ops.chain.len() == kMostPostOps) return std::nullopt;
    post_ops.key.push_back(static_cast<int64_t>(instruction.fn));
    if (instruction.args[1] < 0) {
      post_ops.chain.append_eltwise(*kind, 0, 0);
      continue;
    }
    const Instruction& other = code[instruction.args[first ? 1 : 0]];
    if (other.kind == Kind::literal) {
      const auto value = static_cast<float>(other.literal.real);
      const bool adds = instruction.fn == Fn::add;
      post_ops.chain.append_eltwise(algorithm::eltwise_linear, adds ? 1 : value, adds ? value : 0);
      post_ops.key.insert(post_ops.key.end(), {-1, std::bit_cast<int32_t>(value)});
      continue;
    }
    if (other.kind != Kind::load) return std::nullopt;
    const Operand& operand = epilogue.inputs[other.input];
    const std::optional<dnnl::memory::desc> layout = layout_of(operand, output);
    if (!layout) return std::nullopt;
    post_ops.operands.emplace_back(
        DNNL_ARG_ATTR_MULTIPLE_POST_OP(post_ops.chain.len()) | DNNL_ARG_SRC_1, operand);
    post_ops.chain.append_binary(*kind, *layout);
    post_ops.key.insert(post_ops.key.end(),
                        {static_cast<int64_t>(operand.dtype), layout->get_dims() == output.shape});
  }
  if (epilogue.program.results[0] != current) return std::nullopt;
  return post_ops;
}

}  // namespace plait::cpu::onednn
