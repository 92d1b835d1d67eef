// The scratchpads that the library lends to executions which bring none. All plans share them, so
// their memory follows the number of concurrent executions, and not the number of plans.
#pragma once

#include <cstddef>
#include <cstdint>

namespace plait::cpu {

class BorrowedScratchpad {
 public:
  explicit BorrowedScratchpad(int64_t bytes);
  ~BorrowedScratchpad();
  BorrowedScratchpad(const BorrowedScratchpad&) = delete;
  BorrowedScratchpad& operator=(const BorrowedScratchpad&) = delete;

  // Aligned to a cache line.
  std::byte* data() const;

 private:
  std::byte* block_ = nullptr;
};

// Frees those that no execution is using.
void release_idle_scratchpads();

}  // namespace plait::cpu
