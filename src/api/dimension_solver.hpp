// Reads the values of named dimensions from the tensors that a caller has in hand.
#pragma once

#include <plait/plait.h>

#include <span>

#include "graph/source.hpp"

namespace plait::api {

class DimensionSolver {
 public:
  // Works out once which axis of which input gives each dimension. `source` is finalised, and must
  // outlive the solver.
  explicit DimensionSolver(const graph::Source& source);

  // Reads only those axes. Executing checks the rest.
  Dims solve(std::span<const plait_tensor> inputs) const;

 private:
  struct Clue {
    size_t dimension, input;
    const graph::Site* site;
    const graph::Formula* formula;  // Of this dimension, and of those that earlier clues give.
  };
  int64_t invert(const Clue& clue, int64_t seen, const Dims& values) const;

  const graph::Source& source_;
  std::vector<Clue> clues_;
};

}  // namespace plait::api
