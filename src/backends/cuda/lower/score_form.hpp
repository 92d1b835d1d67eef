// What a score modifier amounts to, as far as choosing a kernel goes.
#pragma once

#include <optional>
#include <span>

#include "base/loop_program.hpp"
#include "base/operand.hpp"

namespace plait::cuda {

struct ScoreForm {
  // The score of query i is -inf at every key past i + diagonal.
  std::optional<int64_t> diagonal;
  // Apart from that mask, the modifier only multiplies by this.
  std::optional<float> scale;
};

ScoreForm score_form(const LoopProgram& modifier, std::span<const Operand> inputs);

}  // namespace plait::cuda
