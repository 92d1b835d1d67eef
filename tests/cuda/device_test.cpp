// The back end on a real GPU. Without one, these are reported as skipped.
#include "backends/cuda/driver/device.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_container_properties.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <semaphore>
#include <thread>

#include "backends/cpu/backend.hpp"
#include "backends/cuda/driver/gpu.hpp"
#include "compiler/compile.hpp"
#include "support/kernel_cases.hpp"
#include "support/resize_cases.hpp"
#include "support/scale.hpp"

namespace plait::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::IsEmpty;
using ir::Expr;
using namespace std::chrono_literals;

const Device& gpu() {
  try {
    return *plait_cuda_plugin(0, cache::kernels());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    SKIP(error.what());
    throw;
  }
}

Plan compile_for_gpu(const ir::Graph& graph, Options options = {}) {
  options.device = "cuda";
  return compiler::compile(graph, options,
                           {gpu().backend(), cpu::backend(), threading::sequential()});
}

// The memory of one execution. Each block starts `shift` bytes into an allocation of its own, and
// ends where that does, so that compute-sanitizer sees any overrun.
class Run {
 public:
  Run(const Plan& plan, const Tensors& inputs, int64_t shift = 0)
      : plan_(plan), shift_(shift), outputs_(plan.outputs.begin(), plan.outputs.end()) {
    for (const Tensor& input : inputs) {
      from.push_back(allocate(std::ssize(input.bytes)));
      if (!input.bytes.empty())
        gpu().upload(from.back(), input.bytes.data(), std::ssize(input.bytes));
    }
    for (const Tensor& output : outputs_) to.push_back(allocate(std::ssize(output.bytes)));
    const int64_t bytes = plan.executable->report().scratchpad_bytes;
    scratchpad = {allocate(bytes), static_cast<size_t>(bytes)};
    gpu().synchronize(nullptr);
  }

  Run& start(cudaStream_t stream = nullptr, std::span<StepTime> times = {}) {
    plan_.execute({from, to, scratchpad, &threading::sequential(), stream, times});
    return *this;
  }
  const Tensors& results() {
    cuda::check(cudaDeviceSynchronize(), "finish");
    for (size_t i = 0; i < to.size(); ++i) {
      if (!outputs_[i].bytes.empty())
        gpu().download(outputs_[i].bytes.data(), to[i], std::ssize(outputs_[i].bytes));
    }
    return outputs_;
  }

  std::vector<void*> from, to;
  std::span<std::byte> scratchpad;

 private:
  // Filled with NaN, so that what is never written shows.
  std::byte* allocate(int64_t bytes) {
    void* block = blocks_.emplace_back(gpu().allocate(shift_ + round_up(bytes, 4))).get();
    cuda::check(cudaMemset(block, 0xFF, shift_ + bytes), "fill");
    return static_cast<std::byte*>(block) + shift_;
  }

  const Plan& plan_;
  int64_t shift_;
  Tensors outputs_;
  std::vector<cuda::Owned<void*, cudaFree>> blocks_;
};

// With a negative tolerance, the case is a resize.
std::string fault_in(Case drawn, const Options& options = {}, int64_t shift = 0) {
  if (drawn.inputs.empty()) drawn.inputs = random_inputs(drawn.graph);
  const Tensors expected = run_reference(drawn.graph, drawn.inputs);
  std::string fault;
  try {
    const Plan plan = compile_for_gpu(drawn.graph, options);
    Run run(plan, drawn.inputs, shift);
    const Tensors& actual = run.start().results();
    fault = drawn.tolerance < 0 ? resize_difference(actual, expected)
                                : difference(actual, expected, drawn.tolerance);
    if (fault.empty()) return "";
    for (const std::string& kernel : plan.executable->report().kernels) fault += " | " + kernel;
  } catch (const Error& error) {
    fault = error.what();
  }
  return fault + "\n" + print(drawn.graph);
}

void check_cases(int count, const auto& draw) {
  gpu();
  for (int seed = 0; seed < case_count(count); ++seed) {
    const Options options{
        .attention = seed % 3 == 1 ? Options::Attention::fused : Options::Attention::automatic,
        .fuse = seed % 23 != 22,
        .in_order = seed % 7 != 6};
    const std::string fault = fault_in(draw(seed), options, seed % 13 == 12 ? 8 : 0);
    INFO("seed " << seed << ": " << fault);
    CHECK(fault.empty());
  }
}

// Two library branches, a join and a reduction, from [32, 32] to [32, 32].
ir::Graph branching_graph() {
  ir::Graph graph;
  const Expr x = add_input(graph, {32, 32});
  const Expr left = matmul(x, add_input(graph, {32, 32})),
             right = matmul(x, add_input(graph, {32, 32}));
  add_output(softmax(matmul(left, right) * 0.1, 1));
  return graph;
}

