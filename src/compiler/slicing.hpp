// Cuts a chain of steps into independent slices.
#pragma once

#include <unordered_map>

#include "runtime/schedule.hpp"

namespace plait::compiler {

bool is_matmul(const Step& step);
// Whether a step is independent along some of its axes in a way that is known here.
bool is_sliceable(const Step& step);

class SlicedChain {
 public:
  // `internal` gives the element count of each buffer that only these steps write and read.
  SlicedChain(std::vector<Step> steps, std::unordered_map<int, int64_t> internal);

  // The most equal parts that each slice can be cut into along the outermost axis of its internal
  // buffers; every divisor of it works too. 1 if some step is not independent along that axis.
  int64_t finest_cut() const;
  void cut(int64_t parts);

  int64_t slices() const { return element_count(grid_); }
  int64_t internal_bytes() const;
  // For the matmuls whose rows the next cut would divide: their fewest rows, or 0 if there are
  // none, and the bytes of their right-hand sides, which each slice then reads whole.
  std::pair<int64_t, int64_t> rows_and_shared_bytes() const;

  Step to_step(const std::vector<Buffer>& buffers) const;

 private:
  int outermost_axis(const Step& step) const;

  std::vector<Step> steps_;
  std::unordered_map<int, int64_t> internal_;  // Elements in one slice.
  Dims grid_;
  std::vector<Dims> slice_strides_;  // For each operand of each step.
};

}  // namespace plait::compiler
