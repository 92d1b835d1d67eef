// Writes a kernel's CUDA source: the prelude, declarations that fix its shapes, types and programs,
// and a body. Only numbers and Plait's own words go in, never a name from the user's graph.
#pragma once

#include <span>

#include "backends/cuda/lower/program.hpp"
#include "base/text.hpp"

namespace plait::cuda {

// The files in kernels/.
namespace kernel_text {
extern const std::string_view prelude, attention, indexing, resize, windows;
}

class Source {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    declarations_ += text(parts..., "\n");
  }
  void flag(std::string_view name) { line("#define ", name); }
  void constant(std::string_view name, int64_t value);
  void dims(std::string_view name, const Dims& values);
  // Offsets travel in the address, so that layers which repeat print the same source.
  void tensor(std::string_view name, const Operand& operand);

  // Declares name(args, at, source), the result of an elementwise program at an index.
  void function(std::string_view name, const LoopProgram& program, std::span<const Operand> inputs);
  // Declares the tensor Out, and put(args, at, result), which stores through the epilogue.
  // `operands` are the output, and then the epilogue's inputs.
  void output(const std::optional<Epilogue>& epilogue, std::span<const Operand> operands);
  // Declares, once, the scalar functions that a program calls.
  void use(const LoopProgram& program);

  const std::vector<Address>& addresses() const { return addresses_; }
  std::string print(std::string_view body, const Geometry& geometry) const;

 private:
  std::string declarations_;
  std::vector<Address> addresses_;
  uint64_t declared_functions_ = 0;
  int64_t largest_index_ = 0;
};

// What Source::output takes for a step.
std::vector<Operand> output_operands(const Step& step);

// The C++ type of an instruction's value.
inline std::string_view value_type(DType dtype) { return is_integer(dtype) ? "Long" : "float"; }

// Defines t<index> as a literal, or as a function or cast of earlier ones; otherwise as `given`.
std::string print_instruction(const LoopProgram& program, int index, std::string_view given = "");
std::string function_name(const LoopProgram& program, const Instruction& instruction);

}  // namespace plait::cuda
