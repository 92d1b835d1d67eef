#include "compiler/stages.hpp"

#include <algorithm>

namespace plait::compiler {

void assign_stages(Schedule& schedule, bool side_by_side) {
  // A step that writes more than this fills the threads by itself, and would only add to the arena.
  constexpr int64_t kMaxStageBytes = 1 << 20;
  constexpr int kMaxStageSteps = 16;
  std::vector<int> last_writer(schedule.buffers.size(), -1);
  int stage = -1, stage_start = 0;
  int64_t stage_bytes = 0;
  schedule.single_path = true;
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    Step& step = schedule.steps[index];
    int latest = -1;
    for_each_read(
        step, [&](const Operand& read) { latest = std::max(latest, last_writer[read.buffer]); });
    int64_t bytes = 0;
    for (const Operand& output : step.outputs) {
      if (output.buffer < 0) continue;
      last_writer[output.buffer] = index;
      bytes += schedule.buffers[output.buffer].bytes;
    }
    schedule.single_path &= latest == index - 1;
    stage_bytes += bytes;
    if (index == 0 || !side_by_side || latest >= stage_start || stage_bytes > kMaxStageBytes ||
        index - stage_start >= kMaxStageSteps) {
      ++stage;
      stage_start = index;
      stage_bytes = bytes;
    }
    step.stage = stage;
  }
}

}  // namespace plait::compiler
