// A schedule's kernels, and the layout of the memory that they need.
#pragma once

#include <span>

#include "backends/cpu/kernel.hpp"
#include "runtime/arena.hpp"
#include "runtime/options.hpp"

namespace plait::cpu {

// The one place that lays out a scratchpad: the buffer table, the arena, then nthr slots.
class BuiltSchedule {
 public:
  BuiltSchedule(const Schedule& schedule, const Options& options, bool in_slice);

  const std::vector<KernelPtr>& kernels() const { return kernels_; }
  const Arena& arena() const { return arena_; }
  int64_t slot_bytes() const { return slot_bytes_; }
  int64_t bytes() const { return bytes_; }
  int64_t own_bytes() const;

  // Fills in the buffer table in `memory`, which is aligned to a cache line. `input` and `output`
  // give the address of each port.
  template <class Input, class Output>
  void bind(std::byte* memory, const Input& input, const Output& output) const {
    auto* table = reinterpret_cast<std::byte**>(memory + table_offset_);
    std::byte* arena = memory + arena_offset_;
    for (size_t i = 0; i < entries_.size(); ++i) {
      const auto [kind, value, address] = entries_[i];
      table[i] = kind == Buffer::Kind::temporary ? arena + value
                 : kind == Buffer::Kind::input   ? static_cast<std::byte*>(input(value))
                 : kind == Buffer::Kind::output  ? static_cast<std::byte*>(output(value))
                                                 : address;
    }
  }

  Frame frame(std::byte* memory, int step, int task) const {
    return {reinterpret_cast<BufferTable>(memory + table_offset_),
            memory + arena_offset_ + arena_.workspace_offsets[step],
            memory + slots_offset_ + task * slot_bytes_};
  }

  // Runs every phase of a step on the calling thread.
  void run_serially(std::byte* memory, int step) const {
    const Kernel& kernel = *kernels_[step];
    const Frame own = frame(memory, step, 0);
    int phase = 0;
    for (const Phase& work : kernel.needs().phases) {
      for (int64_t item = 0; item < work.items; ++item) kernel.run(phase, item, own);
      ++phase;
    }
  }

 private:
  struct Entry {
    Buffer::Kind kind;
    int64_t value;       // A port, or an offset in the arena.
    std::byte* address;  // A constant's.
  };

  std::vector<KernelPtr> kernels_;
  std::vector<BlobPtr> constants_;
  std::vector<Entry> entries_;
  Arena arena_;
  int64_t bytes_ = 0, slot_bytes_ = 0, table_offset_ = 0, arena_offset_ = 0, slots_offset_ = 0;
};

}  // namespace plait::cpu
