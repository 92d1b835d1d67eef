// The edges of a command graph.
#pragma once

#include "backends/cuda/lower/program.hpp"

namespace plait::cuda {

// The launches that each one follows. Those of a step are a chain, the steps of a stage lie side by
// side, and stages follow each other, because the arena reuses memory between them. The number of
// edges is linear in the number of launches.
std::vector<std::vector<int>> predecessors_of(const Program& program, const Schedule& schedule);

}  // namespace plait::cuda
