#include "backends/cpu/kernels/tile_assembler.hpp"

#include <algorithm>

namespace plait::cpu {
namespace {

int bytes_held(TileValue value) { return bits_of(value.dtype) / 8; }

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
  if (tiling.repeats_rows) repeat_rows();
}

void TileAssembler::repeat_rows() {
  std::vector<TileValue> tiles(inputs_.size());
  for (int input = 0; input < std::ssize(inputs_); ++input) {
    if (varies_of(inputs_[input]) != kByLane) continue;
    const TileValue row = load(input);
    const int bytes = bytes_held(row);
    tiles[input] = {new_register(kByBoth, bytes), kByBoth, row.dtype};
    emit_copy(tiles[input].place, bytes, row.place, bytes, kByBoth, bytes);
  }
  repeated_ = std::move(tiles);
}

void TileAssembler::begin(int pass, TileListing::Part part) {
  list_ = TileListing::list_of(pass, part);
  listing_.code.passes.resize(pass + 1);
}

Varies TileAssembler::varies_of_input(int input) const {
  return !repeated_.empty() && repeated_[input].place >= 0 ? kByBoth : varies_of(inputs_[input]);
}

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
  const bool transposed = varies == kByBoth && stride != 1 && row_stride == 1 &&
                          is_worth_transposing(tiling_.max_rows, tiling_.max_lanes, stride);
  return {varies, stride * place_units(operand), stride == 1, transposed};
}

int TileAssembler::new_register(Varies varies, int64_t element_bytes) {
  const int64_t rows = varies & kByRow ? tiling_.max_rows : 1;
  const int64_t lanes = varies & kByLane ? tiling_.max_lanes : 1;
  // Short rows are packed, so that an op can treat a whole tile as one row, unless each has a
  // total.
  const int64_t longest_packed = tiling_.reduces_lanes() ? 8 : 256;
  const int64_t row_step = round_up(lanes, lanes > longest_packed ? 16 : 1) * element_bytes;
  listing_.registers.push_back(
      {round_up(rows * row_step, kMaskedBlockBytes), varies & kByRow ? row_step : 0, list_});
  return listing_.code.source_place + static_cast<int>(listing_.registers.size());
}

TileOp& TileAssembler::emit(TileFn fn, int to, int from, Varies varies) {
  TileOp op{fn, to, {from, -1, -1}};
  op.row_count = varies == kByBoth ? TileOp::rows : TileOp::one;
  op.lane_count = varies & kByLane ? TileOp::lanes : varies ? TileOp::rows : TileOp::one;
  return listing_.lines.emplace_back(TileListing::Line{op, list_, finished_totals_}).op;
}

void TileAssembler::emit_stage(Stage::Spec spec, int to, int from, Varies varies) {
  emit(nullptr, to, from, varies);
  listing_.lines.back().stage = spec;
}

void TileAssembler::emit_copy(int to, int64_t to_step, int from, int64_t from_step, Varies varies,
                              int bytes) {
  TileOp& op = emit(copy_op(isa_, bytes), to, from, varies);
  op.to_step = to_step;
  op.from_step = from_step;
}

TileValue TileAssembler::literal(Scalar value, DType dtype) {
  int64_t& word = listing_.code.literals.emplace_back();
  is_integer(dtype) ? store_integer(&word, dtype, 0, value.integer)
                    : store_real(&word, dtype, 0, value.real);
  return {TileListing::kFirstLiteral + 1 - static_cast<int>(listing_.code.literals.size()),
          kConstant, dtype};
}

TileValue TileAssembler::convert(TileValue value, DType dtype) {
  if (value.dtype == dtype) return value;
  const bool chained = value.dtype != DType::s64 && dtype != DType::s64;
  if (chained && dtype == DType::f32)
    return arithmetic({.kind = Stage::Kind::load, .dtype = value.dtype}, {&value, 1}, value.varies);
  if (chained && value.dtype == DType::f32) {
    const int to = new_register(value.varies, bits_of(dtype) / 8);
    emit_stage({.kind = Stage::Kind::store, .dtype = dtype}, to, value.place, value.varies);
    return {to, value.varies, dtype};
  }
  return map(conversion_op(isa_, value.dtype, dtype), value, held_type(dtype));
}

TileValue TileAssembler::map(TileFn fn, std::span<const TileValue> args, Varies varies,
                             DType dtype) {
  const int to = new_register(varies, bits_of(dtype) / 8);
  TileOp& op = emit(fn, to, -1, varies);
  std::ranges::transform(args, op.from, &TileValue::place);
  listing_.lines.back().elementwise = true;
  return {to, varies, dtype};
}

TileValue TileAssembler::arithmetic(Stage::Spec spec, std::span<const TileValue> args,
                                    Varies varies) {
  const TileValue result = map(nullptr, args, varies, DType::f32);
  for (size_t i = 0; i < args.size(); ++i) spec.splats |= unsigned{is_splat(args[i], varies)} << i;
  listing_.lines.back().stage = spec;
  return result;
}

TileValue TileAssembler::spread(TileValue value, Varies varies) {
  if (!is_splat(value, varies)) return value;
  if (varies & kByLane) varies = static_cast<Varies>(value.varies | kByLane);
  const int bytes = bytes_held(value), to = new_register(varies, bytes);
  emit_copy(to, bytes, value.place, 0, varies, bytes);
  if (tiling_.has_prologue && value.place <= TileListing::kFirstLiteral) {
    // Once for all tiles, and first, so that no other value has used the register's memory.
    listing_.registers.back().list = listing_.lines.back().list = 0;
    std::ranges::rotate(listing_.lines, listing_.lines.end() - 1);
  }
  return {to, varies, value.dtype};
}

