#include "backends/cpu/executor/region.hpp"

#include <hwy/cache_control.h>
#include <sched.h>

#include <atomic>
#include <exception>
#include <new>

#include "base/error.hpp"

namespace plait::cpu {
namespace {

// Each task owns an equal run of a wave's items, the same on every execution, so that weights stay
// in its cache. Its cursor holds the wave in its high bits and the items taken in the low ones, so
// nothing has to be reset between waves.
struct alignas(kCacheLine) Cursor {
  std::atomic<uint64_t> value = 0;
};
constexpr int kItemBits = 40;

// Items [begin, end) of a part.
void run_part(const Wave::Part& part, int64_t begin, int64_t end, const BuiltSchedule& schedule,
              std::byte* memory, int task) {
  for (const auto& [step, phase, items] : part.strands) {
    const Kernel& kernel = *schedule.kernels()[step];
    const Frame frame = schedule.frame(memory, step, task);
    const auto own = [&](int64_t item) {
      return items == part.items ? item : item * items / part.items;
    };
    for (int64_t item = own(begin), last = own(end); item < last; ++item)
      kernel.run(phase, item, frame);
  }
}

void run_serial_wave(const Wave& wave, const BuiltSchedule& schedule, std::byte* memory, int task) {
  for (const Wave::Part& part : wave.parts) {
    const int64_t together = part.strands.size() == 1 ? part.items : 1;
    for (int64_t item = 0; item < part.items; item += together)
      run_part(part, item, item + together, schedule, memory, task);
  }
}

class Team {
 public:
  Team(const Region& region, const BuiltSchedule& schedule, std::byte* memory, std::byte* state)
      : region_(region),
        schedule_(schedule),
        memory_(memory),
        cursors_(reinterpret_cast<Cursor*>(state)) {
    for (int task = 0; task < region.tasks; ++task) new (cursors_ + task) Cursor;
  }

  void run_task(int task) noexcept {
    try {
      int64_t goal = 0;
      for (size_t wave = 0; wave < region_.waves.size(); ++wave) {
        if (!wait_until(goal)) return;
        goal += region_.waves[wave].items;
        for (int turn = 0; turn < region_.tasks; ++turn) {
          if (turn > 0 && done_.load(std::memory_order_relaxed) >= goal) break;
          drain(wave, (task + turn) % region_.tasks, task);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void check() const {
    if (error_) std::rethrow_exception(error_);
    int64_t total = 0;
    for (const Wave& wave : region_.waves) total += wave.items;
    if (done_ != total)
      fail(ErrorKind::runtime, "the threading runtime returned without running its tasks");
  }

 private:
  bool wait_until(int64_t goal) const {
    // Past a short spin, the thread that is awaited may be in need of this core.
    constexpr int kSpins = 1000;
    for (int spins = 0; done_.load(std::memory_order_acquire) < goal; spins += spins < kSpins) {
      if (failed_.load(std::memory_order_relaxed)) return false;
      spins < kSpins ? hwy::Pause() : static_cast<void>(sched_yield());
    }
    return true;
  }

  // Runs what is left of `owner`'s items.
  void drain(uint64_t index, int owner, int task) {
    const Wave& wave = region_.waves[index];
    const int64_t begin = ceil_div(wave.items * owner, region_.tasks);
    const uint64_t first = index << kItemBits;
    const uint64_t end = first + (ceil_div(wave.items * (owner + 1), region_.tasks) - begin);
    std::atomic<uint64_t>& cursor = cursors_[owner].value;
    int64_t count = 0;
    for (uint64_t seen = cursor.load(std::memory_order_relaxed); std::max(seen, first) < end;) {
      const uint64_t mine = std::max(seen, first);
      if (!cursor.compare_exchange_weak(seen, mine + 1, std::memory_order_relaxed)) continue;
      run_item(wave, begin + static_cast<int64_t>(mine - first), task);
      seen = mine + 1;
      ++count;
    }
    if (count > 0) done_.fetch_add(count, std::memory_order_release);
  }

  void run_item(const Wave& wave, int64_t item, int task) const {
    if (wave.serial) return run_serial_wave(wave, schedule_, memory_, task);
    const Wave::Part* part = wave.parts.data();
    for (; item >= part->items; ++part) item -= part->items;
    run_part(*part, item, item + 1, schedule_, memory_, task);
  }

  const Region& region_;
  const BuiltSchedule& schedule_;
  std::byte* memory_;
  Cursor* cursors_;
  std::exception_ptr error_;
  std::atomic<bool> failed_ = false;
  alignas(kCacheLine) std::atomic<int64_t> done_ = 0;
};

}  // namespace

int64_t region_state_bytes(int nthr) { return nthr * int64_t{sizeof(Cursor)}; }

void run_region(const Region& region, const BuiltSchedule& schedule, std::byte* memory,
                std::byte* state, threading::Runtime& runtime) {
  if (region.tasks == 1) {
    for (const Wave& wave : region.waves) run_serial_wave(wave, schedule, memory, 0);
    return;
  }
  Team team(region, schedule, memory, state);
  runtime.parallel_for(region.tasks, [&team](int task) { team.run_task(task); });
  team.check();
}

}  // namespace plait::cpu
