#include "backends/reference/reference.hpp"

#include <algorithm>
#include <chrono>
#include <exception>
#include <numeric>

#include "backends/reference/evaluate.hpp"
#include "base/error.hpp"

namespace plait::reference {

void Job::for_each(int64_t count, FunctionRef<void(int64_t)> body) const {
  const auto is_large = [](const Tensor& tensor) { return tensor.size() > 4096; };
  // Neighbouring 4-bit elements share a byte, so one thread writes them all.
  const bool parallel =
      bits_of(result.dtype) > 4 && (is_large(result) || std::ranges::any_of(args, is_large));
  const int64_t tasks = parallel ? std::min<int64_t>(count, 64) : 1;
  std::vector<std::exception_ptr> errors(tasks);
  (tasks > 1 ? runtime : threading::sequential()).parallel_for(tasks, [&](int task) {
    try {
      for (int64_t i = count * task / tasks; i < count * (task + 1) / tasks; ++i) body(i);
    } catch (...) {
      errors[task] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

void Job::for_each_block(FunctionRef<void(int64_t, int64_t)> body) const {
  constexpr int64_t kBlock = 2048;
  const int64_t size = result.size();
  for_each(ceil_div(size, kBlock),
           [&](int64_t block) { body(block * kBlock, std::min(kBlock, size - block * kBlock)); });
}

namespace {

Tensor borrow(const void* data, DType dtype, const Dims& shape, const Dims& strides) {
  return {nullptr, const_cast<void*>(data),
          dtype,   0,
          shape,   strides.empty() ? dense_strides(shape) : strides};
}

Tensor view(const ir::Node& node, Tensor source, threading::Runtime& runtime) {
  if (const auto* transpose = node.as<ir::Transpose>()) return source.transposed(transpose->order);
  if (const auto* slice = node.as<ir::Slice>()) {
    source.offset += offset_of(slice->starts, source.strides);
    for (int axis = 0; axis < node.rank(); ++axis) source.strides[axis] *= slice->steps[axis];
  } else if (node.as<ir::Broadcast>()) {
    for (int axis = 0; axis < node.rank(); ++axis) source.strides[axis] *= source.shape[axis] != 1;
  } else {
    if (source.strides != dense_strides(source.shape)) {
      const Job copy{{source}, Tensor::allocate(source.dtype, source.shape), runtime};
      evaluate(ir::Cast{}, copy);
      source = copy.result;
    }
    source.strides = dense_strides(node.shape);
  }
  source.shape = node.shape;
  return source;
}

class Interpreter final : public Executable {
 public:
  explicit Interpreter(ir::Graph graph) : graph_(std::move(graph)) {
    report_.target = "reference";
    report_.order = "in order";
    report_.kernels = {"f64 interpreter"};
  }

  const BuildReport& report() const override { return report_; }

  void run(const Invocation& invocation) const override {
    const auto start = std::chrono::steady_clock::now();
    std::vector<Tensor> values(graph_.size());
    std::vector<int> uses = graph_.use_counts();
    for (ir::NodeId id = 0; id < graph_.size(); ++id) {
      values[id] = value_of(graph_[id], values, invocation);
      for (const ir::NodeId arg : graph_[id].args) {
        if (--uses[arg] == 0) values[arg] = {};
      }
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const ir::Port& port = graph_.outputs[i];
      const Tensor output = borrow(invocation.outputs[i], port.dtype, port.shape, port.strides);
      evaluate(ir::Cast{}, {{values[graph_.results[i]]}, output, *invocation.runtime});
    }
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    std::ranges::fill(invocation.times, StepTime{0, time.count()});
  }

 private:
  Tensor value_of(const ir::Node& node, const std::vector<Tensor>& values,
                  const Invocation& invocation) const {
    if (const auto* input = node.as<ir::Input>()) {
      return borrow(invocation.inputs[input->index], node.dtype, node.shape,
                    graph_.inputs[input->index].strides);
    }
    if (const auto* constant = node.as<ir::Constant>()) {
      return borrow(constant->data->data(), node.dtype, node.shape, constant->strides);
    }
    if (ir::is_view(node.op)) return view(node, values[node.args[0]], *invocation.runtime);

    Job job{{}, Tensor::allocate(node.dtype, node.shape), *invocation.runtime};
    if (job.result.size() == 0) return job.result;
    for (const ir::NodeId arg : node.args) job.args.push_back(values[arg]);
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { evaluate(op, job); }) {
            evaluate(op, job);
          } else {
            fail(ErrorKind::unsupported, "the reference back end does not run ", name_of(node.op));
          }
        },
        node.op);
    return job.result;
  }

  ir::Graph graph_;
  BuildReport report_;
};

}  // namespace

Plan compile(ir::Graph graph, const Options& options) {
  graph.tidy();
  Plan plan{options, graph.inputs, graph.outputs, graph.origins};
  StepReport& step = plan.steps.emplace_back();
  step.what = "reference";
  step.origins.resize(graph.origins.size());
  std::iota(step.origins.begin(), step.origins.end(), 0);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* constant = graph[id].as<ir::Constant>()) {
      plan.constants.push_back(constant->data);
    }
  }
  plan.executable = std::make_unique<Interpreter>(std::move(graph));
  return plan;
}

}  // namespace plait::reference
