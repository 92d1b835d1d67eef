#include "backends/cuda/lower/order.hpp"

namespace plait::cuda {

std::vector<std::vector<int>> predecessors_of(const Program& program, const Schedule& schedule) {
  constexpr size_t kMostBranches = 8;
  std::vector<std::vector<int>> predecessors;
  std::vector<int> earlier,
      ends;  // The last launch of each branch, of the last stage and this one.
  size_t branch = 0;
  for (int i = 0; i < std::ssize(program.launches); ++i) {
    const int step = program.launches[i].step, previous = i > 0 ? program.launches[i - 1].step : -1;
    if (previous < 0 || schedule.steps[step].stage != schedule.steps[previous].stage) {
      earlier = std::move(ends);
      ends.clear();
      branch = 0;
    } else if (step != previous) {
      branch = (branch + 1) % kMostBranches;
    }
    predecessors.push_back(branch < ends.size() ? std::vector{ends[branch]} : earlier);
    ends.resize(std::max(ends.size(), branch + 1));
    ends[branch] = i;
  }
  return predecessors;
}

}  // namespace plait::cuda
