#include "backends/cpu/matmul/finisher.hpp"

#include <algorithm>

namespace plait::cpu::matmul {
namespace {

using Kind = Instruction::Kind;

int count_uses(const LoopProgram& program, int value) {
  auto uses = std::ranges::count(program.results, value);
  for (const Instruction& instruction : program.code)
    uses += std::ranges::count(instruction.args, value);
  return static_cast<int>(uses);
}

void drop_unused_instructions(LoopProgram& program) {
  for (int i = static_cast<int>(program.code.size()) - 1; i >= 0; --i) {
    if (count_uses(program, i) > 0) continue;
    program.code.erase(program.code.begin() + i);
    for (int& result : program.results) result -= result > i;
    for (Instruction& instruction : program.code) {
      for (int& arg : instruction.args) arg -= arg > i;
    }
  }
}

// If all that the epilogue does with its source is to add an f32 input that is contiguous along
// `lane_axis`, takes that addition out and returns the input.
std::optional<Operand> peel_addend(Epilogue& epilogue, int lane_axis) {
  LoopProgram& program = epilogue.program;
  if (std::ranges::count(program.code, Kind::source, &Instruction::kind) != 1) return std::nullopt;
  for (Instruction& sum : program.code) {
    if (sum.kind != Kind::apply || sum.fn != Fn::add) continue;
    for (const int side : {0, 1}) {
      const Instruction& other = program.code[sum.args[1 - side]];
      if (program.code[sum.args[side]].kind != Kind::source || other.kind != Kind::load ||
          count_uses(program, sum.args[side]) != 1) {
        continue;
      }
      const Operand& input = epilogue.inputs[other.input];
      if (input.is_index || input.dtype != DType::f32 || input.strides[lane_axis] != 1) continue;
      sum = {.kind = Kind::source};
      drop_unused_instructions(program);
      return input;
    }
  }
  return std::nullopt;
}

}  // namespace

LaneOperand::LaneOperand(Operand operand, const Blocking& blocking)
    : operand_(std::move(operand)), row_stride_(operand_.strides.end()[blocking.rows.factor - 2]) {}

Finisher::Finisher(const Product& product, const Blocking& blocking, Isa isa, Carver& slot)
    : movers_(movers_of(isa)),
      row_axis_(product.output.rank() - 2 + blocking.rows.factor),
      lane_axis_(product.output.rank() - 2 + blocking.lanes.factor),
      spread_(blocking.spread_words),
      transposes_(blocking.transposes_sums) {
  Epilogue epilogue = epilogue_or_store(product.epilogue);
  const auto stream_if_large = [&](const Operand& operand) {
    constexpr int64_t kLikelyCachedBytes = 256 << 10;
    if (!transposes_ && !operand.is_index && bits_of(operand.dtype) >= 8 &&
        operand.strides[lane_axis_] == 1 && operand.strides[row_axis_] > 0 &&
        streamed_.size() < Streams::kMost &&
        bytes_of(operand.dtype, element_count(operand.shape)) > kLikelyCachedBytes) {
      streamed_.push_back(operand);
    }
  };
  if (blocking.prefetches_output) stream_if_large(product.output);
  std::ranges::for_each(epilogue.inputs, stream_if_large);
  if (spread_ == 1) {
    if (auto input = peel_addend(epilogue, lane_axis_))
      addend_.emplace(*std::move(input), blocking);
  }
  const bool only_stores = epilogue.program.code[epilogue.program.results[0]].kind == Kind::source;
  if (blocking.sums_in_output) sums_.emplace(product.output, blocking);
  if (only_stores && !transposes_ && !product.in_integers && bits_of(product.output.dtype) == 16 &&
      product.output.strides[lane_axis_] == 1) {
    narrow_sums_.emplace(product.output, blocking);
  }
  if (only_stores && (sums_ || narrow_sums_)) return;
  const Operand* output = sums_ ? nullptr : &product.output;
  if (transposes_) {
    const int64_t rows = std::min(blocking.rows_per_band, blocking.rows.most_per_item());
    tile_stride_ = round_up(rows, 16);
    tile_offset_ = slot.take(blocking.block_lanes * tile_stride_ * kWordBytes);
    program_.emplace(epilogue.program, epilogue.inputs, output, lane_axis_, row_axis_, rows, isa);
  } else {
    program_.emplace(epilogue.program, epilogue.inputs, output, row_axis_, lane_axis_,
                     blocking.block_lanes, isa);
  }
  scratch_offset_ = slot.take(program_->scratch_bytes());
}

void Finisher::finish(const Frame& frame, int64_t* origin, const Band& band, float* sums,
                      int64_t sum_stride) const {
  origin[row_axis_] = band.row, origin[lane_axis_] = band.lane;
  std::byte* scratch = frame.slot + scratch_offset_;
  if (!transposes_) {
    return program_->run(frame.buffers, origin, sums, sum_stride, band.rows, band.lanes, scratch);
  }
  const ConstRows from{reinterpret_cast<const std::byte*>(sums), sum_stride * kWordBytes};
  const Rows tile{frame.slot + tile_offset_, tile_stride_ * kWordBytes};
  if (spread_ == 1) {
    movers_.transpose(from, band.rows, band.lanes, tile, band.rows);
  } else {
    movers_.fold(from, band.rows, band.lanes, spread_, tile);
  }
  program_->run(frame.buffers, origin, reinterpret_cast<float*>(tile.data), tile_stride_,
                band.lanes, band.rows, scratch);
}

}  // namespace plait::cpu::matmul
