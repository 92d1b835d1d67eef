// What the rewrites have to say about the user's ops, for `explain`. The keys are origins.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

namespace plait::compiler {

struct Remarks {
  std::unordered_map<int, std::string> notes;          // Why a pattern was not used there.
  std::unordered_map<int, std::vector<int>> absorbed;  // The other ops that its node now computes.
};

}  // namespace plait::compiler
