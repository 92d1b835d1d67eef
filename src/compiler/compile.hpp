// The path from core IR to a plan.
#pragma once

#include "compiler/remarks.hpp"
#include "runtime/plan.hpp"

namespace plait::compiler {

// Constants are folded on `host`, a back end that runs in host memory, using `runtime`.
struct Toolchain {
  const Backend& target;
  const Backend& host;
  threading::Runtime& runtime;
};

// Canonicalises, matches patterns, lets the back end specialise and folds constants.
Remarks optimise(ir::Graph& graph, const Options& options, const Toolchain& toolchain);

Plan compile(ir::Graph graph, const Options& options, const Toolchain& toolchain);

}  // namespace plait::compiler
