// A finalised graph, which its handle and its plans share.
#pragma once

#include <plait/plait.h>

#include <unordered_set>

#include "api/dimension_solver.hpp"
#include "api/lazy.hpp"
#include "cache/cache.hpp"
#include "graph/source.hpp"

namespace plait::api {

class FrozenGraph {
 public:
  // Finalises `source`, and takes it only if that succeeds.
  explicit FrozenGraph(graph::Source&& source);
  FrozenGraph(const FrozenGraph&) = delete;
  ~FrozenGraph();

  const graph::Source& source() const { return source_; }
  const cache::StemPtr& stem() const { return stem_; }
  const std::vector<plait_dimension>& dimensions() const { return dimensions_; }

  // The graph at the dimensions' example values, with all that can be inferred.
  struct Example {
    graph::Graph graph;
    std::vector<std::string> reasons;  // For each op, why Plait cannot run it.
  };
  const Example& example() const;
  const DimensionSolver& solver() const {
    return solver_.get([&] { return DimensionSolver(source_); });
  }

  // The bytes of those of a new plan's constants that evicting it would free. Weights are not among
  // them: the graph holds its own data, and with named dimensions also what its first plan folded.
  int64_t charge_for(const std::vector<BlobPtr>& constants) const;

 private:
  graph::Source source_;
  cache::StemPtr stem_;
  bool keyed_by_identity_ = false;
  std::vector<plait_dimension> dimensions_;
  std::unordered_set<BlobPtr> data_;
  Lazy<std::unordered_set<BlobPtr>> first_constants_;
  Lazy<Example> example_;
  Lazy<DimensionSolver> solver_;
};
using FrozenPtr = std::shared_ptr<const FrozenGraph>;

struct GraphView;

}  // namespace plait::api

// Holds a draft until it is first used, and again after each change.
struct plait_graph {
  explicit plait_graph(plait::graph::Source source = {}) : draft_(std::move(source)) {}

  plait::graph::Source& edit();
  const plait::api::FrozenPtr& frozen() const;

  plait::api::Lazy<std::shared_ptr<const plait::api::GraphView>> view;

 private:
  mutable plait::graph::Source draft_;
  plait::api::Lazy<plait::api::FrozenPtr> frozen_;
};
