// What stands behind a plait_plan.
#pragma once

#include "api/frozen_graph.hpp"
#include "api/settings.hpp"
#include "runtime/plan.hpp"

namespace plait::api {

// What the program cache holds. Graphs that differ only in ids and names share one, so those are
// always taken from the handle's own graph.
struct Program {
  explicit Program(Plan compiled);

  Plan plan;                           // Without an executable, for an unbound plan.
  std::vector<plait_tensor> expected;  // The inputs, then the outputs.
};

// Port `index` of a graph, counting the inputs and then the outputs.
const graph::Tensor& port_tensor(const graph::Graph& graph, size_t index);

}  // namespace plait::api

struct plait_plan {
  // With `values`, which follow the graph's dimensions, it is bound; a graph without any always is.
  // If the settings have no nthr, the runtime's is recorded.
  plait_plan(plait::api::FrozenPtr graph, plait::api::Settings settings,
             std::optional<std::span<const int64_t>> values, plait_runtime* runtime);

  // Throws an Error that names the dimensions if the plan is unbound.
  const plait::Plan& executable() const;

  plait::api::FrozenPtr graph;
  plait::api::Settings settings;
  plait::Dims values;
  std::shared_ptr<const plait::api::Program> program;

  struct Ports {
    std::vector<std::string> names;
    std::vector<plait_port> ports;
  };
  plait::api::Lazy<Ports> ports;
};
