#include "support/harness.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "backends/cpu/backend.hpp"
#include "backends/reference/reference.hpp"
#include "base/text.hpp"
#include "compiler/compile.hpp"
#include "threading/runtimes.hpp"

namespace plait::testing {
namespace {

constexpr int64_t kGuard = 256;
// As f32, bf16 or f16, this fill is NaN, so a read of what was never written shows.
constexpr std::byte kFill{0xFF};

int64_t offset_at(const ir::Port& port, int64_t position) {
  int64_t offset = 0;
  for (size_t axis = port.shape.size(); axis-- > 0; position /= port.shape[axis]) {
    offset += position % port.shape[axis] * port.strides[axis];
  }
  return offset;
}

class Guarded {
 public:
  explicit Guarded(int64_t bytes) : bytes_(bytes + 2 * kGuard, kFill) {}
  std::span<std::byte> inside() {
    return std::span(bytes_).subspan(kGuard, bytes_.size() - 2 * kGuard);
  }
  bool intact() const {
    const auto untouched = [](auto guard) { return std::ranges::count(guard, kFill) == kGuard; };
    return untouched(std::span(bytes_).first(kGuard)) && untouched(std::span(bytes_).last(kGuard));
  }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace

Tensor::Tensor(ir::Port described) : port(std::move(described)) {
  if (port.strides.empty()) port.strides = dense_strides(port.shape);
  bytes.resize(bytes_of(port.dtype, span_of(port.shape, port.strides)));
}

double Tensor::get(int64_t position) const {
  return load_real(bytes.data(), port.dtype, offset_at(port, position));
}
void Tensor::set(int64_t position, double value) {
  store_real(bytes.data(), port.dtype, offset_at(port, position), value);
}

ir::Expr add_input(ir::Graph& graph, const Dims& shape, DType dtype, Dims strides) {
  return ir::input(graph, {graph.inputs.size(), "", dtype, shape, std::move(strides)});
}

void add_output(ir::Expr value, Dims strides) {
  ir::output(value,
             {1000 + value.graph().outputs.size(), "", value.dtype(), {}, std::move(strides)});
}

Tensor random_tensor(const ir::Port& port, std::mt19937& random) {
  Tensor tensor(port);
  const double low = is_real(port.dtype) ? -1 : std::max(lowest_of(port.dtype), -20.0);
  const double high = is_real(port.dtype) ? 1 : std::min(highest_of(port.dtype), 20.0) + 1;
  for (int64_t i = 0, count = span_of(port.shape, tensor.port.strides); i < count; ++i) {
    const double value = low + (high - low) * 0x1p-32 * static_cast<double>(random());
    store_real(tensor.bytes.data(), port.dtype, i, is_real(port.dtype) ? value : std::floor(value));
  }
  return tensor;
}

Tensors random_inputs(const ir::Graph& graph, unsigned seed) {
  std::mt19937 random(seed);
  Tensors inputs;
  for (const ir::Port& port : graph.inputs) inputs.push_back(random_tensor(port, random));
  return inputs;
}

Plan compile_for_cpu(const ir::Graph& graph, const Options& options) {
  return compiler::compile(graph, options,
                           {cpu::backend(), cpu::backend(), threading::sequential()});
}

Tensors run(const Plan& plan, const Tensors& inputs, threading::Runtime& runtime) {
  Tensors outputs(plan.outputs.begin(), plan.outputs.end());
  std::vector<Guarded> guarded;
  std::vector<void*> from, to;
  for (const Tensor& input : inputs) from.push_back(const_cast<std::byte*>(input.bytes.data()));
  for (const Tensor& output : outputs)
    to.push_back(guarded.emplace_back(output.bytes.size()).inside().data());
  Guarded& scratchpad = guarded.emplace_back(plan.executable->report().scratchpad_bytes);
  plan.execute({from, to, scratchpad.inside(), &runtime});
  REQUIRE(std::ranges::all_of(guarded, &Guarded::intact));
  for (size_t i = 0; i < outputs.size(); ++i)
    std::ranges::copy(guarded[i].inside(), outputs[i].bytes.begin());
  return outputs;
}

Tensors run_reference(const ir::Graph& graph, const Tensors& inputs) {
  return run(reference::compile(graph, {}), inputs);
}

std::string difference(const Tensors& actual, const Tensors& expected, double tolerance) {
  for (size_t output = 0; output < expected.size(); ++output) {
    const Tensor& wanted = expected[output];
    const int64_t count = wanted.size();
    double largest = 0;
    for (int64_t i = 0; i < count && is_real(wanted.port.dtype); ++i) {
      if (const double value = wanted.get(i); std::isfinite(value))
        largest = std::max(largest, std::abs(value));
    }
    for (int64_t i = 0; i < count; ++i) {
      const double a = actual[output].get(i), b = wanted.get(i);
      if (a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * largest)
        continue;
      return text("output ", output, " of shape ", wanted.port.shape, " has ", a, " at ", i,
                  ", not ", b);
    }
  }
  return "";
}

Plan check_against_reference(const ir::Graph& graph, double tolerance, const Options& options,
                             Tensors inputs) {
  if (inputs.empty()) inputs = random_inputs(graph);
  Plan plan = compile_for_cpu(graph, options);
  const Tensors actual = run(plan, inputs, threading::shared_runtime(threading::Kind::threadpool));
  const std::string fault = difference(actual, run_reference(graph, inputs), tolerance);
  INFO(fault << " on " << name_of(options.isa) << " with steps " << steps_of(plan));
  CHECK(fault.empty());
  return plan;
}

std::string steps_of(const Plan& plan) {
  std::string steps;
  for (const StepReport& step : plan.steps) steps += text(steps.empty() ? "" : " | ", step.what);
  return steps;
}

}  // namespace plait::testing
