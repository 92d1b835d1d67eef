// Runs an elementwise loop program on a tile that another kernel holds in L1: a matmul's epilogue,
// attention's score modifier, or what follows a resize.
#pragma once

#include <memory>
#include <span>

#include "base/isa.hpp"
#include "base/loop_program.hpp"
#include "base/operand.hpp"

namespace plait::cpu {

class TileProgram {
 public:
  // The operands have one shape. A tile's rows follow `row_axis` of it and its lanes `lane_axis`;
  // any two axes and any strides work, and stride 1 or 0 along the lanes is fastest. With no
  // `output`, the result replaces the tile.
  TileProgram(const LoopProgram& program, std::span<const Operand> inputs, const Operand* output,
              int row_axis, int lane_axis, int64_t max_lanes, Isa isa);
  TileProgram(TileProgram&&) noexcept;
  ~TileProgram();

  int64_t scratch_bytes() const;

  // `origin` is the index of the tile's first element, one entry for each axis. The tile holds the
  // program's source, in any number of rows that lie `row_stride` floats apart. Nothing past
  // `lanes` in a row is read or written. `scratch` is aligned to a cache line.
  void run(BufferTable buffers, const int64_t* origin, float* tile, int64_t row_stride,
           int64_t rows, int64_t lanes, std::byte* scratch) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace plait::cpu
