// Random shapes, layouts and operands for the tests of products and windows.
#pragma once

#include <algorithm>
#include <numeric>

#include "support/harness.hpp"

namespace plait::testing {

class Draws {
 public:
  explicit Draws(unsigned seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }
  bool chance(int one_in) { return between(1, one_in) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, choices.size() - 1)];
  }

  // The axes in `order`, or now and then in any order and with gaps.
  Dims strides(const Dims& shape, Dims order = {}) {
    if (order.empty()) order = axis_order(dense_strides(shape));
    if (!chance(4)) return dense_strides(shape, order);
    std::shuffle(order.begin(), order.end(), random_);
    Dims padded = shape;
    padded[order.back()] += between(0, 3);
    Dims strides = dense_strides(padded, order);
    if (chance(3)) std::ranges::for_each(strides, [](int64_t& stride) { stride *= 2; });
    return strides;
  }

  ir::Expr constant(ir::Graph& graph, const Dims& shape, DType dtype = DType::f32,
                    const Dims& strides = {}) {
    const Tensor values = random_tensor({0, "", dtype, shape, strides}, random_);
    return ir::constant(graph, copy_blob(values.bytes.data(), std::ssize(values.bytes)), dtype,
                        shape, strides);
  }
  ir::Expr input_or_constant(ir::Graph& graph, const Dims& shape, DType dtype,
                             const Dims& strides = {}) {
    return chance(2) ? constant(graph, shape, dtype, strides)
                     : add_input(graph, shape, dtype, strides);
  }

  // Up to two of a bias along `channel_axis`, a residual and a function.
  ir::Expr epilogue(ir::Expr y, int channel_axis) {
    Dims bias(y.rank(), 1);
    bias[channel_axis] = y.extent(channel_axis);
    if (chance(2)) y = y + input_or_constant(y.graph(), bias, DType::f32);
    if (chance(3)) y = y + add_input(y.graph(), y.shape(), DType::f32, strides(y.shape()));
    return chance(3) ? maximum(y, 0.0) : y;
  }

  Options options() {
    const std::vector<Isa> isas = available_isas();
    return {.nthr = pick({1, 2, 3, 8}),
            .isa = chance(2) ? isas.back() : isas[between(0, std::ssize(isas) - 1)]};
  }

 private:
  std::mt19937 random_;
};

inline bool runs_kernel(const Plan& plan, std::string_view part) {
  return std::ranges::any_of(plan.executable->report().kernels,
                             [&](const std::string& name) { return name.contains(part); });
}

inline int64_t constant_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const BlobPtr& blob : plan.constants) bytes += blob->size();
  return bytes;
}

// Runs each task on the calling thread, last first.
class ReversedRuntime final : public threading::Runtime {
 public:
  int thread_count() const override { return 1; }
  void parallel_for(int tasks, FunctionRef<void(int)> task) override {
    most_tasks = std::max(most_tasks, tasks);
    while (tasks-- > 0) task(tasks);
  }
  int most_tasks = 0;
};

}  // namespace plait::testing
