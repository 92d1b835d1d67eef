#include "backends/cpu/indexing/lines.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/error.hpp"

namespace plait::cpu {

LinesKernel::LinesKernel(std::string name, const KernelRequest& request, int axis, Split split)
    : operands_(request.step.inputs), axis_(axis) {
  const Operand& output = operands_.emplace_back(request.step.outputs[0]);
  if (bits_of(output.dtype) < 8)
    fail(ErrorKind::unsupported, name, " does not take ", output.dtype);
  outer_ = other_axes();
  if (!outer_.empty()) {
    lanes_ = outer_.front();
    outer_.erase(outer_.begin());
  }

  constexpr int64_t kShortLine = 8, kBlockElements = 4096, kItemsPerThread = 8;
  // A block that holds the whole axis is read twice, so it should stay in the second-level cache.
  constexpr int64_t kCachedElements = 32768, kLeastLanes = 1024, kLaneUnit = 64;
  const int64_t length = output.shape[axis], width = lanes_.extent;
  const bool is_fastest = output.strides[axis] < lanes_.strides[operands_.size() - 1];
  lengthwise_ = width == 1 || (is_fastest && length >= kShortLine);
  constexpr int64_t kLanesForEachScan = 128;
  const bool split_axis = split == Split::anywhere;
  const bool by_rows = split == Split::rows && !lengthwise_ && has_one_index_per_row() &&
                       width >= 2 * kLanesForEachScan;
  if (by_rows) {
    block_width_ = ceil_div(width, ceil_div(width, 2 * kBlockElements));
  } else if (is_fastest || width == 1) {
    block_width_ = ceil_div(kBlockElements, length);
  } else if (split_axis) {
    block_width_ = kBlockElements;
  } else {
    block_width_ = std::min(round_up(ceil_div(width, 4), kLaneUnit),
                            std::max(kLeastLanes, round_up(kCachedElements / length, kLaneUnit)));
  }
  block_width_ = std::min(block_width_, width);
  block_length_ = split_axis ? ceil_div(kBlockElements, block_width_) : length;
  if (by_rows) {
    block_length_ = std::max(ceil_div(kCachedElements, block_width_),
                             ceil_div(length, block_width_ / kLanesForEachScan *
                                                  (1 + length / std::max<int64_t>(extent(1), 1))));
  }
  if (is_fastest && length <= kBlockElements) block_length_ = length;

  const int64_t total = element_count(output.shape);
  blocks_ =
      total / length / width * ceil_div(width, block_width_) * ceil_div(length, block_length_);
  // A scatter's last input, its updates, may outnumber its results.
  const int64_t work = std::max(total, element_count(request.step.inputs.back().shape));
  const int64_t items = std::clamp<int64_t>(
      work / kBlockElements, 1, std::min(blocks_, request.options.nthr * kItemsPerThread));
  needs_ = {std::move(name), {{items, static_cast<double>(work) * (lengthwise_ ? 0.5 : 0.2)}}};
}

// Fastest first, with neighbours merged where every operand allows it.
std::vector<LinesKernel::Run> LinesKernel::other_axes() const {
  const Operand& output = operands_.back();
  const Dims order = axis_order(output.strides);
  std::vector<Run> runs;
  for (const int64_t other : std::views::reverse(order)) {
    if (other == axis_ || output.shape[other] == 1) continue;
    Run run{output.shape[other]};
    bool continues = !runs.empty();
    for (size_t i = 0; i < operands_.size(); ++i) {
      run.strides[i] = operands_[i].strides[other];
      continues = continues && run.strides[i] == runs.back().strides[i] * runs.back().extent;
    }
    if (continues) {
      runs.back().extent *= run.extent;
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

void LinesKernel::run(int /*phase*/, int64_t item, const Frame& frame) const {
  const int64_t items = needs_.phases[0].items, length = extent(operands_.size() - 1);
  const int64_t across = ceil_div(lanes_.extent, block_width_),
                along = ceil_div(length, block_length_);
  for (int64_t index = blocks_ * item / items; index < blocks_ * (item + 1) / items; ++index) {
    // A division takes as long as a small block does, so none is done that is not needed.
    auto next_digit = [rest = index](int64_t extent) mutable {
      return extent == 1     ? 0
             : rest < extent ? std::exchange(rest, 0)
                             : std::exchange(rest, rest / extent) % extent;
    };
    const int64_t first = next_digit(across) * block_width_;
    const int64_t begin = next_digit(along) * block_length_;
    int64_t offsets[kMaxOperands] = {};
    for (const Run& outer : outer_) {
      const int64_t position = next_digit(outer.extent);
      for (size_t i = 0; i < kMaxOperands; ++i) offsets[i] += position * outer.strides[i];
    }
    Block block{{},
                begin,
                std::min(begin + block_length_, length),
                std::min(block_width_, lanes_.extent - first)};
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Operand& operand = operands_[i];
      const int64_t offset = offsets[i] + first * lanes_.strides[i];
      block.views[i] = {address_of(operand, frame.buffers) + offset * (bits_of(operand.dtype) / 8),
                        operand.strides[axis_], lanes_.strides[i]};
    }
    run_block(block);
  }
}

}  // namespace plait::cpu
