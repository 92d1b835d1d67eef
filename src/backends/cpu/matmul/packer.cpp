#include "backends/cpu/matmul/packer.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace plait::cpu::matmul {
namespace {

constexpr int64_t kLine = 64;

Rows writable(const Lanes& lanes, int64_t lane, int64_t step) {
  const int64_t offset =
      lane / kPanelLanes * lanes.panel_stride + step * lanes.step + lane % kPanelLanes * kWordBytes;
  return {const_cast<std::byte*>(lanes.data) + offset, lanes.step};
}

// Calls `visit` with each part of `block` that is at most `indices` by `depths`, depth first.
template <class Visit>
void for_each_part(const Block& block, int64_t indices, int64_t depths, const Visit& visit) {
  for (int64_t i = 0; i < block.indices; i += indices) {
    for (int64_t k = 0; k < block.depths; k += depths) {
      visit(Block{block.index + i, std::min(indices, block.indices - i), block.depth + k,
                  std::min(depths, block.depths - k)},
            i, k);
    }
  }
}

}  // namespace

Prefetcher Prefetcher::of(const std::byte* first, int64_t runs, int64_t bytes, int64_t stride) {
  constexpr int64_t kStreams = 4, kPage = 4096;
  if (stride == bytes || stride == 0 || runs == 1) {
    const int64_t total = stride == bytes ? bytes * runs : bytes;
    runs = total >= kStreams * kPage / 2 ? kStreams : 1;
    stride = bytes = round_up(total / runs, kLine);
  }
  const auto start = reinterpret_cast<uintptr_t>(first);
  // A run that starts within a line may touch one more.
  const int64_t lines = ceil_div(bytes, kLine) + (bytes > 0 && (start | stride) % kLine != 0);
  if (runs <= kStreams && runs > 1)
    return {start, start + runs * stride, stride, runs * stride, kLine, runs * lines};
  return {start, start + lines * kLine, kLine, lines * kLine, stride, runs * lines};
}

Packer::Packer(Factor factor, DType element, int spread, Isa isa)
    : factor_(std::move(factor)),
      element_(element),
      bits_(bits_of(factor_.memory.dtype)),
      group_(32 / bits_of(element)),
      spread_(spread),
      step_depth_(group_ * spread),
      group_shift_(std::countr_zero<unsigned>(group_)),
      step_shift_(std::countr_zero<unsigned>(step_depth_)),
      vector_lanes_(registers_of(isa).vector_lanes),
      movers_(movers_of(isa)),
      read_runs_(movers_.reader(factor_.memory.dtype, element)) {
  const bool packed = factor_.panel_stride != 0;
  last_offset_ = factor_.memory.offset;
  for (int axis = 0; axis < factor_.memory.rank(); ++axis) {
    last_offset_ +=
        (factor_.memory.shape[axis] - 1) * std::max<int64_t>(factor_.memory.strides[axis], 0);
  }
  lane_step_ =
      (packed ? kPanelLanes * factor_.group : factor_.depth_stride() * step_depth_) * bits_ / 8;
  panel_stride_ = (packed ? factor_.panel_stride : kPanelLanes) * bits_ / 8;
}

int64_t Packer::offset(const Source& source, int64_t index, int64_t depth) const {
  if (factor_.panel_stride == 0) {
    return source.offset + index * factor_.index_stride() + depth * factor_.depth_stride();
  }
  const int64_t in_group = depth & (factor_.group - 1);
  return source.offset + index / kPanelLanes * factor_.panel_stride +
         (depth - in_group) * kPanelLanes + index % kPanelLanes * factor_.group + in_group;
}

Rows Packer::packed_rows(std::byte* data, int64_t depths) const {
  // An odd number of lines keeps the rows in different sets of the cache.
  return {data, (ceil_div(steps_of(depths) * spread_ * kWordBytes, kLine) | 1) * kLine};
}

Lanes Packer::packed_lanes(const std::byte* data, int64_t indices, int64_t depths) const {
  const int64_t lanes = (indices * spread_ + vector_lanes_ - 1) & -vector_lanes_;
  if (keeps_runs_whole(indices, depths))
    return {data, lanes * kWordBytes + kLine, kPanelLanes * kWordBytes};
  const int64_t step = std::min<int64_t>(lanes, kPanelLanes) * kWordBytes;
  return {data, step, step * steps_of(depths)};
}

int64_t Packer::packed_rows_bytes(int64_t indices, int64_t depths) const {
  return indices * packed_rows(nullptr, depths).stride;
}

int64_t Packer::packed_lanes_bytes(int64_t indices, int64_t depths) const {
  // With room for the layout that a shallower block may take.
  return steps_of(depths) *
         (round_up(indices * spread_,
                   indices * spread_ > kPanelLanes ? kPanelLanes : vector_lanes_) *
              kWordBytes +
          kLine);
}

void Packer::read(const Source& source, const Block& block, bool along_depth, Rows out) const {
  if (factor_.reader) return factor_.reader->read(source, block, element_, out);
  const std::byte* base = source.buffers[factor_.memory.buffer];
  if (factor_.panel_stride == 0) {
    const int64_t first = offset(source, block.index, block.depth);
    const int64_t by_index = factor_.index_stride(), by_depth = factor_.depth_stride();
    // A narrow K x N matrix is turned round a square at a time, rather than gathered.
    if (along_depth && by_index == 1 && by_depth > 2 && block.indices > 2 &&
        factor_.memory.dtype == DType::f32 && element_ == DType::f32) {
      return movers_.transpose({address(source, block), by_depth * kWordBytes}, block.depths,
                               block.indices, out, block.depths);
    }
    return read_runs_(along_depth
                          ? Runs{base, first, by_index, by_depth, block.indices, block.depths}
                          : Runs{base, first, by_depth, by_index, block.depths, block.indices},
                      out);
  }
  // Packed weights are read within one panel, from the start of a group.
  const int group = factor_.group;
  for (int g = 0; g < group; ++g) {
    read_runs_({base, offset(source, block.index, block.depth + g), kPanelLanes * group, group,
                (block.depths - g + group - 1) / group, block.indices, group == 2},
               {out[g], out.stride * group});
  }
}

