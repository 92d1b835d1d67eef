#include "base/loop_program.hpp"

#include <bit>

#include "base/text.hpp"

namespace plait {

bool Scalar::operator==(const Scalar& other) const {
  return std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real) &&
         integer == other.integer;
}

std::string summarise(const LoopProgram& program) {
  using Kind = Instruction::Kind;
  std::string summary;
  const auto add = [&](auto... parts) { summary += text(summary.empty() ? "" : ", ", parts...); };
  for (const Instruction& instruction : program.code) {
    if (instruction.kind == Kind::apply) add(facts_of(instruction.fn).name);
    if (instruction.kind == Kind::reduce) add("reduce_", facts_of(instruction.fn).name);
    if (instruction.kind == Kind::cast) add("to_", instruction.dtype);
  }
  return summary.empty() ? "copy" : summary;
}

}  // namespace plait
