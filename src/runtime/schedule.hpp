// What the compiler hands a back end: steps over buffers, with no pointers and no machine code.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/operand.hpp"
#include "ir/ops.hpp"

namespace plait {

// Runs `program` at every index of a domain, which is the shape of each of the step's operands.
// An output that holds a reduction's result has stride 0 on the reduced axes.
struct Loop {
  LoopProgram program;
  AxisSet reduced_axes = 0;
};

// An elementwise program whose source is an op's result, and whose one result is stored in its
// place, with the type and strides of the step's first output.
struct Epilogue {
  LoopProgram program;
  std::vector<Operand> inputs;  // Each has the shape of the step's first output.
};

// One core op. The step's inputs are its arguments, and its outputs the op's result and those of
// its Extra results that are used, at their indices; an unused one in between has buffer -1.
struct Call {
  ir::Op op;
  std::optional<Epilogue> epilogue;
};

struct Schedule;

// Runs `body` on one thread for each index of `grid`. Input and output i of the body are the
// memory of the step's input and output i, which have the grid's shape and give where each
// slice starts.
struct Decomposed {
  Dims grid;
  std::shared_ptr<const Schedule> body;
};

struct Step {
  std::variant<Loop, Call, Decomposed> work;
  std::vector<Operand> inputs, outputs;
  // Steps of one stage are independent and may run side by side. Stages run in order.
  int stage = 0;
  std::vector<int> origins;  // The user's ops that it computes, as positions in Graph::origins.
  std::string note;          // Why it was not fused further, where that is known.
};

struct Buffer {
  enum class Kind : uint8_t {
    input,      // The caller's input number `port`.
    output,     // The caller's output number `port`.
    constant,   // `data`, in host memory.
    temporary,  // `bytes` bytes that the back end places in its arena.
    index,      // What index operands refer to. Its table entry is null.
  };
  Kind kind = Kind::temporary;
  int port = -1;
  int64_t bytes = 0;
  BlobPtr data;
};

// Only steps with at least one output element appear.
struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  // In order of stage.
  bool single_path = true;  // Each step depends on the one before it.
};

// Calls `visit` on each operand that a step reads, its epilogue's included.
template <class AnyStep, class Visit>
void for_each_read(AnyStep& step, const Visit& visit) {
  for (auto& operand : step.inputs) visit(operand);
  if (auto* call = std::get_if<Call>(&step.work); call && call->epilogue) {
    for (auto& operand : call->epilogue->inputs) visit(operand);
  }
}

}  // namespace plait
