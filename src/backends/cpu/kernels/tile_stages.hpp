// The stages that chains are compiled for.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/tile_ops.hpp"

namespace plait::cpu {

// A processor drops most of a large block's prefetches if they come at once.
constexpr int kMostPrefetchParts = 4;
constexpr int prefetch_parts(int64_t vector_lanes) {
  return vector_lanes >= 16 ? kMostPrefetchParts : 1;
}

// How many of Stage::places a stage uses.
constexpr int places_of(const Stage::Spec& spec) {
#define PLAIT_ARITY(name, arity, ...) arity,
  constexpr int kArities[] = {PLAIT_SCALAR_FNS(PLAIT_ARITY)};
#undef PLAIT_ARITY
  using enum Stage::Kind;
  if (spec.kind == apply) return kArities[static_cast<int>(spec.fn)] - 1;
  return spec.kind == multiply_add
             ? 2
             : spec.kind != narrow && spec.kind != square && spec.kind != prefetch;
}

constexpr bool reduces(const Stage::Spec& spec) {
  return spec.kind == Stage::Kind::reduce_lanes || spec.kind == Stage::Kind::reduce_rows;
}
// Whether a stage only writes the running value out, and leaves it for the next.
constexpr bool is_sink(const Stage::Spec& spec) {
  return spec.kind == Stage::Kind::store || reduces(spec);
}

// The running value is never the second of two arguments that commute.
template <class Visit>
constexpr void for_each_stage_spec(const Visit& visit) {
  using enum Stage::Kind;
  using enum DType;
  visit({square});
  for (int part = 0; part < kMostPrefetchParts; ++part) visit({.kind = prefetch, .position = part});
  for (const Fn fn : {Fn::max, Fn::min}) visit({.kind = bound, .fn = fn, .splats = 1});
  for (const Fn fn : {Fn::add, Fn::mul, Fn::max, Fn::min}) {
    for (const Stage::Kind kind : {reduce_lanes, reduce_rows}) visit({kind, fn});
  }
  visit({.kind = load, .splats = 1});
  for (const DType dtype : {f32, bf16, f16, f8_e4m3, f8_e5m2, s32, s8, u8, boolean}) {
    for (const Stage::Kind kind : {load, store}) visit({.kind = kind, .dtype = dtype});
  }
  for (const DType dtype : {s8, u8}) visit({store, Fn::round, dtype});
  for (const DType dtype : {bf16, f16, f8_e4m3, f8_e5m2, s8, u8, s4, u4, boolean}) {
    visit({.kind = narrow, .dtype = dtype});
  }
  for (const DType dtype : {bf16, f16}) {
    for (const Fn fn : {Fn::add, Fn::mul}) visit({apply, fn, dtype});
  }
  const auto each_arrangement = [&](Stage::Spec spec) {
    for (spec.position = 0; spec.position <= places_of(spec); ++spec.position) {
      if (spec.position == 1 && commutes(spec.fn)) continue;
      for (spec.splats = 0; spec.splats < 1U << places_of(spec); ++spec.splats) visit(spec);
    }
  };
  each_arrangement({multiply_add});
  each_arrangement({leak, Fn::select});
#define PLAIT_CASE(name, arity, result, real, integer) \
  if (std::string_view(#real) != "NONE") each_arrangement({apply, Fn::name});
  PLAIT_SCALAR_FNS(PLAIT_CASE)
#undef PLAIT_CASE
}

constexpr size_t kStageCount = [] {
  size_t count = 0;
  for_each_stage_spec([&](const Stage::Spec&) { ++count; });
  return count;
}();

inline constexpr auto kStageSpecs = [] {
  std::array<Stage::Spec, kStageCount> specs;
  size_t count = 0;
  for_each_stage_spec([&](const Stage::Spec& spec) { specs[count++] = spec; });
  return specs;
}();

constexpr int code_of(const Stage::Spec& spec) {
  return static_cast<int>(std::ranges::find(kStageSpecs, spec) - kStageSpecs.begin());
}

// Null unless the chain is one of those that are compiled whole.
TileFn reducing_chain_op(Isa isa, const std::vector<Stage>& stages);
TileFn mapping_chain_op(Isa isa, const std::vector<Stage>& stages);

}  // namespace plait::cpu
