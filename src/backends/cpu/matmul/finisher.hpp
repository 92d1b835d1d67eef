// Takes finished sums through the epilogue to a product's output.
#pragma once

#include <optional>

#include "backends/cpu/kernels/tile_program.hpp"
#include "backends/cpu/matmul/blocking.hpp"

namespace plait::cpu::matmul {

// A rectangle of the output, in the indices of the rows' and of the lanes' factor.
struct Band {
  int64_t row, rows, lane, lanes;
};

// An operand of the output's shape, whose stride along the lanes is 1.
class LaneOperand {
 public:
  LaneOperand(Operand operand, const Blocking& blocking);
  DType dtype() const { return operand_.dtype; }
  int64_t row_stride() const { return row_stride_; }
  int64_t batch_stride(int axis) const { return operand_.strides[axis]; }
  // Element (0, 0) of one matrix of the batch.
  template <class T>
  T* matrix(BufferTable buffers, const int64_t* batch_index) const {
    return reinterpret_cast<T*>(buffers[operand_.buffer]) + matrix_offset(operand_, batch_index);
  }

 private:
  Operand operand_;
  int64_t row_stride_;
};

// Where the rows of some operands lie for one block, so that a tile's share can be prefetched.
struct Streams {
  static constexpr int kMost = 3;
  struct Stream {
    const std::byte* data;
    int64_t row_stride, lane_bytes;
  };
  Stream streams[kMost];
  int count = 0;

  void prefetch(int64_t row, int64_t rows, int64_t lane, int64_t lanes) const {
    for (int i = 0; i < count; ++i) {
      const auto [data, row_stride, lane_bytes] = streams[i];
      // Rows that lie end to end are one run, which usually goes on, and is fetched further ahead.
      constexpr int64_t kAhead = 2048;
      const bool dense = row_stride == lanes * lane_bytes;
      const int64_t bytes = (dense ? rows : 1) * lanes * lane_bytes;
      const std::byte* first = data + lane * lane_bytes + (dense ? kAhead : 0);
      for (int64_t r = row; r < row + (dense ? 1 : rows); ++r) {
        for (int64_t at = 0; at < bytes; at += 64)
          __builtin_prefetch(first + r * row_stride + at, 0, 2);
      }
    }
  }
};

class Finisher {
 public:
  Finisher(const Product& product, const Blocking& blocking, Isa isa, Carver& slot);

  // What the register tiles are to add to their first sums: a bias or a residual.
  const std::optional<LaneOperand>& addend() const { return addend_; }
  // The output, if the register tiles are to write there.
  const std::optional<LaneOperand>& sums() const { return sums_; }
  // The output, if it has 16 bits and they are to round their last sums into it.
  const std::optional<LaneOperand>& narrow_sums() const { return narrow_sums_; }

  // The large operands that finishing reads or writes, from the corner of `band` on.
  void locate_streams(BufferTable buffers, const int64_t* batch_index, const Band& band,
                      Streams& streams) const {
    for (const Operand& operand : streamed_) {
      const int64_t bytes = bits_of(operand.dtype) / 8, row_stride = operand.strides[row_axis_];
      const int64_t offset =
          matrix_offset(operand, batch_index) + band.row * row_stride + band.lane;
      streams.streams[streams.count++] = {buffers[operand.buffer] + offset * bytes,
                                          row_stride * bytes, bytes};
    }
  }

  // False if the register tiles leave nothing to do.
  bool has_work() const { return program_.has_value(); }
  // `origin` has one entry for each axis of the output, and holds the batch index.
  void finish(const Frame& frame, int64_t* origin, const Band& band, float* sums,
              int64_t sum_stride) const;

 private:
  std::optional<LaneOperand> addend_, sums_, narrow_sums_;
  std::vector<Operand> streamed_;
  std::optional<TileProgram> program_;
  const Movers& movers_;
  int row_axis_, lane_axis_, spread_;
  bool transposes_;
  int64_t tile_stride_ = 0, tile_offset_ = 0, scratch_offset_ = 0;
};

}  // namespace plait::cpu::matmul
