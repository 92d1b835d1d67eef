#include "backends/cpu/executor/built_schedule.hpp"

#include <algorithm>

#include "backends/cpu/kernel_factories.hpp"

namespace plait::cpu {

BuiltSchedule::BuiltSchedule(const Schedule& schedule, const Options& options, bool in_slice) {
  std::vector<int64_t> workspaces;
  for (const Step& step : schedule.steps) {
    kernels_.push_back(make_kernel({step, schedule.buffers, options, in_slice}));
    const KernelNeeds& needs = kernels_.back()->needs();
    workspaces.push_back(needs.workspace_bytes);
    slot_bytes_ = std::max(slot_bytes_, round_up(needs.slot_bytes, kCacheLine));
  }
  arena_ = plan_arena(schedule, workspaces, kCacheLine);

  for (size_t i = 0; i < schedule.buffers.size(); ++i) {
    const Buffer& buffer = schedule.buffers[i];
    if (buffer.data) constants_.push_back(buffer.data);
    entries_.push_back({buffer.kind, buffer.port >= 0 ? buffer.port : arena_.buffer_offsets[i],
                        buffer.data ? const_cast<std::byte*>(buffer.data->data()) : nullptr});
  }
  Carver carver(bytes_);
  table_offset_ = carver.take(std::ssize(entries_) * int64_t{sizeof(void*)});
  arena_offset_ = carver.take(arena_.bytes);
  slots_offset_ = carver.take(slot_bytes_ * options.nthr);
}

int64_t BuiltSchedule::own_bytes() const {
  constexpr int64_t kTypicalKernelBytes = 2048;
  int64_t bytes = 0;
  for (const KernelPtr& kernel : kernels_) bytes += kTypicalKernelBytes + kernel->needs().own_bytes;
  return bytes;
}

}  // namespace plait::cpu
