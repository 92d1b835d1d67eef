// A resize step in the one form that the kernel handles, and the order of its passes.
#pragma once

#include "backends/cpu/resize/row_resizer.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu::resize {

// Every operand is seen with these axes. Missing spatial axes have extent 1.
enum Axis : uint8_t { kBatch, kChannel, kDepth, kHeight, kWidth, kRank };

// Source rows are blended by `depth` and `before`, resized along their length by `along`, and then
// blended by `after`. One of `before` and `after` is the identity.
struct Geometry {
  Geometry(const Step& step, int64_t lanes);

  Operand input, output;
  std::vector<Operand> epilogue_inputs;
  DType result;  // The op's own type, before the epilogue.
  // Whether an integer image is clamped to its range between the passes, as Pillow does.
  bool clamps = false;

  // A row holds all the channels where they lie between its pixels, and otherwise one.
  RowLayout row;
  int64_t gather_step = 1;  // If not 1, the pixels lie so far apart that rows are packed first.
  int64_t channel_planes;   // The channels that rows do not hold.
  int64_t planes;           // Batch x channel_planes x the result's depth.

  ir::Taps depth, before, along, after;
  double cycles;
};

}  // namespace plait::cpu::resize
