// A chain of elementwise functions and reductions, as data. It is the body of a loop step, the
// epilogue of a matmul or convolution, and the score modifier of attention.
#pragma once

#include <array>
#include <vector>

#include "base/dtype.hpp"
#include "base/scalar_fn.hpp"

namespace plait {

// A number that is exact as an integer too.
struct Scalar {
  double real = 0;
  int64_t integer = 0;
  // Compares bits, so that NaN equals itself and -0 differs from 0.
  bool operator==(const Scalar& other) const;
};

// Values are computed in f32 when `dtype` is real or boolean, and in s64 otherwise. Only a cast or
// the final store narrows them to `dtype`.
struct Instruction {
  enum class Kind : uint8_t {
    load,     // Input number `input` of the program.
    source,   // The value that the enclosing kernel has just computed: a product or a score.
    literal,  // `literal`.
    apply,    // `fn` of `args`, which are all real or boolean, or all integer (bar a condition).
    cast,     // args[0] converted to `dtype`, as store_real or store_integer does.
    reduce,   // args[0] combined by `fn` over the loop's reduced axes, and broadcast back.
  };
  Kind kind = Kind::load;
  DType dtype = DType::f32;
  Fn fn = Fn::add;
  std::array<int, 3> args = {-1, -1, -1};  // Earlier instructions; -1 where unused.
  int input = -1;
  Scalar literal;

  bool operator==(const Instruction&) const = default;
};

struct LoopProgram {
  std::vector<Instruction> code;
  std::vector<int> results;  // The instruction that is stored to each output.

  int append(const Instruction& instruction) {
    code.push_back(instruction);
    return static_cast<int>(code.size()) - 1;
  }
  bool operator==(const LoopProgram&) const = default;
};

// The functions in order, as in "add, mul, reduce_add, rsqrt".
std::string summarise(const LoopProgram& program);

}  // namespace plait
