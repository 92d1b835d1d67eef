// What `explain` says, and the three forms in which it says it. Each escapes users' names.
#pragma once

#include "api/plan.hpp"
#include "formats/json_writer.hpp"
#include "graph/partition.hpp"

namespace plait::api {

using Ops = std::vector<const graph::Op*>;

struct StepView {
  const StepReport& report;
  const std::string& kernel;
  Ops ops;
};
// `ops` are all those of the graph that `plan` was compiled from.
std::vector<StepView> steps_of(const Plan& plan, const Ops& ops);

struct Report {
  struct Part {
    graph::Partition partition;
    Ops ops;
    std::shared_ptr<const Program> program;  // Null if it is unsupported.
    std::vector<StepView> steps;
  };
  graph::Graph graph;  // With its shapes inferred.
  std::string device;
  int nthr = 0;
  graph::DimensionValues dimensions;
  std::vector<Part> parts;
};

std::string report_as_text(const Report& report);
std::string report_as_json(const Report& report);
std::string report_as_dot(const Report& report);

// Labels, which are safe to show. Of many ops, only the first are listed.
std::string label_of(const graph::Op& op);
std::string label_of(const Ops& ops);
std::string label_of(const graph::Tensor& tensor);
std::string label_of(const StepView& step, size_t number);

void put_step_members(const StepView& step, formats::JsonWriter& json);

}  // namespace plait::api
