#include "backends/cuda/lower/source.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/cuda/lower/axes.hpp"

namespace plait::cuda {
namespace {

using Kind = Instruction::Kind;

std::string print_dims(const Dims& values) {
  std::string list;
  for (const int64_t value : values) list += text(list.empty() ? "" : ", ", value);
  return text("Dims<", list, ">");
}

// The last argument decides, since a condition comes first.
bool on_integers(const LoopProgram& program, const Instruction& instruction) {
  const int last = instruction.kind == Kind::reduce ? 0 : facts_of(instruction.fn).arity - 1;
  return is_integer(program.code[instruction.args[last]].dtype);
}

std::string_view real_source_of(Fn fn) {
  // Merged with a product, a softmax's x * scale - maximum would not be 0 at the maximum.
  if (fn == Fn::sub) return "__fsub_rn(a, b)";
  return fn == Fn::max ? "maximum_or_nan(a, b)" : facts_of(fn).real_source;
}

std::string print_value(const LoopProgram& program, const Instruction& instruction) {
  if (instruction.kind == Kind::literal) {
    const Scalar& value = instruction.literal;
    return is_integer(instruction.dtype)
               ? text(static_cast<uint64_t>(value.integer), "ULL")
               : text("__uint_as_float(", std::bit_cast<uint32_t>(static_cast<float>(value.real)),
                      "U)");
  }
  if (instruction.kind == Kind::cast) {
    return text("convert<", instruction.dtype, ">(t", instruction.args[0], ")");
  }
  std::string arguments;
  for (int i = 0; i < facts_of(instruction.fn).arity; ++i) {
    arguments += text(i > 0 ? ", t" : "t", instruction.args[i]);
  }
  return text(function_name(program, instruction), "(", arguments, ")");
}

}  // namespace

std::string function_name(const LoopProgram& program, const Instruction& instruction) {
  return text(on_integers(program, instruction) ? "integer_" : "real_",
              facts_of(instruction.fn).name);
}

std::string print_instruction(const LoopProgram& program, int index, std::string_view given) {
  const Instruction& instruction = program.code[index];
  return text("const ", value_type(instruction.dtype), " t", index, " = ",
              given.empty() ? print_value(program, instruction) : std::string(given), ";\n");
}

void Source::constant(std::string_view name, int64_t value) {
  line("constexpr auto ", name, " = ", value, ";");
}

void Source::dims(std::string_view name, const Dims& values) {
  line("using ", name, " = ", print_dims(values), ";");
}

void Source::tensor(std::string_view name, const Operand& operand) {
  const auto [first, last] = reach_of(operand);
  largest_index_ = std::max({largest_index_, last - first, element_count(operand.shape)});
  const int64_t bias = operand.is_index             ? operand.offset
                       : bits_of(operand.dtype) < 8 ? operand.offset & 1
                                                    : 0;
  // The stride of an axis that never moves may be anything, even too large for an index.
  Dims strides = operand.strides;
  for (int axis = 0; axis < operand.rank(); ++axis) strides[axis] *= operand.shape[axis] > 1;
  line("using ", name, " = Tensor<", addresses_.size(), ", ",
       operand.is_index ? "counter" : name_of(operand.dtype), ", ", print_dims(operand.shape), ", ",
       print_dims(strides), ", ", bias, ">;");
  if (!operand.is_index) addresses_.push_back(address_in(operand));
}

void Source::use(const LoopProgram& program) {
  for (const Instruction& instruction : program.code) {
    if (instruction.kind != Kind::apply && instruction.kind != Kind::reduce) continue;
    const uint64_t bit = uint64_t{1} << static_cast<int>(instruction.fn);
    if (std::exchange(declared_functions_, declared_functions_ | bit) & bit) continue;
    const FnFacts& facts = facts_of(instruction.fn);
    const auto declare = [&](std::string_view prefix, std::string_view type,
                             std::string_view body) {
      line("DEVICE ", type, " ", prefix, facts.name, "(", type, " a, ", type, " b = 0, ", type,
           " c = 0) { return ", body, "; }");
    };
    if (facts.takes_reals()) declare("real_", "float", real_source_of(instruction.fn));
    if (facts.takes_integers()) declare("integer_", "Long", facts.integer_source);
  }
}

void Source::function(std::string_view name, const LoopProgram& program,
                      std::span<const Operand> inputs) {
  use(program);
  for (size_t i = 0; i < inputs.size(); ++i) tensor(text(name, "_input", i), inputs[i]);
  std::string body;
  for (int index = 0; index < std::ssize(program.code); ++index) {
    const Instruction& instruction = program.code[index];
    std::string given = instruction.kind == Kind::source ? "source" : "";
    if (instruction.kind == Kind::load)
      given = text(name, "_input", instruction.input, "::load(args, at)");
    body += print_instruction(program, index, given);
  }
  line("template <class T> DEVICE auto ", name, "(const Args& args, const I* at, T source) {\n",
       body, "return ", program.code.empty() ? "source" : text("t", program.results[0]), ";\n}");
}

void Source::output(const std::optional<Epilogue>& epilogue, std::span<const Operand> operands) {
  tensor("Out", operands[0]);
  function("epilogue", epilogue ? epilogue->program : LoopProgram{}, operands.subspan(1));
  line("template <class T> DEVICE void put(const Args& args, const I* at, T result) {\n",
       "Out::store(args, at, epilogue(args, at, result));\n}");
}

std::string Source::print(std::string_view body, const Geometry& geometry) const {
  // Half the range, since kernels step past the end before they check.
  const bool narrow = std::max(largest_index_, geometry.global_range()) < INT32_MAX / 2;
  const std::string_view index = narrow ? "int" : "long long";
  return text("using I = ", index, ";\nusing Unsigned = unsigned ", index,
              ";\nconstexpr int kAddresses = ", addresses_.size(),
              ", kThreads = ", geometry.group_size, ";\nconstexpr I kBlocks = ", geometry.groups,
              ";\n", kernel_text::prelude, declarations_, body);
}

std::vector<Operand> output_operands(const Step& step) {
  std::vector<Operand> operands = {step.outputs[0]};
  if (const auto& epilogue = std::get<Call>(step.work).epilogue) {
    operands.append_range(epilogue->inputs);
  }
  return operands;
}

}  // namespace plait::cuda
