// A compiled graph: immutable, and tied to the nthr that it was compiled for.
#pragma once

#include "runtime/backend.hpp"

namespace plait {

struct StepReport {
  enum class Kind : uint8_t { fused, decomposed, single };
  Kind kind = Kind::single;
  std::string what;  // Such as "attention" or "matmul + add, tanh".
  std::string note;  // Why it was not fused further, where that is known.
  int stage = 0;
  std::vector<int> origins;  // Positions in Plan::origins.
};
std::string_view name_of(StepReport::Kind kind);

struct Plan {
  Options options;
  std::vector<ir::Port> inputs, outputs;
  std::vector<ir::Origin> origins;
  std::vector<StepReport> steps;
  std::vector<BlobPtr> constants;  // All that the steps read.
  std::unique_ptr<const Executable> executable;

  // Checks the counts of addresses and the scratchpad's size, then runs.
  void execute(const Invocation& invocation) const;
};

}  // namespace plait
