// Hands blocks of a factor to the register tiles: in place, or copied into the form they need.
#pragma once

#include "backends/cpu/matmul/product.hpp"

namespace plait::cpu::matmul {

// What a packer may overwrite while it works.
constexpr int64_t kStagingBytes = 16 << 10;

// Lane l of step s is at data + l / 64 * panel_stride + s * step + l % 64 * the size of a lane.
struct Lanes {
  const std::byte* data;
  int64_t step, panel_stride;
};

class Packer {
 public:
  // Words hold elements of type `element`, and a step of a tile takes `spread` words of depth.
  Packer(Factor factor, DType element, int spread, Isa isa);

  const Factor& factor() const { return factor_; }
  Source source(BufferTable buffers, const int64_t* batch_index) const {
    return {buffers, batch_index, matrix_offset(factor_.memory, batch_index)};
  }

  ConstRows rows_in_place(const Source& source, const Block& block) const {
    return {address(source, block), factor_.index_stride() * bits_ >> 3};
  }
  Lanes lanes_in_place(const Source& source, const Block& block) const {
    return {address(source, block), lane_step_, panel_stride_};
  }

  // Whether `block`, of a plain matrix, lies within the factor's memory even if it has more indices
  // than the matrix.
  bool can_read(const Source& source, const Block& block) const {
    const int64_t depth = factor_.depth_stride() < 0 ? block.depth : block.depth + block.depths - 1;
    return offset(source, block.index + block.indices - 1, depth) <= last_offset_;
  }

  // The layouts of copies of a block with these extents, at `data`.
  Rows packed_rows(std::byte* data, int64_t depths) const;
  Lanes packed_lanes(const std::byte* data, int64_t indices, int64_t depths) const;
  int64_t packed_rows_bytes(int64_t indices, int64_t depths) const;
  int64_t packed_lanes_bytes(int64_t indices, int64_t depths) const;

  // Both pad the depth with zeros up to a whole step.
  void pack_rows(const Source& source, const Block& block, Rows out, std::byte* staging) const;
  void pack_lanes(const Source& source, const Block& block, const Lanes& out,
                  std::byte* staging) const;

  // The block's memory, where that is known.
  Prefetcher prefetcher(const Source& source, const Block& block) const;

  // What a row in place has of its last step, if not all.
  int64_t ragged_bytes(int64_t depths) const { return (depths & (step_depth_ - 1)) * bits_ >> 3; }
  int64_t steps_of(int64_t depths) const { return (depths + step_depth_ - 1) >> step_shift_; }

 private:
  int64_t offset(const Source& source, int64_t index, int64_t depth) const;
  const std::byte* address(const Source& source, const Block& block) const {
    return source.buffers[factor_.memory.buffer] +
           (offset(source, block.index, block.depth) * bits_ >> 3);
  }
  int64_t bytes_of_elements(int64_t count) const { return count * kWordBytes >> group_shift_; }
  int64_t words_of(int64_t depths) const { return (depths + group_ - 1) >> group_shift_; }

  // A wide and shallow block is copied run by run, with its panels side by side.
  bool keeps_runs_whole(int64_t indices, int64_t depths) const {
    return depths <= 16 && indices > kPanelLanes && indices % kPanelLanes == 0 &&
           step_depth_ == 1 && !factor_.runs_along_depth && factor_.panel_stride == 0;
  }

  void read(const Source& source, const Block& block, bool along_depth, Rows out) const;
  // The block's runs as rows of elements: in place if they are stored so, or else in `staging`.
  ConstRows stage(const Source& source, const Block& block, bool along_depth,
                  std::byte* staging) const;
  void pack_lanes_along_index(const Source& source, const Block& block, const Lanes& out,
                              std::byte* staging) const;

  Factor factor_;
  DType element_;
  int bits_;   // Of a stored element.
  int group_;  // Elements in a word.
  int spread_, step_depth_, group_shift_, step_shift_, vector_lanes_;
  int64_t lane_step_, panel_stride_, last_offset_;
  const Movers& movers_;
  ReadRuns read_runs_;
};

}  // namespace plait::cpu::matmul
