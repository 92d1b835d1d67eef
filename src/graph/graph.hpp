// A graph as the user gave it: oneDNN Graph's op kinds, and Plait's further ones, over tensor ids.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/blob.hpp"
#include "base/dims.hpp"
#include "base/dtype.hpp"

namespace plait::graph {

using TensorId = uint64_t;

struct Tensor {
  enum class Property : uint8_t { variable, constant, host_scalar };

  TensorId id = 0;
  std::string name;
  // What is left open is inferred, for a tensor that an op produces. Open strides mean row-major.
  std::optional<DType> dtype;
  std::optional<Dims> shape, strides;
  Property property = Property::variable;
  // The contents, laid out by `strides`. A tensor that has them is not an input of the plan. One
  // that is only marked constant stays an input, and is read anew on every execution.
  BlobPtr data;
};

// Has its own copy, because libstdc++'s for these alternatives crashes if it runs out of memory.
struct Attribute : std::variant<bool, int64_t, double, std::string, Dims, std::vector<double>> {
  using variant::variant;
  Attribute() = default;
  Attribute(const Attribute& other)
      : variant(std::visit([](const auto& value) { return variant(value); }, other)) {}
  Attribute(Attribute&&) = default;
  Attribute& operator=(const Attribute&) = default;
  Attribute& operator=(Attribute&&) = default;
};

struct Op {
  uint64_t id = 0;
  std::string name, kind;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::vector<TensorId> inputs, outputs;
};

// The lowest precision at which f32 products may be computed.
enum class FpMath : uint8_t { strict, tf32, bf16, f16, any };

struct Graph {
  std::vector<Op> ops;  // In topological order, once finalised.
  std::unordered_map<TensorId, Tensor> tensors;
  std::vector<TensorId> inputs, outputs;  // The ports, in order.
  FpMath fpmath = FpMath::strict;
  bool fpmath_applies_to_integers = false;
};

}  // namespace plait::graph
