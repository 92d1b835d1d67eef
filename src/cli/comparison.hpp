// Whether a result is as close to the reference's as its types allow.
#pragma once

#include <plait/plait.hpp>

namespace plait::cli {

// The coarsest rounding that happens on the way to a tensor.
struct Precision {
  double epsilon = 0;        // Of the real types of 16 bits or more, and of the fpmath mode.
  bool requantised = false;  // A quantised value, which may round either way, is used again.
};
// For each of the graph's outputs.
std::vector<Precision> output_precisions(const Graph& graph);

struct Verdict {
  double error = 0;  // As a share of the tolerance: past 1 is a failure.
  std::string detail;
};
Verdict compare(const Tensor& actual, const Tensor& expected, const Precision& precision);

}  // namespace plait::cli
