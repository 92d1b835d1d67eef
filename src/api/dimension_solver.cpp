#include "api/dimension_solver.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"

namespace plait::api {

using graph::Site;

DimensionSolver::DimensionSolver(const graph::Source& source) : source_(source) {
  std::map<std::string_view, size_t> unknown;
  for (size_t i = 0; i < source.dimensions.size(); ++i) unknown[source.dimensions[i].name] = i;
  const auto scan = [&](Site::Field field, bool bare_only) {
    for (size_t input = 0; input < source.graph.inputs.size(); ++input) {
      for (const auto& [site, formula] : source.formulas_of(field, source.graph.inputs[input])) {
        std::set<std::string_view> open;
        for (const std::string& name : formula.names()) {
          if (unknown.contains(name)) open.insert(name);
        }
        if (open.size() != 1 || (bare_only && !formula.is_bare_name())) continue;
        clues_.push_back({unknown.extract(*open.begin()).mapped(), input, &site, &formula});
      }
    }
  };
  for (size_t before = SIZE_MAX; !unknown.empty() && unknown.size() < before;) {
    before = unknown.size();
    for (const bool bare_only : {true, false}) {
      scan(Site::Field::shape, bare_only);
      scan(Site::Field::strides, bare_only);
    }
  }
  if (!unknown.empty()) {
    fail(ErrorKind::invalid_input, "dimension '", unknown.begin()->first,
         "' cannot be read from the inputs' shapes; bind it by value");
  }
}

// The least value at which a formula that grows with its unknown reaches `seen`.
int64_t DimensionSolver::invert(const Clue& clue, int64_t seen, const Dims& values) const {
  graph::DimensionValues named;
  for (size_t i = 0; i < values.size(); ++i) named[source_.dimensions[i].name] = values[i];
  const graph::Dimension& dimension = source_.dimensions[clue.dimension];
  const auto value_at = [&](int64_t candidate) {
    named[dimension.name] = candidate;
    try {
      return clue.formula->evaluate(named);
    } catch (const Error&) {
      return INT64_MAX;
    }
  };
  int64_t low = std::max(dimension.min, -kMaxElements),
          high = std::min(dimension.max, kMaxElements);
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (value_at(middle) < seen) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  require(value_at(low) == seen, "input '", key_of(source_.graph.tensors.at(clue.site->owner)),
          "' has ", seen, " on axis ", clue.site->index, ", which is no value of '",
          clue.formula->text(), "'");
  return low;
}

Dims DimensionSolver::solve(std::span<const plait_tensor> inputs) const {
  require(inputs.size() == source_.graph.inputs.size(), "the plan takes ",
          source_.graph.inputs.size(), " inputs, but got ", inputs.size());
  Dims values(source_.dimensions.size());
  for (const Clue& clue : clues_) {
    const plait_tensor& given = inputs[clue.input];
    const graph::Tensor& port = source_.graph.tensors.at(clue.site->owner);
    if (given.rank != std::ssize(*port.shape) || !given.shape) {
      fail(ErrorKind::invalid_input, "input '", key_of(port), "' must have a shape of rank ",
           port.shape->size(), ", but has rank ", given.rank);
    }
    int64_t seen = given.shape[clue.site->index];
    if (clue.site->field == Site::Field::strides && given.strides) {
      seen = given.strides[clue.site->index];
    } else if (clue.site->field == Site::Field::strides) {
      const Dims shape(given.shape, given.shape + given.rank);
      element_count(shape);
      seen = dense_strides(shape)[clue.site->index];
    }
    values[clue.dimension] = clue.formula->is_bare_name() ? seen : invert(clue, seen, values);
  }
  return values;
}

}  // namespace plait::api
