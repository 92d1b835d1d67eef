// Compiles core IR for the CPU, runs it between guard bytes, and compares it with the reference.
#pragma once

#include <random>

#include "ir/expr.hpp"
#include "runtime/plan.hpp"

namespace plait::testing {

// The memory of one port.
struct Tensor {
  ir::Port port;
  std::vector<std::byte> bytes;

  explicit Tensor(ir::Port port);
  // By position in logical row-major order.
  double get(int64_t position) const;
  void set(int64_t position, double value);
  int64_t size() const { return element_count(port.shape); }
};
using Tensors = std::vector<Tensor>;

ir::Expr add_input(ir::Graph& graph, const Dims& shape, DType dtype = DType::f32,
                   Dims strides = {});
void add_output(ir::Expr value, Dims strides = {});

// Reals are uniform in [-1, 1], integers small and within their type, and booleans fair.
Tensor random_tensor(const ir::Port& port, std::mt19937& random);
Tensors random_inputs(const ir::Graph& graph, unsigned seed = 1);

Plan compile_for_cpu(const ir::Graph& graph, const Options& options = {.nthr = 2});
// Fails the test if anything next to the scratchpad or an output is written.
Tensors run(const Plan& plan, const Tensors& inputs,
            threading::Runtime& runtime = threading::sequential());
Tensors run_reference(const ir::Graph& graph, const Tensors& inputs);

// Empty if every element is within `tolerance` times the largest finite magnitude expected, with
// NaN and infinities in the same places; or else the first difference. Integers must be equal.
std::string difference(const Tensors& actual, const Tensors& expected, double tolerance);

// Checks the CPU's results against the reference's, and returns the plan so that a test can check
// what was fused. With no inputs given, they are random.
Plan check_against_reference(const ir::Graph& graph, double tolerance = 1e-5,
                             const Options& options = {.nthr = 2}, Tensors inputs = {});

// What each step does, joined by " | ".
std::string steps_of(const Plan& plan);

}  // namespace plait::testing