cuda::Owned<cudaStream_t, cudaStreamDestroy> new_stream() {
  cudaStream_t stream = nullptr;
  cuda::check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return cuda::Owned<cudaStream_t, cudaStreamDestroy>(stream);
}

// Holds up a stream until it is opened, or its time runs out.
class Gate {
 public:
  explicit Gate(cudaStream_t stream, std::chrono::milliseconds time = 10s) : time_(time) {
    const auto hold = [](void* argument) {
      auto& self = *static_cast<Gate*>(argument);
      self.ran_out_ = !self.opened_.try_acquire_for(self.time_);
    };
    cuda::check(cudaLaunchHostFunc(stream, hold, this), "hold up a stream");
  }
  // Whether it was still shut.
  bool open() {
    const bool shut = !ran_out_;
    opened_.release();
    return shut;
  }

 private:
  std::chrono::milliseconds time_;
  std::binary_semaphore opened_{0};
  std::atomic<bool> ran_out_ = false;
};

TEST_CASE("asking for a GPU gives one, or an error that says what is missing") {
  try {
    const DeviceFacts facts = plait_cuda_plugin(0, cache::kernels())->facts();
    CHECK(facts.max_threads_per_compute_unit >= facts.max_work_group_size);
    CHECK_FALSE(facts.l3_cache_bytes);
    CHECK(plait_cuda_plugin(1000, cache::kernels()) == nullptr);
  } catch (const Error& error) {
    CHECK(error.kind() == ErrorKind::unsupported);
    CHECK_THAT(error.what(), ContainsSubstring("driver") || ContainsSubstring("device"));
  }
}

TEST_CASE("functions and conversions match the reference", "[gpu]") {
  check_cases(kFunctionCases, [](unsigned seed) { return function_case(seed % kFunctionCases); });
}
TEST_CASE("reductions and norms match the reference", "[gpu]") {
  check_cases(130, &reduction_case);
}
TEST_CASE("gather and scatter and cumsum match the reference", "[gpu]") {
  check_cases(45, &indexing_case);
}
TEST_CASE("matmuls and their epilogues match the reference", "[gpu]") {
  check_cases(150, &matmul_case);
}
TEST_CASE("convolutions and pooling match the reference", "[gpu]") {
  check_cases(72, &window_case);
}
TEST_CASE("attention matches the reference", "[gpu]") { check_cases(72, &attention_case); }
TEST_CASE("resizes match the reference", "[gpu]") {
  check_cases(120, [](unsigned seed) {
    auto [graph, inputs] = random_resize(seed);
    return Case{std::move(graph), std::move(inputs), -1};
  });
}
TEST_CASE("random graphs match the reference", "[gpu]") {
  check_cases(150, [](unsigned seed) {
    auto [graph, inputs] = random_graph(seed);
    return Case{std::move(graph), std::move(inputs), 0};
  });
}

TEST_CASE("every bf16 value narrows to 8 bits as in the reference", "[gpu]") {
  Case drawn{.tolerance = 0};
  const Expr x = add_input(drawn.graph, {1 << 16}, DType::bf16);
  for (const DType dtype : {DType::f8_e4m3, DType::f8_e5m2}) add_output(cast(x, dtype));
  Tensor& all = drawn.inputs.emplace_back(drawn.graph.inputs[0]);
  for (int i = 0; i < 2 << 16; ++i) all.bytes[i] = static_cast<std::byte>(i / 2 >> i % 2 * 8);
  const std::string fault = fault_in(drawn);
  CHECK_THAT(fault, IsEmpty());
}

TEST_CASE("a row of the lowest finite score stays uniform when it is then scaled", "[gpu]") {
  const auto masked_and_scaled = [](Expr scores) {
    const Expr row = iota(scores.graph(), scores.shape(), -2);
    return select(row > 0.0, scores, like(scores, -3.4e38)) * 0.1021;
  };
  const DType dtype = GENERATE(DType::f32, DType::bf16);
  Case drawn{attention_graph({1, 2, 1, 3, 32}, 704, dtype, masked_and_scaled), {}, 2e-2};
  const Expr huge = add_input(drawn.graph, {5, 300}) * 1e30;
  add_output(softmax(huge * 0.1021, 1));
  const std::string fault = fault_in(drawn);
  CHECK_THAT(fault, IsEmpty());
}

TEST_CASE("a batch of matmuls may be longer than 65,535", "[gpu]") {
  const DType dtype = GENERATE(DType::f32, DType::bf16);
  Case drawn;
  add_output(matmul(add_input(drawn.graph, {70001, 2, 8}, dtype),
                    add_input(drawn.graph, {70001, 8, 8}, dtype)));
  const std::string fault = fault_in(drawn);
  CHECK_THAT(fault, IsEmpty());
}

