// Rearranging the axes of a step's operands, and what their strides allow.
#pragma once

#include <span>

#include "backends/cuda/lower/program.hpp"
#include "runtime/step_views.hpp"

namespace plait::cuda {

inline Address address_in(const Operand& operand) {
  return {operand.buffer, operand.offset * bits_of(operand.dtype) >> 3};
}

// The first and last element that an operand touches, counted from its buffer's base.
std::pair<int64_t, int64_t> reach_of(const Operand& operand);

// The longest run along the last axis, up to `limit` elements (a power of two), such that every run
// is dense and starts at a multiple of its length.
int64_t aligned_run(const Operand& operand, int64_t limit);

// The axes from `first` up to `end`.
Dims axis_range(int64_t first, int64_t end);

// The axes by falling distance in memory, after those that do not move.
Dims memory_order(const Operand& operand);

// Whether the operand has no gaps with its axes in `order`.
bool is_dense(const Operand& operand, const Dims& order);

void rearrange(std::span<Operand> operands, const Dims& axes);

// Drops the axes of extent 1 from `first` up to `end`, and merges neighbours among them where every
// operand allows it. The operands have one shape there. Returns how many axes are left.
int merge_axes(std::span<Operand> operands, int first, int end);

}  // namespace plait::cuda
