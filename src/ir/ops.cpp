#include "ir/ops.hpp"

#include <limits>

namespace plait::ir {

std::string_view name_of(const Op& op) {
  constexpr std::string_view kNames[] = {
      "input",  "constant",    "literal",   "iota",      "apply",       "cast",
      "reduce", "reshape",     "transpose", "broadcast", "slice",       "concat",
      "gather", "scatter",     "cumsum",    "softmax",   "log_sum_exp", "extra",
      "matmul", "convolution", "pool",      "resize",    "attention",   "attention_backward"};
  static_assert(std::size(kNames) == std::variant_size_v<Op>);
  return kNames[op.index()];
}

int first_program_argument(const Op& op) {
  return std::visit(
      [](const auto& kind) {
        if constexpr (requires { kind.first_program_argument(); }) {
          return kind.first_program_argument();
        } else {
          return std::numeric_limits<int>::max();
        }
      },
      op);
}

}  // namespace plait::ir