TEST_CASE("outputs may interleave in one buffer", "[gpu]") {
  const int64_t width = GENERATE(1, 3), depth = GENERATE(7, 8);
  ir::Graph graph, joined;
  const Expr x = add_input(graph, {4, 7, width}), y = add_input(joined, x.shape());
  for (const Expr part : {x + 1.0, x * 3.0}) add_output(part, {depth * 2 * width, 2 * width, 1});
  add_output(ir::concat({y + 1.0, y * 3.0}, 2), graph.outputs[0].strides);
  const Plan plan = compile_for_gpu(graph), whole = compile_for_gpu(joined);
  const Tensors inputs = random_inputs(graph);
  Run run(whole, inputs);
  plan.execute({run.from, std::vector<void*>{run.to[0], static_cast<float*>(run.to[0]) + width}});
  CHECK_THAT(difference(run.results(), run_reference(joined, inputs), 0), IsEmpty());
}

TEST_CASE("a resize has no limit on taps or on batch times channels", "[gpu]") {
  using Shapes = std::pair<Dims, Dims>;
  const auto [shape, sizes] =
      GENERATE(Shapes{{1, 1, 941, 941}, {10, 10}}, Shapes{{1, 1, 3, 30011}, {7, 2}},
               Shapes{{263, 257, 3, 2}, {2, 5}}, Shapes{{3, 5, 501, 77}, {61, 203}});
  Case drawn{.tolerance = 1e-4};
  const Expr small = resized(add_input(drawn.graph, shape), sizes);
  add_output(small);
  add_output(resized(small, {shape[2], shape[3]}, {.backward = true, .antialias = true}));
  // Without a GPU this skips the test, which cannot happen inside a CHECK.
  const std::string fault = fault_in(drawn);
  CHECK_THAT(fault, IsEmpty());
}

TEST_CASE("all of a tensor with more than 2^31 elements is computed", "[gpu]") {
  constexpr int64_t kRows = 65537, kColumns = 32771;
  ir::Graph graph;
  const Expr rows =
      cast(iota(graph, {kRows, kColumns}, 0), DType::u8) + add_input(graph, {1}, DType::u8);
  add_output(cast(rows, DType::u8));
  const Plan plan = compile_for_gpu(graph);
  const cuda::Owned<void*, cudaFree> in(gpu().allocate(1)), out(gpu().allocate(kRows * kColumns));
  uint8_t value = 5;
  gpu().upload(in.get(), &value, 1);
  plan.execute({std::vector{in.get()}, std::vector{out.get()}});
  gpu().download(&value, static_cast<uint8_t*>(out.get()) + kRows * kColumns - 1, 1);
  CHECK(value == (kRows - 1 + 5) % 256);
}

TEST_CASE("replay follows the caller's addresses and leaves earlier outputs valid", "[gpu]") {
  const ir::Graph graph = branching_graph();
  const Plan plan = compile_for_gpu(graph);
  CHECK_THAT(plan.executable->report().order, ContainsSubstring("parallel branches"));
  Tensors inputs = random_inputs(graph);
  Run first(plan, inputs), second(plan, inputs), third(plan, inputs);
  second.from[0] = first.to[0];
  third.from[0] = second.to[0];
  third.scratchpad = {};
  for (Run* run : {&first, &second, &third}) run->start();
  for (Run* run : {&first, &second, &third}) {
    CHECK_THAT(difference(run->results(), run_reference(graph, inputs), 1e-4), IsEmpty());
    inputs[0].bytes = run->results()[0].bytes;
  }
}

TEST_CASE("several threads run one plan on their own streams", "[gpu]") {
  const ir::Graph graph = branching_graph();
  const Plan plan = compile_for_gpu(graph);
  std::vector<Run> runs;
  runs.reserve(4);
  for (int seed = 0; seed < 4; ++seed) runs.emplace_back(plan, random_inputs(graph, seed));
  {
    std::vector<std::jthread> threads;
    threads.reserve(runs.size());
    for (Run& run : runs) {
      threads.emplace_back([&run] {
        const auto stream = new_stream();
        for (int i = 0; i < 50; ++i) run.start(stream.get());
      });
    }
  }
  for (int seed = 0; seed < 4; ++seed) {
    CHECK_THAT(
        difference(runs[seed].results(), run_reference(graph, random_inputs(graph, seed)), 1e-4),
        IsEmpty());
  }
}

TEST_CASE("a stream that is held up does not hold up the plan on another", "[gpu]") {
  const ir::Graph graph = branching_graph();
  const Plan plan = compile_for_gpu(graph);
  Run first(plan, random_inputs(graph)), second(plan, random_inputs(graph));
  const auto held = new_stream(), free = new_stream();
  // The first use of a kernel may wait for the whole device.
  first.start(held.get()).results(), second.start(free.get()).results();
  Gate gate(held.get());
  first.start(held.get()), second.start(free.get());
  gpu().synchronize(free.get());
  CHECK(gate.open());
  gpu().synchronize(held.get());
}

