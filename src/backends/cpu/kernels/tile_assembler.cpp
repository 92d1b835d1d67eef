#include "backends/cpu/kernels/tile_assembler.hpp"

#include <algorithm>
#include <utility>

namespace plait::cpu {
namespace {

int bytes_held(TileValue value) { return value.integer ? 8 : 4; }

}  // namespace

TileAssembler::TileAssembler(std::span<const Operand> inputs, std::span<const Operand> outputs,
                             const Tiling& tiling, Isa isa)
    : inputs_(inputs), outputs_(outputs), tiling_(tiling), isa_(isa) {
  for (const auto& operands : {inputs, outputs}) {
    for (const Operand& operand : operands) {
      const bool by_row = varies_of(operand) & kByRow;
      listing_.code.places.push_back(
          {0, by_row ? operand.strides[tiling.row_axis] * place_units(operand) : 0});
    }
  }
  listing_.code.source_place = static_cast<int>(listing_.code.places.size());
  listing_.code.places.emplace_back();
}

void TileAssembler::begin_once() { list_ += list_ % 2 == 0 ? 2 : 1; }
void TileAssembler::begin_each() { ++list_; }

Varies TileAssembler::varies_of(const Operand& operand) const {
  const auto along = [&](int axis) {
    return operand.strides[axis] != 0 && operand.shape[axis] > 1;
  };
  return static_cast<Varies>(along(tiling_.row_axis) * kByRow | along(tiling_.lane_axis) * kByLane);
}

TileAssembler::Walk TileAssembler::walk_of(const Operand& operand) const {
  const Varies varies = varies_of(operand);
  const int64_t row_stride = operand.strides[tiling_.row_axis];
  const int64_t stride = varies & kByLane ? operand.strides[tiling_.lane_axis]
                         : varies         ? row_stride
                                          : 1;
  constexpr int64_t kWorthTransposing = 3;
  const bool transposed = varies == kByBoth && stride != 1 && row_stride == 1 &&
                          std::min(tiling_.max_rows, tiling_.max_lanes) >= kWorthTransposing;
  return {varies, stride * place_units(operand), stride == 1, transposed};
}

int TileAssembler::new_register(Varies varies, int64_t element_bytes, bool transposed) {
  int64_t rows = varies & kByRow ? tiling_.max_rows : 1;
  int64_t lanes = varies & kByLane ? tiling_.max_lanes : 1;
  if (transposed) std::swap(rows, lanes);
  // Short rows are packed, so that an op can treat a whole tile as one row. Long ones are aligned.
  constexpr int64_t kLongRow = 128;
  const int64_t row_step = round_up(lanes, lanes > kLongRow ? 16 : 1) * element_bytes;
  listing_.registers.push_back(
      {round_up(rows * row_step, 64), varies & kByRow ? row_step : 0, list_});
  return listing_.code.source_place + static_cast<int>(listing_.registers.size());
}

TileOp& TileAssembler::emit(TileFn fn, int to, int from, Varies varies) {
  TileOp op{fn, to, {from, -1, -1}};
  op.row_count = varies == kByBoth ? TileOp::rows : TileOp::one;
  op.lane_count = varies & kByLane ? TileOp::lanes : varies ? TileOp::rows : TileOp::one;
  return listing_.lines.emplace_back(TileListing::Line{op, list_}).op;
}

void TileAssembler::emit_conversion(Stage::Kind kind, DType dtype, int to, int from,
                                    Varies varies) {
  emit(nullptr, to, from, varies);
  listing_.lines.back().stage = {.kind = kind, .dtype = dtype};
}

void TileAssembler::transpose_last() {
  TileOp& op = listing_.lines.back().op;
  std::swap(op.row_count, op.lane_count);
}

void TileAssembler::emit_copy(int to, int64_t to_step, int from, int64_t from_step, Varies varies,
                              int bytes) {
  TileOp& op = emit(copy_op(isa_, bytes), to, from, varies);
  op.to_step = to_step;
  op.from_step = from_step;
}

TileValue TileAssembler::literal(Scalar value, bool integer) {
  int64_t& word = listing_.code.literals.emplace_back(value.integer);
  if (!integer) store_real(&word, DType::f32, 0, value.real);
  return {TileListing::kFirstLiteral + 1 - static_cast<int>(listing_.code.literals.size()),
          kConstant, integer};
}

TileValue TileAssembler::map(TileFn fn, std::span<const TileValue> args, Varies varies,
                             bool integer) {
  const int to = new_register(varies, integer ? 8 : 4);
  TileOp& op = emit(fn, to, -1, varies);
  std::ranges::transform(args, op.from, &TileValue::place);
  listing_.lines.back().elementwise = true;
  return {to, varies, integer};
}

TileValue TileAssembler::arithmetic(Stage::Spec spec, std::span<const TileValue> args,
                                    Varies varies) {
  const TileValue result = map(nullptr, args, varies, false);
  for (size_t i = 0; i < args.size(); ++i) spec.splats |= unsigned{is_splat(args[i], varies)} << i;
  listing_.lines.back().stage = spec;
  return result;
}

TileValue TileAssembler::spread(TileValue value, Varies varies) {
  if (!is_splat(value, varies)) return value;
  if (varies & kByLane) varies = static_cast<Varies>(value.varies | kByLane);
  const int bytes = bytes_held(value), to = new_register(varies, bytes);
  emit_copy(to, bytes, value.place, 0, varies, bytes);
  return {to, varies, value.integer};
}

void TileAssembler::accumulate(TileFn fn, std::span<const TileValue> args, TileValue total) {
  std::ranges::transform(args, emit(fn, total.place, -1, kByBoth).from, &TileValue::place);
}

// The place of a transposed operand steps by lanes, because the ops that touch it see those as
// rows.
TileValue TileAssembler::load(int input, bool integer) {
  const Operand& operand = inputs_[input];
  const Walk walk = walk_of(operand);
  const DType dtype = operand.dtype;
  const int bytes = static_cast<int>(place_units(operand));
  TileValue value{input, walk.varies, integer};
  if (operand.is_index || bits_of(dtype) == 4) {
    value = map(operand.is_index ? index_op(isa_) : load_nibbles_op(isa_, dtype), value, integer);
    listing_.lines.back().op.from_step = walk.lane_step;
    return value;
  }
  if (walk.transposed && bytes <= 4) {
    listing_.code.places[input].row_step = walk.lane_step;
    if (bytes < 4) {
      value.place = new_register(kByBoth, 4, true);
      emit_conversion(Stage::Kind::load, dtype, value.place, input, kByBoth);
      transpose_last();
    }
    const int from = std::exchange(value.place, new_register(kByBoth, 4));
    emit(transpose_op(isa_), value.place, from, kByBoth);
    if (bytes < 4) return value;
  } else if (!walk.consecutive) {
    value.place = new_register(walk.varies, bytes);
    emit_copy(value.place, bytes, input, walk.lane_step, walk.varies, bytes);
  }
  if (dtype == DType::f32 || dtype == DType::s64) return value;
  if (integer) return map(widen_s32_op(isa_), value, true);
  return arithmetic({.kind = Stage::Kind::load, .dtype = dtype}, {&value, 1}, value.varies);
}

bool TileAssembler::try_alias(TileValue value, Varies varies, int place) {
  TileListing::Register* held = listing_.register_at(value.place);
  if (!held || held->alias >= 0 || held->list != list_ || value.varies != varies) return false;
  held->alias = place;
  return true;
}

void TileAssembler::store(TileValue value, int output) {
  const Operand& operand = outputs_[output];
  Walk walk = walk_of(operand);
  // A source keeps its rows apart even where the output has only one lane.
  if (walk.varies == kByRow && value.varies == kByBoth) {
    walk = {kByBoth, place_units(operand), true, false};
  }
  const DType dtype = operand.dtype;
  const int place = static_cast<int>(inputs_.size()) + output;
  const int bytes = static_cast<int>(place_units(operand));
  const bool as_held = dtype == DType::f32 || dtype == DType::s64;
  value = spread(value, walk.varies);

  if (bits_of(dtype) == 4) {
    emit(store_nibbles_op(isa_), place, value.place, walk.varies).to_step = walk.lane_step;
  } else if (walk.transposed && !value.integer) {
    listing_.code.places[place].row_step = walk.lane_step;
    const int turned = as_held ? place : new_register(kByBoth, 4, true);
    emit(transpose_op(isa_), turned, value.place, kByBoth);
    transpose_last();
    if (as_held) return;
    emit_conversion(Stage::Kind::store, dtype, place, turned, kByBoth);
    transpose_last();
  } else {
    const bool streams = tiling_.stream_stores && walk.consecutive && walk.varies & kByLane;
    const bool direct = walk.consecutive && !streams;
    int from = value.place;
    if (!as_held) {
      from = direct ? place : new_register(walk.varies, bytes);
      if (value.integer) {
        emit(narrow_s32_op(isa_), from, value.place, walk.varies);
      } else {
        emit_conversion(Stage::Kind::store, dtype, from, value.place, walk.varies);
      }
    }
    if (streams) {
      emit(stream_op(isa_), place, from, walk.varies).to_step = bytes;
    } else if (!direct || (as_held && !try_alias(value, walk.varies, place))) {
      emit_copy(place, walk.lane_step, from, bytes, walk.varies, bytes);
    }
  }
}

void TileAssembler::replace_source(TileValue value) {
  if (value.place == listing_.code.source_place ||
      try_alias(value, kByBoth, listing_.code.source_place))
    return;
  emit_copy(listing_.code.source_place, 4, value.place, value.varies & kByLane ? 4 : 0, kByBoth, 4);
}

bool TileAssembler::try_copy(int input, int output) {
  const Operand &from = inputs_[input], &to = outputs_[output];
  if (from.is_index || from.dtype != to.dtype || bits_of(to.dtype) == 4) return false;
  const Walk source = walk_of(from), target = walk_of(to);
  // f8_e5m2's infinities would not survive the trip through f32.
  const bool turns = (source.transposed || target.transposed) && to.dtype != DType::f8_e5m2;
  if (turns || source.varies != target.varies) return false;
  const int place = static_cast<int>(inputs_.size()) + output;
  const int bytes = static_cast<int>(place_units(to));
  if (tiling_.stream_stores && source.consecutive && target.consecutive) {
    emit(stream_op(isa_), place, input, target.varies).to_step = bytes;
  } else {
    emit_copy(place, target.lane_step, input, source.lane_step, target.varies, bytes);
  }
  return true;
}

TileCode TileAssembler::finish() { return link(std::move(listing_), isa_); }

}  // namespace plait::cpu
