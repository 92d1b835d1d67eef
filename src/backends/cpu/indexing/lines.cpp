#include "backends/cpu/indexing/lines.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace plait::cpu {

LinesKernel::LinesKernel(std::string name, std::vector<Operand> operands, int axis, bool split_axis,
                         int nthr)
    : operands_(std::move(operands)), axis_(axis) {
  const Operand& output = operands_.back();
  if (bits_of(output.dtype) < 8)
    fail(ErrorKind::unsupported, name, " does not take ", output.dtype);
  outer_axes_ = axis_order(output.strides);
  std::erase_if(outer_axes_,
                [&](int64_t other) { return other != axis && output.shape[other] == 1; });
  // Short lines are taken side by side, to share the cost of finding them.
  constexpr int64_t kShortLine = 48;
  const bool is_fastest = outer_axes_.back() == axis;
  std::erase(outer_axes_, axis);
  if (!outer_axes_.empty() && (!is_fastest || output.shape[axis] < kShortLine)) {
    inner_axis_ = static_cast<int>(outer_axes_.back());
    width_ = output.shape[inner_axis_];
    outer_axes_.pop_back();
  }

  constexpr int64_t kBlockElements = 4096, kNarrowest = 64, kItemsPerThread = 8;
  const int64_t length = output.shape[axis], total = element_count(output.shape);
  block_width_ = std::min(
      width_, split_axis ? kBlockElements : std::max(kNarrowest, round_up(width_ / 4, kNarrowest)));
  block_length_ = split_axis ? kBlockElements / block_width_ : length;
  blocks_ =
      total / length / width_ * ceil_div(width_, block_width_) * ceil_div(length, block_length_);
  const int64_t items =
      std::clamp<int64_t>(total / kBlockElements, 1, std::min(blocks_, nthr * kItemsPerThread));
  needs_ = {std::move(name), {{items, static_cast<double>(total) * (width_ > 1 ? 0.2 : 1)}}};
}

void LinesKernel::run(int /*phase*/, int64_t item, const Frame& frame) const {
  const Dims& shape = operands_.back().shape;
  const int64_t items = needs_.phases[0].items;
  const int64_t across = ceil_div(width_, block_width_),
                along = ceil_div(shape[axis_], block_length_);
  for (int64_t index = blocks_ * item / items; index < blocks_ * (item + 1) / items; ++index) {
    const int64_t first = index % across * block_width_,
                  begin = index / across % along * block_length_;
    int64_t offsets[kMaxOperands] = {}, rest = index / across / along;
    for (auto outer = outer_axes_.rbegin(); outer != outer_axes_.rend(); rest /= shape[*outer++]) {
      for (size_t i = 0; i < operands_.size(); ++i)
        offsets[i] += rest % shape[*outer] * operands_[i].strides[*outer];
    }
    Block block{{},
                begin,
                std::min(begin + block_length_, shape[axis_]),
                std::min(block_width_, width_ - first)};
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Operand& operand = operands_[i];
      const int64_t inner = inner_axis_ < 0 ? 0 : operand.strides[inner_axis_];
      block.views[i] = {address_of(operand, frame.buffers) +
                            (offsets[i] + first * inner) * (bits_of(operand.dtype) / 8),
                        operand.strides[axis_], inner};
    }
    run_block(block);
  }
}

}  // namespace plait::cpu
