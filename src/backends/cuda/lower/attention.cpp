// Attention: cuDNN for large prefill under a plain or causal mask, and otherwise our own kernel in
// kernels/attention.cuh, which splits the keys when there are too few queries to fill the device.
#include <algorithm>
#include <cmath>

#include "backends/cuda/lower/axes.hpp"
#include "backends/cuda/lower/builder.hpp"
#include "backends/cuda/lower/score_form.hpp"
#include "base/error.hpp"

namespace plait::cuda {
namespace {

// Below this many multiply-adds our kernel is as quick, and compiles sooner.
constexpr double kLeastLibraryWork = 1 << 27;

// The operands as [unit axes..., group axes..., length, last]. K and V repeat along group axes.
struct Problem {
  explicit Problem(const Step& step) : operands(step.inputs), input_count(step.inputs.size()) {
    operands.append_range(output_operands(step));
    output_end = operands.size();
    if (step.outputs.size() > 1 && step.outputs[1].buffer >= 0) operands.push_back(step.outputs[1]);
    const int batch_rank = q().rank() - 2;
    Dims order = axis_range(0, batch_rank + 2);
    const auto is_unit = [&](int64_t axis) {
      return k().strides[axis] != 0 || v().strides[axis] != 0;
    };
    unit_rank = std::stable_partition(order.begin(), order.end() - 2, is_unit) - order.begin();
    rearrange(operands, order);
    group_rank = merge_axes(operands, unit_rank, batch_rank);
    unit_rank = merge_axes(operands, 0, unit_rank);
  }

  const Operand& q() const { return operands[0]; }
  const Operand& k() const { return operands[1]; }
  const Operand& v() const { return operands[2]; }
  std::span<const Operand> modifier_inputs() const { return {&operands[3], input_count - 3}; }
  std::span<const Operand> outputs() const {
    return {&operands[input_count], output_end - input_count};
  }
  const Operand* log_sum_exp() const {
    return output_end < operands.size() ? &operands.back() : nullptr;
  }
  Dims units() const { return {q().shape.begin(), q().shape.begin() + unit_rank}; }
  Dims rows() const { return {q().shape.begin() + unit_rank, q().shape.end() - 1}; }
  int64_t queries() const { return q().shape.end()[-2]; }
  int64_t keys() const { return k().shape.end()[-2]; }

  bool suits_tensor_cores() const {
    const DType type = q().dtype;
    return is_half(type) && k().dtype == type && v().dtype == type && k().shape.back() % 8 == 0 &&
           v().shape.back() % 8 == 0;
  }

  std::vector<Operand> operands;
  size_t input_count, output_end;
  int unit_rank, group_rank;
};

// The problem as [batch, heads, length, size], if its strides allow.
std::optional<Prefill> as_prefill(const Problem& problem) {
  if (problem.group_rank > 1 || problem.unit_rank > 2) return std::nullopt;
  const int last = problem.q().rank() - 1;
  const int64_t group = problem.group_rank == 1 ? problem.unit_rank : -1;
  const Dims choices[] = {{problem.unit_rank - 2, problem.unit_rank - 1, group, last - 1, last},
                          {problem.unit_rank - 1, -1, group, last - 1, last}};
  for (const Dims& axes : std::span(choices, problem.unit_rank == 2 ? 1 : 2)) {
    Operand by_query[] = {problem.q(), problem.outputs()[0]};
    rearrange(by_query, axes);
    const int heads = merge_axes(by_query, 1, 3);
    if (heads == 2) continue;
    rearrange(by_query, {0, heads == 1 ? 1 : -1, 1 + heads, 2 + heads});
    const Dims by_key = {axes[0], axes[1], axes[3], axes[4]};
    return Prefill{by_query[0], with_axes(problem.k(), by_key), with_axes(problem.v(), by_key),
                   by_query[1]};
  }
  return std::nullopt;
}

bool add_cudnn(Builder& builder, const Step& step, const Problem& problem, const ScoreForm& form) {
  const Operand& output = problem.outputs()[0];
  const double work = static_cast<double>(element_count(problem.q().shape)) * problem.keys();
  const auto& epilogue = epilogue_of(step);
  const auto only_stores = [&](const Instruction& instruction) {
    return instruction.kind == Instruction::Kind::source ||
           (instruction.kind == Instruction::Kind::cast && instruction.dtype == output.dtype);
  };
  // The library gives zeros for a row of -inf, and turns the lowest finite score into -inf, so it
  // gets no mask that could make either.
  const int64_t diagonal = form.diagonal.value_or(0);
  const bool plain_mask =
      diagonal == 0 || (diagonal > 0 && diagonal == problem.keys() - problem.queries());
  if (!problem.suits_tensor_cores() || problem.queries() <= 16 || work < kLeastLibraryWork ||
      !plain_mask || !form.scale || !std::isnormal(*form.scale) || *form.scale < 0 ||
      output.dtype != problem.q().dtype) {
    return false;
  }
  std::optional<Prefill> prefill = as_prefill(problem);
  if (!prefill) return false;
  prefill->scale = *form.scale;
  prefill->diagonal = form.diagonal;
  const bool direct = aligned_run(output, 8) == 8 &&
                      (!epilogue || std::ranges::all_of(epilogue->program.code, only_stores));
  const Dims shape = prefill->out.shape, lse_shape = {shape[0], shape[1], shape[2], 1};
  if (!direct) prefill->out.strides = dense_strides(shape);
  if (problem.log_sum_exp())
    prefill->log_sum_exp = Operand{.shape = lse_shape, .strides = dense_strides(lse_shape)};
  std::optional<LibraryCall> call = builder.libraries.plan(*prefill);
  if (!call) return false;

  const Operand result = direct ? output : builder.scratch(output.dtype, output.shape);
  const Operand lse =
      problem.log_sum_exp() ? builder.scratch(DType::f32, problem.log_sum_exp()->shape) : result;
  builder.add(std::move(*call), std::vector{problem.q(), problem.k(), problem.v(), result, lse});
  if (!direct) {
    std::optional<Epilogue> rearranged = epilogue;
    if (rearranged)
      rearranged->inputs.assign(problem.outputs().begin() + 1, problem.outputs().end());
    builder.finish(result, rearranged, output);
  }
  if (problem.log_sum_exp()) builder.copy(lse, *problem.log_sum_exp());
  return true;
}

// How warps and blocks share the rows and the keys.
struct Division {
  Division(const Problem& problem, const Limits& limits) {
    const bool tensor_cores = problem.suits_tensor_cores();
    const int64_t rows = element_count(problem.rows()), size = problem.v().shape.back();
    const int64_t widest = std::max(size, problem.k().shape.back()),
                  key_batch = tensor_cores ? 16 : 4;
    tile = std::min<int64_t>(rows, tensor_cores ? 16 : widest <= 128 ? 8 : 4);
    const int64_t tiles = ceil_div(rows, tile), units = element_count(problem.units());
    const int64_t resident_warps =
        limits.resident_groups(32, widest <= 64 || !tensor_cores ? 128 : 256);
    const bool many_rows = units * tiles >= resident_warps;

    // Each warp leaves its rows in shared memory, of which a block may declare 48 KiB.
    warps = many_rows ? 4 : 8;
    while (warps > 1 && warps * tile * (size + 3) * 4 > 48 * 1024) warps /= 2;
    while (many_rows && row_warps < warps && row_warps < tiles) row_warps *= 2;
    while (warps > row_warps && warps / row_warps / 2 * key_batch >= problem.keys()) warps /= 2;

    const int64_t blocks_without_splits = units * ceil_div(tiles, row_warps);
    const int64_t stride = warps / row_warps * key_batch, rounds = ceil_div(problem.keys(), stride);
    // A second launch costs about as much as four rounds of keys.
    const int64_t wanted =
        rounds <= 4 ? 1 : std::max<int64_t>(resident_warps / warps / blocks_without_splits, 1);
    split_keys = ceil_div(rounds, wanted) * stride;
    splits = ceil_div(problem.keys(), split_keys);
    blocks = blocks_without_splits * splits;
  }