ConstRows Packer::stage(const Source& source, const Block& block, bool along_depth,
                        std::byte* staging) const {
  const int64_t length = along_depth ? block.depths : block.indices;
  const bool whole_words = !along_depth || (length & (group_ - 1)) == 0;
  const int64_t by_index = factor_.index_stride(), by_depth = factor_.depth_stride();
  if (!factor_.reader && factor_.panel_stride == 0 && factor_.memory.dtype == element_ &&
      whole_words && (along_depth ? by_depth : by_index) == 1) {
    return {address(source, block), (along_depth ? by_index : by_depth) * bits_ >> 3};
  }
  const Rows rows{staging, round_up(bytes_of_elements(length), kLine)};
  for (int64_t r = 0; !whole_words && r < block.indices; ++r) {
    std::memset(rows[r] + (length >> group_shift_) * kWordBytes, 0, kWordBytes);
  }
  read(source, block, along_depth, rows);
  return rows;
}

void Packer::pack_rows(const Source& source, const Block& block, Rows out,
                       std::byte* staging) const {
  const int64_t padded = steps_of(block.depths) * step_depth_;
  if (factor_.runs_along_depth) {
    read(source, block, true, out);
  } else {
    std::byte* words = staging + kStagingBytes / 2;
    constexpr int64_t kStride = kPanelLanes * kWordBytes;
    for_each_part(block, kPanelLanes, kStagingBytes / 2 / kStride * group_,
                  [&](const Block& part, int64_t i, int64_t k) {
                    ConstRows runs = stage(source, part, false, staging);
                    if (group_ > 1) {
                      movers_.interleave(runs, part.depths, part.indices, group_, {words, kStride});
                      runs = {words, kStride};
                    }
                    const int64_t count = words_of(part.depths);
                    movers_.transpose(runs, count, part.indices,
                                      {out[i] + bytes_of_elements(k), out.stride}, count);
                  });
  }
  for (int64_t r = 0; padded > block.depths && r < block.indices; ++r) {
    std::memset(out[r] + bytes_of_elements(block.depths), 0,
                bytes_of_elements(padded - block.depths));
  }
}

void Packer::pack_lanes(const Source& source, const Block& block, const Lanes& out,
                        std::byte* staging) const {
  if (spread_ == 1 && !factor_.runs_along_depth) {
    return pack_lanes_along_index(source, block, out, staging);
  }
  const int64_t indices = std::min(16, kPanelLanes / spread_);
  const int64_t depths = kStagingBytes / kWordBytes / 16 * group_;
  for_each_part(block, indices, depths, [&](const Block& part, int64_t i, int64_t k) {
    const ConstRows runs = stage(source, part, true, staging);
    const Rows to = writable(out, i * spread_, k >> step_shift_);
    if (spread_ == 1) {
      movers_.transpose(runs, part.indices, words_of(part.depths), to,
                        (part.indices + vector_lanes_ - 1) & -vector_lanes_);
    } else {
      movers_.spread(runs, part.indices, words_of(part.depths), spread_, to);
    }
  });
}

void Packer::pack_lanes_along_index(const Source& source, const Block& block, const Lanes& out,
                                    std::byte* staging) const {
  if (out.panel_stride < out.step) return read(source, block, false, writable(out, 0, 0));
  // Plain matrices go a few whole runs at a time, which is the order of their memory.
  const bool by_panel = factor_.panel_stride != 0 || !factor_.has_matrix_strides;
  const int64_t width = by_panel ? kPanelLanes : 4 * kPanelLanes;
  const bool staged = group_ > 1 || !by_panel || block.indices % kPanelLanes != 0;
  const int64_t depths = staged ? kStagingBytes / kWordBytes / width * group_ : block.depths;
  for_each_part(block, width, depths, [&](const Block& part, int64_t i, int64_t k) {
    if (group_ == 1 && part.indices == kPanelLanes) {
      return read(source, part, false, writable(out, i, k));
    }
    const ConstRows runs = stage(source, part, false, staging);
    for (int64_t lane = 0; lane < part.indices; lane += kPanelLanes) {
      movers_.interleave({runs.data + bytes_of_elements(lane), runs.stride}, part.depths,
                         std::min<int64_t>(kPanelLanes, part.indices - lane), group_,
                         writable(out, i + lane, k >> group_shift_));
    }
  });
}

Prefetcher Packer::prefetcher(const Source& source, const Block& block) const {
  int64_t runs = block.indices, length = block.depths, stride = factor_.index_stride();
  if (!factor_.has_matrix_strides) return {};
  if (factor_.panel_stride != 0) {
    runs = ceil_div(block.indices, kPanelLanes), length *= kPanelLanes,
    stride = factor_.panel_stride;
  } else if (factor_.runs_along_depth) {
    if (factor_.depth_stride() != 1) return {};
  } else {
    if (factor_.index_stride() != 1) return {};
    runs = block.depths, length = block.indices, stride = factor_.depth_stride();
  }
  return Prefetcher::of(address(source, block), runs, length * bits_ >> 3, stride * bits_ >> 3);
}

}  // namespace plait::cpu::matmul
