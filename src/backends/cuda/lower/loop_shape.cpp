#include "backends/cuda/lower/loop_shape.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/lower/axes.hpp"

namespace plait::cuda {
namespace {

int64_t power_of_two_above(int64_t value) {
  return std::bit_ceil<uint64_t>(std::max<int64_t>(value, 1));
}

int64_t traffic_of(const Operand& operand) {
  int64_t bits = operand.is_index ? 0 : bits_of(operand.dtype);
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.strides[axis] != 0) bits *= operand.shape[axis];
  }
  return bits;
}

// Long enough that the narrowest dense operand moves 16 bytes at once, but the widest no more
// than 32.
int64_t choose_run(const std::vector<Operand>& operands) {
  int64_t wanted = 1, allowed = 8;
  for (const Operand& operand : operands) {
    const int64_t run = aligned_run(operand, 8);
    wanted = std::max(wanted, std::min<int64_t>(run, 128 / bits_of(operand.dtype)));
    if (run > 1) allowed = std::min<int64_t>(allowed, 256 / bits_of(operand.dtype));
  }
  return std::min(wanted, allowed);
}

// Whether an operand's runs are aligned wherever those of `lead` are.
bool in_phase(const Operand& operand, const Operand& lead, int64_t run) {
  if (operand.is_index || bits_of(operand.dtype) < 8 || operand.strides.back() != 1) return false;
  int64_t period = std::gcd(run, operand.offset - lead.offset);
  for (int axis = 0; axis < lead.rank(); ++axis)
    period = std::gcd(period, operand.strides[axis] - lead.strides[axis]);
  return period == run;
}

// An operand that is out of phase is read element by element at the ends of each line, so it allows
// long runs only in long lines.
int64_t choose_ragged_run(const std::vector<Operand>& operands, const Operand& lead) {
  const auto allows_eight = [&](const Operand& operand) {
    const bool any_phase = is_half(operand.dtype) && lead.shape.back() >= 4096;
    return operand.strides.back() == 0 ||
           (bits_of(operand.dtype) <= 16 && in_phase(operand, lead, any_phase ? 1 : 8));
  };
  return std::ranges::all_of(operands, allows_eight) ? 8 : 4;
}

// Where an operand is dense along another axis than the last, walks both axes in small tiles, so
// that a block uses all of each sector that it touches.
void tile_transposed(std::vector<Operand>& operands) {
  const Dims shape = operands[0].shape;
  const int last = operands[0].rank() - 1;
  const auto across = std::ranges::find_if(operands, [&](const Operand& operand) {
    return !operand.is_index && std::abs(operand.strides[last]) > 8 &&
           std::ranges::contains(operand.strides, 1);
  });
  if (across == operands.end()) return;
  const int other = std::ranges::find(across->strides, 1) - across->strides.begin();
  const int64_t height = std::gcd(shape[other], 32), width = std::gcd(shape[last], 16);
  if (height < 4 || width < 8) return;
  for (Operand& operand : operands) {
    for (const auto& [axis, size] : {std::pair(other, height), std::pair(last, width)}) {
      operand.shape.push_back(size);
      operand.strides.push_back(operand.strides[axis]);
      operand.shape[axis] /= size;
      operand.strides[axis] *= size;
    }
  }
}

}  // namespace

