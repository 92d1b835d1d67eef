#include "backends/cpu/attention/forward.hpp"

#include <cmath>

#include "backends/cpu/attention/flush_subnormals.hpp"

namespace plait::cpu {
namespace attention {
namespace {

// The keys are split until there are this many items, or a split is this short.
constexpr int64_t kWantedItems = 64, kMinSplitKeys = 256;
constexpr int64_t kMergeRows = 16;

KvReader reader_for(const KernelRequest& request, int position) {
  const auto& op = request.op<ir::Attention>();
  const std::span<const Operand> inputs = request.step.inputs;
  KvReader reader(inputs[position]);
  if (const auto& groups = position == 1 ? op.k_groups : op.v_groups) {
    reader.set_groups(*groups, inputs.subspan(position == 2 && op.k_groups ? 5 : 3, 2));
  }
  return reader;
}

std::span<const Operand> program_inputs(const KernelRequest& request) {
  return std::span(request.step.inputs)
      .subspan(request.op<ir::Attention>().first_program_argument());
}

// Whether the store alone does what the epilogue would.
bool only_narrows(const LoopProgram& program, DType output) {
  return std::ranges::all_of(program.code, [&](const Instruction& step) {
    return step.kind == Instruction::Kind::source ||
           (step.kind == Instruction::Kind::cast && step.dtype == output && output <= DType::f16);
  });
}

}  // namespace

ForwardProblem::ForwardProblem(const KernelRequest& request)
    : simd(request.options.isa),
      q(request.step.inputs[0]),
      k(reader_for(request, 1)),
      v(reader_for(request, 2)),
      geometry(q.shape, k.operand().shape[q.rank() - 2], k.repeating_axes() & v.repeating_axes(),
               simd.lanes),
      in_pairs(request.op<ir::Attention>().bf16_products && prefers_pairs(request.options)) {}

Forward::Forward(const ForwardProblem& problem, const KernelRequest& request, bool rows_in_lanes)
    : ForwardProblem(problem),
      modifier_(request.op<ir::Attention>().modifier, program_inputs(request), geometry,
                rows_in_lanes, request.options.isa),
      weights_(request.op<ir::Attention>().weights, program_inputs(request), geometry,
               rows_in_lanes, request.options.isa),
      output_(request.step.outputs[0]),
      whole_rows_(!weights_.is_linear()),
      inf_as_zero_(request.op<ir::Attention>().inf_as_zero),
      // A partial result is followed by its maximum and its sum.
      row_stride_(round_up(v.depth() + 2, 16)) {
  const Step& step = request.step;
  if (step.outputs.size() > 1 && step.outputs[1].buffer >= 0) lse_ = step.outputs[1];
  if (!whole_rows_) {
    // Blocks of many rows are costly to merge, so their splits are longer.
    const int64_t shortest = kMinSplitKeys * (rows_in_lanes ? 4 : 1);
    splits_ = std::clamp<int64_t>(geometry.keys / shortest, 1,
                                  ceil_div(kWantedItems, geometry.units * geometry.blocks));
  }
  const std::optional<Epilogue>& epilogue = std::get<Call>(step.work).epilogue;
  if (epilogue && !only_narrows(epilogue->program, output_.dtype)) {
    epilogue_.emplace(epilogue->program, epilogue->inputs, &output_, geometry.row_axis,
                      geometry.last_axis, v.depth(), request.options.isa);
    epilogue_offset_ = slot_.take(epilogue_->scratch_bytes());
  }
  if (epilogue_ || splits_ > 1) rows_offset_ = slot_.take(kMaxBlockRows * row_stride_ * 4);
}

void Forward::plan_phases(int64_t parts, std::string_view method) {
  parts_ = parts;
  needs_.name = "attention, " + std::string(method) + method_of(simd, in_pairs);
  const auto units = static_cast<double>(geometry.units);
  // A multiply-add takes about 0.02 ns, and reading K and V costs as much as eight more rows.
  const double work =
      units * (geometry.rows() + 8.0) * geometry.keys * (k.depth() + v.depth() + 12);
  needs_.phases = {{geometry.units * parts * splits_, units * 200 + work * 0.3 / simd.lanes}};
  if (splits_ == 1) return;
  needs_.workspace_bytes = geometry.units * geometry.rows() * splits_ * row_stride_ * 4;
  needs_.phases.push_back({geometry.units * ceil_div(geometry.rows(), kMergeRows),
                           static_cast<double>(needs_.workspace_bytes) * 0.03});
}

void Forward::run(int phase, int64_t item, const Frame& frame) const {
  const FlushSubnormals flush;
  if (phase == 1) return merge(item, frame);
  const int64_t unit = item / (parts_ * splits_);
  Site site(geometry, simd, frame.buffers, unit);
  attend(site, unit, item / splits_ % parts_, item % splits_, frame);
  if (simd.matrix_unit) simd.matrix_unit->release();
}

void Forward::Softmax::start() {
  std::ranges::fill(maximum, -INFINITY);
  std::ranges::fill(sum, 0.0f);
}

Span Forward::share_of(Span live_keys, int64_t split) const {
  if (splits_ == 1) return live_keys;
  const int64_t size = round_up(ceil_div(live_keys.size(), splits_), 64);
  return live_keys & Span{live_keys.begin + split * size, live_keys.begin + (split + 1) * size};
}

void Forward::normalise(const Patch& patch, const float* sums) const {
  alignas(64) float inverses[kMaxBlockRows] = {};
  const float if_masked = inf_as_zero_ ? 0 : NAN;
  for (int64_t r = 0; r < patch.rows.size(); ++r) {
    inverses[r] = sums[r] == 0 ? if_masked : 1 / sums[r];
  }
  if (patch.rows_in_lanes) return simd.scale_lanes(patch.tile, inverses);
  for (int64_t r = 0; r < patch.rows.size(); ++r) simd.scale(patch.tile.part(r, 1), inverses[r]);
}

float* Forward::partial(const Frame& frame, int64_t unit, int64_t row, int64_t split) const {
  return floats_at(frame.workspace, 0) +
         ((unit * geometry.rows() + row) * splits_ + split) * row_stride_;
}

void Forward::deliver(Site& site, int64_t unit, int64_t split, const Patch& sums,
                      const Softmax& softmax, const Frame& frame) const {
  if (splits_ == 1) return write(site, sums, softmax, frame);
  const Tile kept{partial(frame, unit, sums.rows.begin, split), splits_ * row_stride_};
  simd.store(sums.tile, sums.rows_in_lanes ? strided(kept).transposed() : strided(kept));
  for (int64_t r = 0; r < sums.rows.size(); ++r) {
    kept.row(r)[v.depth()] = softmax.maximum[r];
    kept.row(r)[v.depth() + 1] = softmax.sum[r];
  }
}

void Forward::merge(int64_t item, const Frame& frame) const {
  const int64_t groups = ceil_div(geometry.rows(), kMergeRows), unit = item / groups;
  const int64_t first = item % groups * kMergeRows;
  const Span rows{first, std::min(first + kMergeRows, geometry.rows())};
  const Tile merged{floats_at(frame.slot, rows_offset_), row_stride_, rows.size(), v.depth()};
  Softmax softmax;
  softmax.start();
  Lookahead nothing;
  for (int64_t r = 0; r < rows.size(); ++r) {
    const Tile parts{partial(frame, unit, first + r, 0), row_stride_};
    // A softmax over the splits' maxima gives the weight of each split.
    alignas(64) float weights[kWantedItems];
    for (int64_t s = 0; s < splits_; ++s) weights[s] = parts.row(s)[v.depth()];
    simd.exponentiate_rows({weights, 0, 1, splits_}, 1, softmax.from(r));
    softmax.sum[r] = 0;
    for (int64_t s = 0; s < splits_; ++s)
      softmax.sum[r] += weights[s] * parts.row(s)[v.depth() + 1];
    simd.multiply({weights, 0}, factor(parts), splits_, merged.part(r, 1), {}, nothing);
  }
  Site site(geometry, simd, frame.buffers, unit);
  write(site, {rows, 0, merged, false}, softmax, frame);
}

void Forward::write(Site& site, const Patch& sums, const Softmax& softmax,
                    const Frame& frame) const {
  const int64_t count = sums.rows.size();
  if (!whole_rows_) normalise(sums, softmax.sum);
  if (lse_) {
    float values[kMaxBlockRows];
    for (int64_t r = 0; r < count; ++r) {
      const bool masked = softmax.sum[r] == 0 && inf_as_zero_;
      values[r] = masked ? 0 : softmax.maximum[r] + std::log(softmax.sum[r]);
    }
    site.store({sums.rows, 0, {values, kMaxBlockRows, 1, count}, true}, *lse_);
  }
  if (!epilogue_) return site.store(sums, output_);
  Tile rows = sums.tile;
  if (sums.rows_in_lanes) {
    rows = {floats_at(frame.slot, rows_offset_), row_stride_, count, v.depth()};
    simd.store(sums.tile, strided(rows).transposed());
  }
  site.for_each_part({sums.rows, 0, rows, false}, [&](const Tile& part) {
    epilogue_->run(frame.buffers, site.index.data(), part.data, part.stride, part.rows, part.lanes,
                   frame.slot + epilogue_offset_);
  });
}

}  // namespace attention

KernelPtr make_attention_kernel(const KernelRequest& request) {
  attention::ForwardProblem problem(request);
  const int64_t rows = problem.geometry.rows(), lanes = problem.simd.lanes;
  // A block needs two full vectors to keep AVX-512 busy, which matters once there are many keys.
  const bool few = rows < lanes || (lanes == 16 && rows <= 24 && problem.geometry.keys >= 64);
  if (few) return make_decode_forward(problem, request);
  if (request.op<ir::Attention>().bf16_products)
    problem.simd.matrix_unit = matrix_unit_for(request.options, problem.geometry);
  problem.in_pairs |= problem.simd.matrix_unit != nullptr;
  return make_blocked_forward(problem, request);
}

}  // namespace plait::cpu
