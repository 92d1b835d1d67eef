// Attention in the core IR. Only the pattern matcher creates these ops; their definition is the
// subgraph that they replace.
#pragma once

#include "base/loop_program.hpp"

namespace plait::ir {

// (q[..., Sq, D], k[..., Skv, D], v[..., Skv, Dv], the modifier's inputs [..., Sq, Skv]...)
// -> softmax(modifier(q k^T)) v, and as Extra 1 the log-sum-exp [..., Sq, 1].
struct Attention {
  LoopProgram modifier;  // Its source is the raw score.
  bool inf_as_zero = false;

  int first_program_argument() const { return 3; }
  bool operator==(const Attention&) const = default;
};

struct AttentionBackward {
  LoopProgram modifier;

  int first_program_argument() const { return 6; }
  bool operator==(const AttentionBackward&) const = default;
};

}  // namespace plait::ir
