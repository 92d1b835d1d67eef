// Applies a score program to tiles, and tells which tiles need not be computed at all.
#pragma once

#include <optional>

#include "backends/cpu/attention/stages.hpp"
#include "backends/cpu/kernel.hpp"
#include "backends/cpu/kernels/tile_program.hpp"
#include "base/function_ref.hpp"

namespace plait::cpu::attention {

// The keys that the range stage keeps, for each row of a block.
struct KeyRanges {
  Span rows;
  int32_t begin[kMaxBlockRows], end[kMaxBlockRows];
};

// What the masks make of one tile, found before its scores are computed.
struct Survey {
  uint32_t idle_stages = 0;
  // Nothing in the tile ends above this, rounding and other masks aside. NaN if that is not known.
  float ceiling;

  // Whether the tile's weights are all zero, given a score that each of its rows reaches elsewhere.
  bool is_negligible(const float* reached, int64_t rows) const;
};

class Modifier {
 public:
  Modifier(const LoopProgram& program, std::span<const Operand> inputs, const Geometry& geometry,
           bool rows_in_lanes, Isa isa);
  // Prepares for tiles of up to `rows` by `stride` floats. Called once, before any use.
  void reserve(int64_t rows, int64_t stride, Carver& slot);

  bool empty() const { return stages_.empty(); }
  bool is_linear() const { return attention::is_linear(stages_); }
  bool only_scales() const;
  // Whether a tensor gives each query its own mask.
  bool has_mask_matrix() const;
  void announce(Site& site, Span rows, Span keys, Lookahead& ahead) const;

  // The modifier within one unit, with its run-time scalars read.
  class Bound {
   public:
    Bound(const Modifier& modifier, Site& site, std::byte* slot);

    void find_ranges(Span rows, KeyRanges& ranges) const;
    // Outside this, the scores of `rows`, a part of the block, are all -inf.
    Span live_keys(const KeyRanges& ranges, Span rows) const;
    Survey survey(const Patch& patch, const KeyRanges& ranges) const;

    // Has `product` fill the tile, and modifies it. These two return a positive scale that is still
    // to be applied, since whatever comes next can do that for free.
    float compute(const Patch& patch, const KeyRanges& ranges, const Survey& survey,
                  FunctionRef<void(const Finish&)> product) const;
    float apply(const Patch& patch) const;
    // As apply(), on another tile of the same patch; it reuses what that read or drew.
    float apply_again(const Patch& patch) const;
    void apply_fully(const Patch& patch) const;
    // The product of the scales.
    float scale() const;

   private:
    float apply_from(size_t first, float scale, const Patch& patch, const KeyRanges& ranges,
                     uint32_t idle_stages, bool side_is_ready = false) const;
    float settled(size_t stage, float value) const;
    std::optional<double> constant_in(const Operand& operand, const Patch& patch) const;
    void clip(const Patch& patch, const KeyRanges& ranges, float fill, bool adds) const;
    void draw(const Stage& stage, const Patch& conditions) const;

    const Modifier& modifier_;
    Site& site_;
    std::byte* slot_;
    float values_[kMaxStages];
    bool range_excludes_ = false;
  };

 private:
  std::vector<Operand> inputs_;
  std::vector<Stage> stages_;
  std::vector<std::optional<TileProgram>> programs_;  // For each stage.
  const Stage* range_ = nullptr;
  const Geometry& geometry_;
  bool rows_in_lanes_;
  Isa isa_;
  int64_t side_offset_ = 0, draws_offset_ = 0, program_offset_ = 0;
};

}  // namespace plait::cpu::attention
