#include "backends/cpu/executor/scratchpads.hpp"

#include <atomic>
#include <cstring>

#include "base/blob.hpp"

namespace plait::cpu {
namespace {

// Lock-free, so that it is safe across fork. A block's first cache line holds its size.
constinit std::atomic<std::byte*> idle[64];

int64_t size_of(const std::byte* block) {
  int64_t bytes = 0;
  std::memcpy(&bytes, block, sizeof bytes);
  return bytes;
}

}  // namespace

BorrowedScratchpad::BorrowedScratchpad(int64_t bytes) {
  AlignedBytes block;
  for (auto* place = std::begin(idle); !block && place != std::end(idle); ++place) {
    if (place->load(std::memory_order_relaxed)) block.reset(place->exchange(nullptr));
  }
  if (!block || size_of(block.get()) < bytes) {
    block.reset();
    block = allocate_aligned(kCacheLine + bytes);
    std::memcpy(block.get(), &bytes, sizeof bytes);
  }
  block_ = block.release();
}

BorrowedScratchpad::~BorrowedScratchpad() {
  for (std::atomic<std::byte*>& place : idle) {
    std::byte* empty = nullptr;
    if (place.compare_exchange_strong(empty, block_)) return;
  }
  FreeAligned()(block_);
}

std::byte* BorrowedScratchpad::data() const { return block_ + kCacheLine; }

void release_idle_scratchpads() {
  for (std::atomic<std::byte*>& place : idle) FreeAligned()(place.exchange(nullptr));
}

}  // namespace plait::cpu
