#include "backends/cpu/executor/executable.hpp"

#include <algorithm>
#include <chrono>
#include <optional>

#include "backends/cpu/executor/scratchpads.hpp"
#include "backends/cpu/executor/segments.hpp"
#include "base/text.hpp"

namespace plait::cpu {
namespace {

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Schedule& schedule, const Options& options)
      : built_(schedule, options, false) {
    const bool merge = options.in_order && !options.profile;
    segments_ = plan_segments(schedule, built_, options.nthr, merge);
    const auto regions = std::ranges::count_if(segments_, [](const Segment& segment) {
      return segment.region.tasks > 1 || segment.region.waves.empty();
    });
    report_.target = text("cpu ", name_of(options.isa));
    report_.order = text(!merge                 ? "step by step"
                         : schedule.single_path ? "in order"
                                                : "branches side by side",
                         ", ", regions, regions == 1 ? " parallel region" : " parallel regions");
    for (const KernelPtr& kernel : built_.kernels())
      report_.kernels.push_back(kernel->needs().name);
    // The caller's buffer need not be aligned.
    report_.scratchpad_bytes = built_.bytes() + region_state_bytes(options.nthr) + kCacheLine - 1;
    report_.arena_bytes = built_.arena().bytes;
    report_.peak_live_bytes = built_.arena().peak_live_bytes;
    report_.slot_bytes = built_.slot_bytes();
    report_.own_bytes = built_.own_bytes();
  }

  const BuildReport& report() const override { return report_; }

  void run(const Invocation& invocation) const override {
    std::optional<BorrowedScratchpad> borrowed;
    std::byte* memory = invocation.scratchpad.data();
    if (!memory) memory = borrowed.emplace(report_.scratchpad_bytes).data();
    memory += -reinterpret_cast<uintptr_t>(memory) % kCacheLine;
    built_.bind(
        memory, [&](int64_t port) { return invocation.inputs[port]; },
        [&](int64_t port) { return invocation.outputs[port]; });
    if (!invocation.times.empty()) return run_timed(memory, invocation);
    for (const Segment& segment : segments_) run(segment, memory, *invocation.runtime);
  }

 private:
  void run(const Segment& segment, std::byte* memory, threading::Runtime& runtime) const {
    if (segment.region.waves.empty()) {
      built_.kernels()[segment.step]->run_on(runtime, built_.frame(memory, segment.step, 0));
    } else {
      run_region(segment.region, built_, memory, memory + built_.bytes(), runtime);
    }
  }

  void run_timed(std::byte* memory, const Invocation& invocation) const {
    using Clock = std::chrono::steady_clock;
    const auto elapsed_us = [start = Clock::now()] {
      return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    };
    for (const Segment& segment : segments_) {
      const double start_us = elapsed_us();
      run(segment, memory, *invocation.runtime);
      invocation.times[segment.step] = {start_us, elapsed_us() - start_us};
    }
  }

  BuiltSchedule built_;
  std::vector<Segment> segments_;
  BuildReport report_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(const Schedule& schedule, const Options& options) {
  return std::make_unique<CpuExecutable>(schedule, options);
}

}  // namespace plait::cpu