LoopShape::LoopShape(std::vector<Operand>& operands, size_t input_count, AxisSet reduced_axes,
                     const Limits& limits) {
  // Reductions follow the order of their largest operand, and the rest that of their largest
  // output.
  lead = std::ranges::max_element(operands.begin() + (reduced_axes ? 0 : input_count),
                                  operands.end(), {}, traffic_of) -
         operands.begin();
  const Operand& largest = operands[lead];
  Dims order = memory_order(largest);
  const auto is_row = [&](int64_t axis) {
    return reduced_axes != 0 && !contains(reduced_axes, axis);
  };
  rows_inner = !order.empty() && is_row(order.back()) && largest.shape[order.back()] > 1;
  int row_rank = std::ranges::stable_partition(order, is_row).begin() - order.begin();
  rearrange(operands, order);
  if (merge_axes(operands, row_rank, static_cast<int>(order.size())) == 0) {
    for (Operand& operand : operands) operand.shape.push_back(1), operand.strides.push_back(0);
  }
  row_rank = merge_axes(operands, 0, row_rank);
  if (reduced_axes == 0) tile_transposed(operands);

  const Dims& shape = largest.shape;
  const int last = largest.rank() - 1;
  ragged = !rows_inner && (reduced_axes == 0 || row_rank == last) && shape[last] >= 256 &&
           element_count(shape) >= limits.resident_threads() && in_phase(largest, largest, 1) &&
           aligned_run(largest, 4) < 4;
  if (ragged) row_rank = last;
  rows.assign(shape.begin(), shape.begin() + row_rank);
  line.assign(shape.begin() + row_rank, shape.end());
  if (!rows_inner) run = ragged ? choose_ragged_run(operands, largest) : choose_run(operands);
  if (reduced_axes != 0) {
    spread_reduction(limits);
  } else {
    ragged ? spread_ragged_elements() : spread_elements(limits);
  }
  for (const Operand& operand : operands) {
    vectors.push_back(
        run > 1 && (ragged ? in_phase(operand, largest, run) : aligned_run(operand, run) == run));
  }
}

void LoopShape::spread_ragged_elements() {
  lanes = runs() >= 4096 || element_count(rows) < 8 ? 256 : 32;
  block_rows = 256 / lanes;
  splits = ceil_div(runs(), lanes * 16 / run);
  unroll = ceil_div(runs(), lanes * splits);
}

void LoopShape::spread_elements(const Limits& limits) {
  // Short runs reach more compute units, which matters more than wide accesses when work is small.
  while (run > 2 && element_count(line) / run < 128 * limits.compute_units) run /= 2;
  const int64_t runs = element_count(line) / run;
  unroll = std::clamp<int64_t>(runs / limits.resident_threads(), 1, run >= 4 ? 2 : 8 / run);
  const Geometry geometry = launch_geometry(ceil_div(runs, unroll), 0, limits);
  lanes = geometry.group_size;
  splits = geometry.groups;
}

void LoopShape::spread_reduction(const Limits& limits) {
  const int64_t row_count = element_count(rows), runs = this->runs();
  const int64_t wanted_threads = limits.resident_threads() / 2, usual_unroll = run >= 4 ? 4 : 8;
  const int64_t largest = std::min<int64_t>(512, limits.max_work_group_size);
  if (rows_inner) block_rows = std::min<int64_t>(power_of_two_above(row_count), 32);
  const int64_t most = std::min(largest / block_rows, power_of_two_above(runs));
  // Enough lanes to hold a line in registers, and then enough to occupy the device.
  lanes = std::clamp(power_of_two_above(ceil_div(runs, usual_unroll)),
                     rows_inner ? 1 : std::min<int64_t>(8, most), most);
  while (lanes < most && row_count * lanes < wanted_threads) lanes *= 2;
  fills_device = row_count * lanes >= wanted_threads;
  block_rows = std::max(block_rows, (fills_device ? 256 : 64) / lanes);

  unroll = std::max<int64_t>(ceil_div(runs, lanes), 1);
  if (unroll > std::min<int64_t>(32 / run, 16)) {
    // A cluster's registers hold a line that one block's cannot.
    constexpr int64_t kMostBlocks = 8;
    clustered = limits.architecture >= 90 && !rows_inner &&
                unroll <= kMostBlocks * std::min<int64_t>(64 / run, 32);
    if (clustered) {
      if (unroll * run <= kMostBlocks * 16 && lanes > 256) lanes /= 2;
      splits = std::min(ceil_div(runs, lanes * std::min<int64_t>(32 / run, 16)), kMostBlocks);
      unroll = ceil_div(runs, lanes * splits);
      return;
    }
    unroll = usual_unroll;
  }
  const int64_t all_chunks = std::max<int64_t>(ceil_div(runs, lanes * unroll), 1);
  const int64_t wanted_splits = limits.resident_groups(threads(), 32) / row_blocks();
  chunks = ceil_div(all_chunks,
                    all_chunks >= 8 ? std::clamp<int64_t>(wanted_splits, 1, all_chunks / 2) : 1);
  splits = ceil_div(all_chunks, chunks);
}

}  // namespace plait::cuda
