// The op table. One entry holds all that Plait knows of an op kind, and drives checking, lowering
// and docs/ops.md.
#pragma once

#include <functional>
#include <span>

#include "graph/graph.hpp"
#include "ir/expr.hpp"

namespace plait::graph {

class Call;
using Results = std::vector<ir::Expr>;
using Lowering = std::function<Results(Call&)>;

struct AttributeRule {
  std::string name;
  std::string type;  // bool, s64, f32, s64[], f32[], or the choices of a string, as "a|b".
  bool required = false;
  std::optional<Attribute> fallback;
};

struct OpKind {
  struct Arity {
    size_t least = 0, most = 0;
  };

  // `signature` is as "x, [gamma], rest... -> y, [mean:f32]": brackets mark optional ports and
  // dots a repeated one. A real output is f32 if so marked, and otherwise has the call's result
  // type, unless the graph declares another.
  // `attributes` is as "alpha:f32 beta:f32=1 sizes:s64[]? mode:a|b=a": one that has neither a
  // default nor a question mark is required.
  OpKind(std::string_view name, std::string_view signature, std::string attributes,
         std::string_view meaning, Lowering lower);

  std::string_view name, signature, meaning;
  std::string attributes;
  Lowering lower;

  Arity inputs, outputs;
  uint32_t f32_outputs = 0;  // One bit for each.
  std::vector<AttributeRule> rules;
};

struct OpFamily {
  std::string_view title;
  std::vector<OpKind> kinds;
};

std::span<const OpFamily> op_families();
// Null for a kind that Plait lacks.
const OpKind* find_op_kind(std::string_view name);

// Each has a file of its own.
OpFamily unary_ops();
OpFamily binary_ops();
OpFamily matmul_ops();
OpFamily reduction_ops();
OpFamily normalization_ops();
OpFamily window_ops();
OpFamily resize_ops();
OpFamily shape_ops();
OpFamily indexing_ops();
OpFamily quantization_ops();

}  // namespace plait::graph