  int64_t tile, warps, row_warps = 1, split_keys, splits, blocks;
};

void add_own_kernels(Builder& builder, const Step& step, const ir::Attention& op,
                     const Problem& problem, const ScoreForm& form) {
  const Division division(problem, builder.limits);
  const int64_t lines = element_count(problem.units()) * element_count(problem.rows());
  const int64_t size = problem.v().shape.back();
  Source shared;
  shared.output(epilogue_of(step), problem.outputs());
  shared.dims("Units", problem.units());
  shared.dims("Rows", problem.rows());
  shared.constant("kInfAsZero", op.inf_as_zero);
  shared.constant("kSplits", division.splits);
  if (problem.log_sum_exp()) {
    shared.flag("WITH_LSE");
    shared.tensor("Lse", *problem.log_sum_exp());
  }
  if (division.splits > 1) {
    shared.flag("WITH_PARTIALS");
    shared.tensor("Partials", builder.scratch(DType::f32, {lines, division.splits, size + 2}));
  }

  Source source = shared;
  if (problem.suits_tensor_cores()) source.flag("TENSOR_CORES");
  source.tensor("Q", problem.q());
  source.tensor("K", problem.k());
  source.tensor("V", problem.v());
  source.function("modify", op.modifier, problem.modifier_inputs());
  source.constant("kTile", division.tile);
  source.constant("kRowWarps", division.row_warps);
  source.constant("kSplitKeys", division.split_keys);
  source.constant("kDiagonal", form.diagonal.value_or(kMaxElements));
  const int64_t threads = 32 * division.warps;
  builder.add(
      division.splits > 1 ? text("attention over ", division.splits, " key splits") : "attention",
      source, kernel_text::attention,
      launch_geometry(division.blocks * threads, threads, builder.limits));
  if (division.splits == 1) return;
  shared.flag("MERGE_SPLITS");
  builder.add("merge", shared, kernel_text::attention,
              launch_geometry(lines * ceil_div(size, 32) * 256, 256, builder.limits));
}

}  // namespace

void lower_call(Builder& builder, const Step& step, const ir::Attention& op) {
  Problem problem(step);
  for (Operand& operand : std::span(problem.operands).first(3)) {
    if (!problem.suits_tensor_cores() || aligned_run(operand, 8) == 8) continue;
    operand = builder.staged(operand, operand.dtype, {}, operand.strides.back() != 0);
  }
  const ScoreForm form = score_form(op.modifier, problem.modifier_inputs());
  if (!add_cudnn(builder, step, problem, form)) add_own_kernels(builder, step, op, problem, form);
}

}  // namespace plait::cuda
