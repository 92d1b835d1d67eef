// What values suit each of a graph's inputs, judged from how the graph uses them.
#pragma once

#include <plait/plait.hpp>
#include <unordered_map>

namespace plait::cli {

// Values drawn evenly from `low` to `high`, except for a share that are `masked`. The first element
// of each row never is, so that a mask leaves every row something.
struct Role {
  double low = 0, high = 0;
  double masked = 0, masked_share = 0;
};

// One for each input, and more. They aim to keep every value in the graph near
// 1, where a fault is not hidden by saturation and rounding is not magnified.
std::unordered_map<uint64_t, Role> deduce_roles(const Graph& graph);

}  // namespace plait::cli
