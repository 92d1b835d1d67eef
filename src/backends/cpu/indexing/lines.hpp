// What gather, scatter and cumsum share: each works along one axis, on independent blocks.
#pragma once

#include <array>
#include <span>

#include "backends/cpu/kernel.hpp"

namespace plait::cpu {

// Sees operands as [outer..., axis, inner], where inner is the output's fastest other axis, unless
// the axis itself is faster and long. An item is a range of blocks: one outer index and a few
// inner.
class LinesKernel : public Kernel {
 public:
  void run(int phase, int64_t item, const Frame& frame) const final;

 protected:
  struct View {
    std::byte* data;
    int64_t along, across;  // Strides on the axis and on the inner one, in elements.

    template <class T>
    T* line(int64_t position) const {
      return reinterpret_cast<T*>(data) + position * along;
    }
  };
  static constexpr size_t kMaxOperands = 4;
  struct Block {
    std::array<View, kMaxOperands> views;
    int64_t begin, end;  // The part of the output's axis.
    int64_t width;
  };

  // The output is the last operand. With `split_axis`, blocks may hold part of the axis.
  LinesKernel(std::string name, std::vector<Operand> operands, int axis, bool split_axis, int nthr);

  virtual void run_block(const Block& block) const = 0;
  int64_t extent(size_t operand) const { return operands_[operand].shape[axis_]; }

 private:
  std::vector<Operand> operands_;
  int axis_, inner_axis_ = -1;
  Dims outer_axes_;
  int64_t width_ = 1, block_width_ = 1, block_length_ = 1, blocks_ = 1;
};

}  // namespace plait::cpu
