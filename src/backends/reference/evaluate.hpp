// What each core op computes.
#pragma once

#include "backends/reference/tensor.hpp"
#include "ir/ops.hpp"
#include "threading/runtime.hpp"

namespace plait::reference {

// One node to evaluate. The result is allocated and not empty.
struct Job {
  std::vector<Tensor> args;
  Tensor result;
  threading::Runtime& runtime;

  // Calls body(i) for each i below `count`, on the runtime's threads, and rethrows what it throws.
  void for_each(int64_t count, FunctionRef<void(int64_t)> body) const;
  // Covers the result's positions with calls of body(first, count).
  void for_each_block(FunctionRef<void(int64_t, int64_t)> body) const;
};

void evaluate(const ir::Literal& op, const Job& job);
void evaluate(const ir::Iota& op, const Job& job);
void evaluate(const ir::Apply& op, const Job& job);
// Also the plain copy: the argument and the result need only have the same number of elements.
void evaluate(const ir::Cast& op, const Job& job);
void evaluate(const ir::Concat& op, const Job& job);

void evaluate(const ir::Reduce& op, const Job& job);
void evaluate(const ir::CumSum& op, const Job& job);
void evaluate(const ir::Softmax& op, const Job& job);
void evaluate(const ir::LogSumExp& op, const Job& job);
void evaluate(const ir::Gather& op, const Job& job);
void evaluate(const ir::Scatter& op, const Job& job);

void evaluate(const ir::MatMul& op, const Job& job);
void evaluate(const ir::Conv& op, const Job& job);
void evaluate(const ir::Pool& op, const Job& job);
void evaluate(const ir::Resize& op, const Job& job);

// c[m, n] += a[m, k] b[k, n], all row-major.
void multiply_add(int64_t m, int64_t n, int64_t k, const double* a, const double* b, double* c);

}  // namespace plait::reference