TEST_CASE("a plan may be destroyed while its work is queued, or during a capture",
          "[gpu][unsanitized]") {
  // These leave plans of cuDNN in the cache, some with code of their own.
  check_cases(12, &window_case);
  compile_for_gpu(attention_graph({4, 8, 4, 1024, 128}, 1024, DType::bf16, causal));
  ir::Graph graph = branching_graph();
  const std::vector<float> weights(32, 0.5F);
  add_output(Expr(graph, graph.results[0]) *
             ir::constant(graph, copy_blob(weights.data(), 128), DType::f32, {32}));
  std::optional<Plan> plan = compile_for_gpu(graph);
  Run run(*plan, random_inputs(graph));
  const auto stream = new_stream(), capturing = new_stream();
  run.start(stream.get()).results();
  cuda::check(cudaMemsetAsync(run.to[1], 0, 4096, stream.get()), "fill");
  Gate gate(stream.get(), 200ms);
  run.start(stream.get());

  cudaGraph_t captured = nullptr;
  REQUIRE(cudaStreamBeginCapture(capturing.get(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  plan.reset();
  cache::kernels().clear();
  CHECK(cudaStreamEndCapture(capturing.get(), &captured) == cudaSuccess);
  cudaGraphDestroy(captured);
  CHECK_THAT(difference(run.results(), run_reference(graph, random_inputs(graph)), 1e-4),
             IsEmpty());
}

TEST_CASE("a thread that had no context is left with none", "[gpu]") {
  const ir::Graph graph = branching_graph();
  std::optional<Plan> plan = compile_for_gpu(graph);
  Run run(*plan, random_inputs(graph));
  CUresult popped = CUDA_SUCCESS;
  std::jthread([&] {
    run.start();
    plan.reset();
    cache::kernels().clear();
    CUcontext current = nullptr;
    popped = cuda::driver().pop_context(&current);
  }).join();
  CHECK(popped == CUDA_ERROR_INVALID_CONTEXT);
  CHECK_THAT(difference(run.results(), run_reference(graph, random_inputs(graph)), 1e-4),
             IsEmpty());
}

TEST_CASE("execute works inside the host's own capture", "[gpu]") {
  const ir::Graph graph = branching_graph();
  const Plan plan = compile_for_gpu(graph);
  Run run(plan, random_inputs(graph));
  if (GENERATE(false, true)) run.scratchpad = {};
  const auto stream = new_stream();
  cudaGraph_t captured = nullptr;
  cudaGraphExec_t instance = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  run.start(stream.get());
  REQUIRE(cudaStreamEndCapture(stream.get(), &captured) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&instance, captured, 0) == cudaSuccess);
  REQUIRE(cudaGraphLaunch(instance, stream.get()) == cudaSuccess);
  CHECK_THAT(difference(run.results(), run_reference(graph, random_inputs(graph)), 1e-4),
             IsEmpty());
  cudaGraphExecDestroy(instance);
  cudaGraphDestroy(captured);
}

TEST_CASE("a plan compiled to profile times each step", "[gpu]") {
  const ir::Graph graph = branching_graph();
  const Plan plan = compile_for_gpu(graph, {.profile = true});
  std::vector<StepTime> times(plan.steps.size());
  Run(plan, random_inputs(graph)).start(nullptr, times);
  CHECK(std::ranges::all_of(times, [](const StepTime& time) { return time.duration_us > 0; }));
  CHECK(times.back().start_us > 0);
}

TEST_CASE("failures are errors and the plan stays usable", "[gpu][errors]") {
  ir::Graph graph;
  const Expr table = add_input(graph, {21, 64});
  add_output(gather(table, add_input(graph, {9, 1}, DType::s64), 0));
  const Plan plan = compile_for_gpu(graph);
  Tensors inputs = random_inputs(graph);
  Run good(plan, inputs);
  CHECK_THROWS_WITH(gpu().allocate(int64_t{1} << 47), ContainsSubstring("out of memory"));

  Run on_host(plan, inputs);
  on_host.from[1] = inputs[1].bytes.data();
  CHECK_THROWS_WITH(on_host.start(), ContainsSubstring("input 1 is not in the memory of cuda:0"));
  inputs[1].set(4, 77);
  CHECK_THROWS_WITH(Run(plan, inputs).start().results(), ContainsSubstring("index 77"));
  CHECK_THAT(difference(good.start().results(), run_reference(graph, random_inputs(graph)), 0),
             IsEmpty());
}

}  // namespace
}  // namespace plait::testing
