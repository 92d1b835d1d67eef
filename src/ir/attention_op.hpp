// Attention in the core IR. Only the pattern matcher creates these ops; their definition is the
// subgraph that they replace. Batch dimensions, written "...", are the same in every argument.
#pragma once

#include <optional>

#include "base/loop_program.hpp"

namespace plait::ir {

// K or V is stored as x and stands for (x - zero_point) * scale. Those two are further arguments,
// the scale first, of shape [..., Skv / keys, D / depth].
struct KvGroups {
  int64_t keys = 1, depth = 1;
  DType rounded_to = DType::f32;  // Or bf16 or f16, if the graph casts the result.
  bool operator==(const KvGroups&) const = default;
};

// (q[..., Sq, D], k[..., Skv, D], v[..., Skv, Dv], the arguments of k_groups and of v_groups, the
// programs' inputs [..., Sq, Skv]...) -> weights(softmax(modifier(q k^T))) v, and as Extra 1 the
// log-sum-exp [..., Sq, 1].
struct Attention {
  LoopProgram modifier;  // Its source is the raw score.
  bool inf_as_zero = false;
  // What happens to the probabilities: dropout or quantisation. Usually it has no code.
  LoopProgram weights;
  std::optional<KvGroups> k_groups, v_groups;
  // The graph multiplies bf16 values, whatever types the arguments are stored in.
  bool bf16_products = false;

  int first_program_argument() const { return 3 + (k_groups ? 2 : 0) + (v_groups ? 2 : 0); }
  bool operator==(const Attention&) const = default;
};

// (q, k, v, dO[..., Sq, Dv], lse[..., Sq, 1], delta[..., Sq, 1], the programs' inputs...), with
//   P = exp(modifier(q k^T) - lse),  dS = P * (weights(dO v^T) - delta),  G = gradient(dS)
// -> dQ = G k, and as Extras 1 to 3: dK = G^T q, dV = weights(P)^T dO, and dS.
// dK and dV are summed over `group_axis`, along which k and v repeat, and have extent 1 there.
struct AttentionBackward {
  LoopProgram modifier, weights, gradient;  // One with no code changes nothing.
  int group_axis = -1;                      // Or none.
  bool bf16_products = false;

  int first_program_argument() const { return 6; }
  bool operator==(const AttentionBackward&) const = default;
};

}  // namespace plait::ir
