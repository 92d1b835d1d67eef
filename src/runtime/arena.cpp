// Blocks are placed in order of stage, each in the smallest gap that holds it.
#include "runtime/arena.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace plait {
namespace {

class Gaps {
 public:
  int64_t end() const { return end_; }

  // A short-lived block goes to the far end of its gap, away from those that will outlast it.
  int64_t take(int64_t bytes, bool short_lived) {
    if (bytes == 0) return 0;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset, size);
      if (size > bytes) add(short_lived ? offset : offset + bytes, size - bytes);
      return short_lived ? offset + size - bytes : offset;
    }
    if (!by_offset_.empty()) {
      const auto [offset, size] = *by_offset_.rbegin();
      if (offset + size == end_) remove(end_ = offset, size);
    }
    return (end_ += bytes) - bytes;
  }

  void release(int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += after->second;
      remove(after->first, after->second);
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      const auto [start, size] = *--before;
      if (start + size == offset) {
        remove(offset = start, size);
        bytes += size;
      }
    }
    add(offset, bytes);
  }

 private:
  void add(int64_t offset, int64_t size) {
    by_offset_[offset] = size;
    by_size_.emplace(size, offset);
  }
  void remove(int64_t offset, int64_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

struct Block {
  int64_t bytes = 0;
  int first_stage = 0, last_stage = 0;
  int64_t offset = 0;
};

// Places the largest blocks first, each at the lowest offset that is free for all of its life. This
// packs tighter than going by stage, but its time grows with the square of the number of blocks.
int64_t place_by_size(std::vector<Block>& blocks) {
  std::vector<Block*> waiting, placed;
  waiting.reserve(blocks.size());
  for (Block& block : blocks) waiting.push_back(&block);
  std::ranges::stable_sort(waiting, std::greater(), &Block::bytes);
  int64_t end = 0;
  for (Block* block : waiting) {
    block->offset = 0;
    for (const Block* other : placed) {
      if (other->last_stage < block->first_stage || other->first_stage > block->last_stage)
        continue;
      if (other->offset >= block->offset + block->bytes) break;
      block->offset = std::max(block->offset, other->offset + other->bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, block->offset, {}, &Block::offset), block);
    end = std::max(end, block->offset + block->bytes);
  }
  return end;
}

// `blocks` are in order of their first stage.
void place(std::vector<Block>& blocks, Arena& arena) {
  std::vector<const Block*> ending;
  ending.reserve(blocks.size());
  for (const Block& block : blocks) ending.push_back(&block);
  std::ranges::stable_sort(ending, {}, &Block::last_stage);
  Gaps gaps;
  int64_t live = 0;
  auto ended = ending.begin();
  for (Block& block : blocks) {
    for (; (*ended)->last_stage < block.first_stage; ++ended) {
      gaps.release((*ended)->offset, (*ended)->bytes);
      live -= (*ended)->bytes;
    }
    block.offset = gaps.take(block.bytes, block.last_stage <= block.first_stage + 1);
    arena.peak_live_bytes = std::max(arena.peak_live_bytes, live += block.bytes);
  }
  arena.bytes = gaps.end();

  constexpr size_t kMostBlocksBySize = 4096;
  if (arena.bytes > arena.peak_live_bytes * 21 / 20 && blocks.size() <= kMostBlocksBySize) {
    std::vector<Block> by_size = blocks;
    if (const int64_t bytes = place_by_size(by_size); bytes < arena.bytes) {
      blocks = std::move(by_size);
      arena.bytes = bytes;
    }
  }
}

struct Reads {
  int last_step = -1, last_stage = -1;
  bool shared_in_last_stage = false;
};

// The buffer of an input that a loop's only output may be written over, or -1.
int overwritable_input(const Schedule& schedule, int index, const std::vector<Reads>& reads) {
  const Step& step = schedule.steps[index];
  if (!std::holds_alternative<Loop>(step.work) || step.outputs.size() != 1) return -1;
  const Operand& output = step.outputs[0];
  for (const Operand& input : step.inputs) {
    const auto in_step = [&](const Operand& other) {
      return other.buffer != input.buffer ||
             (other.offset == output.offset && other.strides == output.strides);
    };
    const Buffer& buffer = schedule.buffers[input.buffer];
    if (buffer.kind == Buffer::Kind::temporary && reads[input.buffer].last_step == index &&
        !reads[input.buffer].shared_in_last_stage &&
        buffer.bytes == schedule.buffers[output.buffer].bytes &&
        bits_of(input.dtype) == bits_of(output.dtype) && bits_of(input.dtype) >= 8 &&
        std::ranges::all_of(step.inputs, in_step)) {
      return input.buffer;
    }
  }
  return -1;
}

}  // namespace

Arena plan_arena(const Schedule& schedule, const std::vector<int64_t>& workspace_bytes,
                 int64_t alignment) {
  const int step_count = static_cast<int>(schedule.steps.size());
  std::vector<Reads> reads(schedule.buffers.size());
  std::vector<int> writers(schedule.buffers.size());
  for (int index = 0; index < step_count; ++index) {
    const Step& step = schedule.steps[index];
    for_each_read(step, [&](const Operand& operand) {
      Reads& read = reads[operand.buffer];
      if (read.last_step != index) read = {index, step.stage, read.last_stage == step.stage};
    });
    for (const Operand& output : step.outputs) {
      if (output.buffer >= 0) ++writers[output.buffer];
    }
  }

  std::vector<Block> blocks;
  const auto add_block = [&](int64_t bytes, int stage) {
    blocks.push_back({round_up(bytes, alignment), stage, stage});
    return static_cast<int>(blocks.size()) - 1;
  };
  std::vector<int> buffer_block(schedule.buffers.size(), -1), workspace_block(step_count, -1);
  for (int index = 0; index < step_count; ++index) {
    const Step& step = schedule.steps[index];
    for (const Operand& output : step.outputs) {
      if (output.buffer < 0 || schedule.buffers[output.buffer].kind != Buffer::Kind::temporary)
        continue;
      int& block = buffer_block[output.buffer];
      if (block < 0) {
        const int input =
            writers[output.buffer] == 1 ? overwritable_input(schedule, index, reads) : -1;
        block = input >= 0 ? buffer_block[input]
                           : add_block(schedule.buffers[output.buffer].bytes, step.stage);
      }
      blocks[block].last_stage = std::max(step.stage, reads[output.buffer].last_stage);
    }
    if (workspace_bytes[index] > 0)
      workspace_block[index] = add_block(workspace_bytes[index], step.stage);
  }

  Arena arena;
  place(blocks, arena);
  const auto offset_of_block = [&](int block) { return block < 0 ? 0 : blocks[block].offset; };
  std::ranges::transform(buffer_block, std::back_inserter(arena.buffer_offsets), offset_of_block);
  std::ranges::transform(workspace_block, std::back_inserter(arena.workspace_offsets),
                         offset_of_block);
  return arena;
}

}  // namespace plait
