// Chooses the two axes of a loop that its tiles span, by a rough count of cycles.
#pragma once

#include "backends/cpu/loop/tile_sides.hpp"

namespace plait::cpu {

// Whether its elements must be brought together before they can fill the lanes.
inline bool is_gathered(const Operand& operand, int lane_axis) {
  return operand.strides[lane_axis] != 0 && operand.strides[lane_axis] != 1 && !operand.is_index;
}

// The operands at the positions `packable` will be laid out to suit the choice.
TileAxes choose_tile_axes(const LoopNest& nest, const LoopProgram& program, Isa isa,
                          std::span<const size_t> packable = {});

}  // namespace plait::cpu
