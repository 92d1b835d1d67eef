#include "backends/cpu/kernels/tile_program.hpp"

#include <algorithm>

#include "backends/cpu/kernels/tile_code.hpp"

namespace plait::cpu {

struct TileProgram::State {
  std::vector<Operand> operands;  // The inputs, then the output if there is one.
  Tiling tiling;
  TileCode code;
};

TileProgram::TileProgram(const LoopProgram& program, std::span<const Operand> inputs,
                         const Operand* output, int row_axis, int lane_axis, int64_t max_lanes,
                         Isa isa) {
  // The caller's tile shares L1, so the registers take it a few rows at a time.
  constexpr int64_t kRegisterElements = 2048, kRowsForTransposing = 16;
  auto state = std::make_unique<State>();
  state->operands.assign_range(inputs);
  if (output) state->operands.push_back(*output);
  const bool transposes = std::ranges::any_of(state->operands, [&](const Operand& operand) {
    return operand.strides[row_axis] == 1 && operand.strides[lane_axis] > 1;
  });
  const int64_t rows = round_up(ceil_div(kRegisterElements, max_lanes), max_lanes < 512 ? 16 : 1);
  state->tiling = {row_axis, lane_axis, transposes ? round_up(rows, kRowsForTransposing) : rows,
                   max_lanes};
  state->code = translate(program, inputs, {output, output ? 1U : 0U}, state->tiling, isa);
  state_ = std::move(state);
}

TileProgram::TileProgram(TileProgram&&) noexcept = default;
TileProgram::~TileProgram() = default;

int64_t TileProgram::scratch_bytes() const { return state_->code.scratch_bytes; }

void TileProgram::run(BufferTable buffers, const int64_t* origin, float* tile, int64_t row_stride,
                      int64_t rows, int64_t lanes, std::byte* scratch) const {
  const auto& [operands, tiling, code] = *state_;
  Place* places = code.start(scratch);
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    int64_t offset = 0;
    for (int axis = 0; axis < operand.rank(); ++axis)
      offset += origin[axis] * operand.strides[axis];
    places[i].at = place_origin(operand, buffers) + offset * place_units(operand);
  }
  Place& source = places[code.source_place];
  source = {reinterpret_cast<int64_t>(tile), row_stride * int64_t{sizeof(float)}};
  while (true) {
    run_ops(code.passes[0].each, places, std::min(rows, tiling.max_rows), lanes);
    rows -= tiling.max_rows;
    if (rows <= 0) return;
    source.at += tiling.max_rows * source.row_step;
    for (size_t i = 0; i < operands.size(); ++i) {
      places[i].at +=
          tiling.max_rows * operands[i].strides[tiling.row_axis] * place_units(operands[i]);
    }
  }
}

}  // namespace plait::cpu