TileValue TileAssembler::start_total(Fn fn, DType dtype) {
  Scalar identity = identity_of(fn);
  if (dtype != DType::s64 && is_integer(dtype) && (fn == Fn::max || fn == Fn::min))
    identity.integer = static_cast<int64_t>(fn == Fn::max ? lowest_of(dtype) : highest_of(dtype));
  const Varies varies = tiling_.reduces_lanes() ? kByRow : kByLane;
  const bool in_vectors = tiling_.reduces_lanes() && dtype == DType::f32;
  const RowTotals vectors = row_totals_of(isa_, fn);
  const int64_t each = in_vectors ? vectors.count : 1;
  const int bytes = bits_of(dtype) / 8, place = new_register(varies, bytes * each);
  if (in_vectors) {
    emit(vectors.start, place, -1, varies);
  } else {
    emit_copy(place, bytes, literal(identity, dtype).place, 0, varies, bytes);
  }
  listing_.code.passes.back().totals.push_back(
      {place, tiling_.reduces_lanes() ? tiling_.max_rows * each : tiling_.max_lanes, dtype, fn});
  return {place, varies, dtype};
}

void TileAssembler::accumulate(Fn fn, TileValue value, TileValue total) {
  if (total.dtype == DType::f32) {
    const auto kind =
        tiling_.reduces_lanes() ? Stage::Kind::reduce_lanes : Stage::Kind::reduce_rows;
    emit_stage({.kind = kind, .fn = fn, .splats = is_splat(value, kByBoth)}, total.place,
               value.place, kByBoth);
    return;
  }
  const int from = spread(value, kByBoth).place;
  emit(reduction_op(isa_, fn, total.dtype, tiling_.reduces_lanes() ? Along::lanes : Along::rows),
       total.place, from, kByBoth);
}

TileValue TileAssembler::finish_total(Fn fn, TileValue total) {
  ++finished_totals_;
  const bool folds = tiling_.reduces_lanes() && total.dtype == DType::f32;
  if (!folds && tiling_.segment == 1) return total;
  const int to = new_register(total.varies, bytes_held(total));
  emit(folds ? row_totals_of(isa_, fn).fold : reduction_op(isa_, fn, total.dtype, Along::segments),
       to, total.place, total.varies)
      .from_step = tiling_.segment;
  return {to, total.varies, total.dtype};
}

// The place of a transposed operand steps by lanes, because the op that touches it sees those as
// rows.
TileValue TileAssembler::load(int input) {
  if (!repeated_.empty() && repeated_[input].place >= 0) return repeated_[input];
  const Operand& operand = inputs_[input];
  const Walk walk = walk_of(operand);
  const int bytes = static_cast<int>(place_units(operand));
  TileValue value{input, walk.varies, operand.dtype};
  if (operand.is_index || bits_of(operand.dtype) == 4) {
    value = operand.is_index ? map(index_op(isa_), value, DType::s64)
                             : map(load_nibbles_op(isa_, operand.dtype), value, DType::f32);
    listing_.lines.back().op.from_step = walk.lane_step;
  } else if (walk.transposed) {
    listing_.code.places[input].row_step = walk.lane_step;
    value.place = new_register(kByBoth, bytes);
    emit(transpose_op(isa_, bytes), value.place, input, kByBoth).is_uncached =
        element_count(operand.shape) >= kUncachedElements;
  } else if (!walk.consecutive) {
    value.place = new_register(walk.varies, bytes);
    emit_copy(value.place, bytes, input, walk.lane_step, walk.varies, bytes);
  }
  return value;
}

bool TileAssembler::try_alias(TileValue value, Varies varies, int place) {
  TileListing::Register* held = listing_.register_at(value.place);
  if (!held || held->alias >= 0 || held->list != list_ || value.varies != varies) return false;
  // Totals are written at every step, which the caller's memory need not see.
  if (std::ranges::count(listing_.code.passes.back().totals, value.place, &TileCode::Total::place))
    return false;
  held->alias = place;
  return true;
}

void TileAssembler::store(TileValue value, int output, bool rounds) {
  const Operand& operand = outputs_[output];
  Walk walk = walk_of(operand);
  // A source keeps its rows apart even where the output has only one lane.
  if (walk.varies == kByRow && value.varies == kByBoth) {
    walk = {kByBoth, place_units(operand), true, false};
  }
  const DType dtype = operand.dtype;
  const int place = static_cast<int>(inputs_.size()) + output;
  const int bytes = static_cast<int>(place_units(operand));
  value = spread(value, walk.varies);
  if (bits_of(dtype) == 4) {
    emit(store_nibbles_op(isa_), place, value.place, walk.varies).to_step = walk.lane_step;
    return;
  }
  const bool streams = tiling_.stream_stores && walk.consecutive && walk.varies & kByLane;
  if (value.dtype != dtype) {
    const int to = walk.consecutive && !streams ? place : new_register(walk.varies, bytes);
    emit_stage({Stage::Kind::store, rounds ? Fn::round : Fn::add, dtype}, to, value.place,
               walk.varies);
    if (to == place) return;
    value = {to, walk.varies, dtype};
  }
  if (walk.transposed) {
    listing_.code.places[place].row_step = walk.lane_step;
    TileOp& op = emit(transpose_op(isa_, bytes), place, value.place, kByBoth);
    std::swap(op.row_count, op.lane_count);
  } else if (streams) {
    emit(stream_op(isa_), place, value.place, walk.varies).to_step = bytes;
  } else if (!walk.consecutive || !try_alias(value, walk.varies, place)) {
    emit_copy(place, walk.lane_step, value.place, bytes, walk.varies, bytes);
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
  if (source.transposed || target.transposed || source.varies != target.varies) return false;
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
