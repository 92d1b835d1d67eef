// Writes a loop group out as a program.
#pragma once

#include "compiler/loop_groups.hpp"

namespace plait::compiler {

struct Draft {
  LoopProgram program;
  std::vector<int> loaded, stored;  // The term that each input reads, and each result stores.
  std::vector<int> origins;
};

Draft draft_program(const ir::Graph& graph, const LoopGroup& group);

}  // namespace plait::compiler
