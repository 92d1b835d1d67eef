#include "backends/cpu/executor/segments.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace plait::cpu {
namespace {

// Sharing a wave costs a few cache misses, and opening a region a wake-up besides.
constexpr double kWaveWorthSharingNs = 2000, kRegionWorthOpeningNs = 4000;

class Segmenter {
 public:
  Segmenter(const BuiltSchedule& built, int nthr) : built_(built), nthr_(nthr) {}

  void add_stage(int begin, int end) {
    size_t phases = 0;
    for (int step = begin; step < end; ++step) {
      phases = std::max(phases, phases_of(step).size());
      if (!phases_of(step).empty()) continue;
      close();
      segments_.push_back({step, {}});
    }
    for (size_t phase = 0; phase < phases; ++phase) {
      Wave wave;
      double nanoseconds = 0;
      std::unordered_map<int, size_t> part_of_buffer;
      for (int step = begin; step < end; ++step) {
        if (phase >= phases_of(step).size()) continue;
        const Phase& work = phases_of(step)[phase];
        size_t index = wave.parts.size();
        if (work.shared_buffer >= 0)
          index = part_of_buffer.try_emplace(work.shared_buffer, index).first->second;
        Wave::Part& part =
            index < wave.parts.size() ? wave.parts[index] : wave.parts.emplace_back();
        part.strands.push_back({step, static_cast<int>(phase), work.items});
        part.items = std::max(part.items, work.items);
        nanoseconds += work.nanoseconds;
      }
      for (const Wave::Part& part : wave.parts) wave.items += part.items;
      add_wave(std::move(wave), nanoseconds);
    }
  }

  void close() {
    if (open_.waves.empty()) return;
    if (shared_ns_ < kRegionWorthOpeningNs) open_.tasks = 1;
    // No thread is worth waking for less than a microsecond of work.
    open_.tasks = static_cast<int>(std::clamp<double>(shared_ns_ / 1000, 1, open_.tasks));
    segments_.push_back({open_.waves[0].parts[0].strands[0].step, std::exchange(open_, {})});
    shared_ns_ = 0;
  }

  std::vector<Segment> finish() {
    close();
    return std::move(segments_);
  }

 private:
  const std::vector<Phase>& phases_of(int step) const {
    return built_.kernels()[step]->needs().phases;
  }

  void add_wave(Wave wave, double nanoseconds) {
    if (nthr_ > 1 && wave.items > 1 && nanoseconds >= kWaveWorthSharingNs) {
      open_.tasks = static_cast<int>(std::clamp<int64_t>(wave.items, open_.tasks, nthr_));
      shared_ns_ += nanoseconds;
      open_.waves.push_back(std::move(wave));
      return;
    }
    if (open_.waves.empty() || !open_.waves.back().serial) open_.waves.push_back({{}, true, 1});
    open_.waves.back().parts.append_range(wave.parts);
  }

  const BuiltSchedule& built_;
  int nthr_;
  std::vector<Segment> segments_;
  Region open_;
  double shared_ns_ = 0;
};

}  // namespace

std::vector<Segment> plan_segments(const Schedule& schedule, const BuiltSchedule& built, int nthr,
                                   bool merge) {
  Segmenter segmenter(built, nthr);
  const int count = static_cast<int>(schedule.steps.size());
  for (int begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && schedule.steps[end].stage == schedule.steps[begin].stage) ++end;
    segmenter.add_stage(begin, end);
    if (!merge) segmenter.close();
  }
  return segmenter.finish();
}

}  // namespace plait::cpu
