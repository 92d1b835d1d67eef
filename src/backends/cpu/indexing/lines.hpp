// What gather, scatter and cumsum share: each works along one axis, on independent blocks.
#pragma once

#include <array>

#include "backends/cpu/kernel_factories.hpp"

namespace plait::cpu {

// Sees a step's inputs and its output as [outer..., axis, lanes], where the lanes are the output's
// fastest other axes. An item is a range of blocks: one outer index and some of the lanes.
class LinesKernel : public Kernel {
 public:
  void run(int phase, int64_t item, const Frame& frame) const final;

 protected:
  struct View {
    std::byte* data;
    int64_t along, across;  // Strides on the axis and on the lanes, in elements.

    template <class T>
    T* at(int64_t position, int64_t lane = 0) const {
      return reinterpret_cast<T*>(data) + position * along + lane * across;
    }
  };
  static constexpr size_t kMaxOperands = 4;
  struct Block {
    std::array<View, kMaxOperands> views;  // The inputs, then the output.
    int64_t begin, end;                    // The part of the output's axis.
    int64_t width;
  };

  // Whether blocks may hold part of the axis. With `rows` they may if has_one_index_per_row(), and
  // each then goes through all the indices for its own.
  enum class Split : uint8_t { never, rows, anywhere };
  LinesKernel(std::string name, const KernelRequest& request, int axis, Split split);

  // The block is a copy, so that no store to a tensor can be thought to change it.
  virtual void run_block(Block block) const = 0;
  int64_t extent(size_t operand) const { return operands_[operand].shape[axis_]; }
  // Whether a block is best walked one lane after another, and not one position after another.
  bool lengthwise() const { return lengthwise_; }
  // Whether input 1 is the same across the lanes, which are consecutive in the operands after it.
  bool has_one_index_per_row() const {
    return lanes_.strides[1] == 0 && lanes_.strides[2] == 1 && lanes_.strides[3] == 1;
  }

 private:
  struct Run {
    int64_t extent = 1;
    std::array<int64_t, kMaxOperands> strides{};
  };
  std::vector<Run> other_axes() const;

  std::vector<Operand> operands_;
  int axis_;
  bool lengthwise_;
  Run lanes_;
  std::vector<Run> outer_;  // Fastest first.
  int64_t block_width_, block_length_, blocks_;
};

}  // namespace plait::cpu
