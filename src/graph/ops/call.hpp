// One op as its lowering sees it: checked against its kind, with its inputs in the core IR.
#pragma once

#include "base/error.hpp"
#include "graph/ops/kind.hpp"

namespace plait::graph {

class Call {
 public:
  // Throws unless the ports and attributes are as `kind` says.
  Call(const OpKind& kind, const Op& op, const Graph& source, ir::Graph& target,
       std::span<const ir::Expr> inputs);

  ir::Graph& target() const { return target_; }

  std::span<const ir::Expr> inputs() const { return inputs_; }
  bool has(size_t input) const { return input < inputs_.size(); }
  ir::Expr operator[](size_t input) const { return inputs_[input]; }
  ir::Expr f32(size_t input) const { return cast(inputs_[input], DType::f32); }
  // The integers in an input that says what shape to give, if they are known when compiling.
  std::optional<Dims> known_integers(size_t input) const;

  bool wants(size_t output) const { return output < op_.outputs.size(); }
  // What the graph declares of an output, if anything.
  std::optional<DType> declared_type(size_t output) const;
  std::optional<Dims> declared_shape(size_t output) const;

  bool given(std::string_view attribute) const { return op_.attributes.contains(attribute); }
  const Attribute& attribute(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const std::string& choice(std::string_view name) const;
  // An optional list that is not given is empty.
  Dims integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;

  // The type of real outputs that the graph leaves open: that of the first real input, unless the
  // lowering sets another.
  std::optional<DType> result_type;

 private:
  const Tensor* find_tensor(TensorId id) const;

  const OpKind& kind_;
  const Op& op_;
  const Graph& source_;
  ir::Graph& target_;
  std::span<const ir::Expr> inputs_;
};

}  // namespace plait::graph
