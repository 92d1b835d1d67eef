// What the CPU executor runs. A kernel knows nothing of threads: it offers items of work.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/operand.hpp"

namespace plait::threading {
class Runtime;
}

namespace plait::cpu {

// The memory of one execution. Both blocks are aligned to a cache line, and uninitialised.
struct Frame {
  BufferTable buffers;
  std::byte* workspace;  // Shared by the items of this step, from its first phase to its last.
  std::byte* slot;       // Private to the running task. It does not outlast a call of run().
};

// Items of one phase may run in any order, on any tasks, and must give the same bits however they
// do. A phase starts when the one before it is complete.
struct Phase {
  int64_t items = 1;
  // A rough time for all of them on one core. Small phases run on the calling thread alone.
  double nanoseconds = 0;
  // A buffer that the items go through from its start to its end, as those of other steps may too.
  int shared_buffer = -1;
};

struct KernelNeeds {
  std::string name;
  // Empty for a kernel that spreads its own work, in run_on().
  std::vector<Phase> phases;
  int64_t workspace_bytes = 0, slot_bytes = 0;
  int64_t own_bytes = 0;  // Large memory that the kernel holds, such as reordered weights.
};

// Immutable once built. Nothing on the run path allocates or looks anything up. A kernel may throw
// an Error, as for an index out of range; the executor carries it to the caller.
class Kernel {
 public:
  virtual ~Kernel() = default;
  const KernelNeeds& needs() const { return needs_; }

  // Each task starts on its own run of consecutive items, and then helps the others, so uneven
  // items balance. Claiming one costs about 20 ns.
  virtual void run(int /*phase*/, int64_t /*item*/, const Frame& /*frame*/) const {}
  // Called outside any parallel region, to start at most the plan's nthr tasks at a time.
  virtual void run_on(threading::Runtime& /*runtime*/, const Frame& /*frame*/) const {}

 protected:
  KernelNeeds needs_;
};
using KernelPtr = std::unique_ptr<const Kernel>;

// Hands out offsets in a workspace or slot, so that one piece of code gives its size and layout.
class Carver {
 public:
  explicit Carver(int64_t& total_bytes) : total_bytes_(total_bytes) {}
  int64_t take(int64_t bytes) {
    const int64_t offset = total_bytes_;
    total_bytes_ += round_up(bytes, 64);
    return offset;
  }

 private:
  int64_t& total_bytes_;
};

}  // namespace plait::cpu
