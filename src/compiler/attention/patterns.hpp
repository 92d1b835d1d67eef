// The two patterns. Each builds its op beside the nodes that it would replace, or throws Declined.
#pragma once

#include "compiler/attention/score_path.hpp"

namespace plait::compiler::attention {

// The uses in the graph as it was before any match.
struct Uses {
  explicit Uses(const ir::Graph& graph);

  std::vector<int> counts;
  std::vector<std::vector<ir::NodeId>> readers;
};

struct Match {
  ir::Expr op;
  std::vector<std::pair<ir::Expr, ir::Expr>> replacements;  // Old, then new.
};

// Argument `side` of `product` is computed from `softmax`. Empty if the scores are not a product.
std::optional<Match> match_forward(ir::Expr product, int side, ir::Expr softmax, const Uses& uses);
// Empty unless `exponential` recomputes probabilities that a score gradient is formed from.
std::optional<Match> match_backward(ir::Expr exponential, const Uses& uses);

// Declines if an argument of the match's op is computed from something that the op replaces.
void require_acyclic(const Match& match);

inline bool is_product(ir::Expr x) { return x.node().as<ir::MatMul>() != nullptr; }

}  // namespace plait::compiler::attention
