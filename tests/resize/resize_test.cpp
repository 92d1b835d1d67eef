#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_container_properties.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstring>

#include "ir/resize_taps.hpp"
#include "matmul/draws.hpp"
#include "support/resize_cases.hpp"
#include "support/scale.hpp"
#include "threading/runtimes.hpp"

namespace plait::testing {
namespace {

using Catch::Matchers::IsEmpty;
using Filter = ir::Resize::Filter;

// Resizes one row of values.
std::vector<double> resize_row(const std::vector<double>& row, int64_t size, const ir::Resize& op,
                               DType dtype = DType::f32) {
  ir::Graph graph;
  add_output(resized(add_input(graph, {1, 1, std::ssize(row)}, dtype), {size}, op));
  Tensors inputs = random_inputs(graph);
  for (size_t i = 0; i < row.size(); ++i) inputs[0].set(i, row[i]);
  const Tensor output = run(compile_for_cpu(graph), inputs)[0];
  std::vector<double> result(size);
  for (int64_t i = 0; i < size; ++i) result[i] = std::round(output.get(i) * 1e3) / 1e3;
  return result;
}

double dot(const Tensor& a, const Tensor& b) {
  double sum = 0;
  for (int64_t i = 0; i < a.size(); ++i) sum += a.get(i) * b.get(i);
  return sum;
}

TEST_CASE("resizes of every rank, filter, type and layout match the reference") {
  const std::vector<Isa> isas = available_isas();
  for (int seed = 0; seed < case_count(900); ++seed) {
    const auto [graph, inputs] = random_resize(seed);
    const Plan plan =
        compile_for_cpu(graph, {.nthr = 1 + seed % 5, .isa = isas[seed % isas.size()]});
    const std::string fault = resize_difference(run(plan, inputs), run_reference(graph, inputs));
    INFO("seed " << seed << "\n" << (fault.empty() ? "" : print(graph)));
    REQUIRE_THAT(fault, IsEmpty());
  }
}

TEST_CASE("enlarging with one or two taps takes one pass, and keeps a NaN local") {
  for (int seed = 0; seed < case_count(150); ++seed) {
    Draws draws(seed);
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16, DType::f16, DType::u8});
    const bool planar = draws.chance(2);
    const Dims shape = {2, draws.pick({4, 7, 16, 37}), draws.between(2, 9), draws.between(2, 40)};
    const Dims order = planar ? Dims{0, 1, 2, 3} : Dims{0, 2, 3, 1};
    ir::Graph graph;
    const ir::Expr y = resized(add_input(graph, shape, dtype, dense_strides(shape, order)),
                               {draws.between(2, 20), draws.between(2 * shape[3], 4 * shape[3])},
                               {draws.pick({Filter::nearest, Filter::linear})});
    add_output(with_type(y, dtype), dense_strides(y.shape(), order));
    Tensors inputs = random_inputs(graph, seed);
    if (is_real(dtype) && shape[2] > 2 && shape[3] > 4) inputs[0].set(shape[3] * 3 - 2, NAN);
    const Plan plan = compile_for_cpu(graph, draws.options());
    CAPTURE(seed, shape, y.shape(), dtype, planar, plan.options.isa);
    CHECK(runs_kernel(plan, "one pass"));
    CHECK_THAT(resize_difference(run(plan, inputs), run_reference(graph, inputs)), IsEmpty());
  }
}

TEST_CASE("an image that grows and changes its layout is turned round first") {
  for (const bool to_planar : {false, true}) {
    const Dims shape = {2, 21, 9, 11}, planar = {0, 1, 2, 3}, by_pixel = {0, 2, 3, 1};
    ir::Graph graph;
    const ir::Expr x =
        add_input(graph, shape, DType::f32, dense_strides(shape, to_planar ? by_pixel : planar));
    const ir::Expr y = resized(x, {36, 44}, {Filter::linear});
    add_output(y, dense_strides(y.shape(), to_planar ? planar : by_pixel));
    CHECK(steps_of(check_against_reference(graph)) == "copy | resize");
  }
}

TEST_CASE("an image that shrinks into planes is turned round last") {
  ir::Graph graph;
  const Dims shape = {2, 8, 60, 70};
  const ir::Expr x = add_input(graph, shape, DType::f32, dense_strides(shape, {0, 2, 3, 1}));
  add_output(resized(x, {15, 35}, {Filter::linear}));
  CHECK(steps_of(check_against_reference(graph)) == "resize | copy");
}

TEST_CASE("many planes of very short rows are resized channels-last") {
  for (const bool backward : {false, true}) {
    ir::Graph graph;
    add_output(resized(add_input(graph, {2, 19, 4, 9, 6}), {5, 11, 7}, {.backward = backward}));
    CHECK(steps_of(check_against_reference(graph)) == "copy | resize | copy");
  }
}

TEST_CASE("an enlargement too large for any cache is whole") {
  constexpr int64_t kSide = 58, kScale = 8;
  // Whole vectors that are aligned go straight to memory.
  const int64_t channels = GENERATE(61, 64);
  const Dims shape = {1, channels, kSide, kSide}, order = {0, 2, 3, 1};
  ir::Graph graph;
  const ir::Expr y = resized(add_input(graph, shape, DType::f32, dense_strides(shape, order)),
                             {kSide * kScale, kSide * kScale}, {Filter::nearest});
  add_output(y, dense_strides(y.shape(), order));
  Tensors inputs = random_inputs(graph);
  const AlignedBytes output = allocate_aligned(bytes_of(DType::f32, element_count(y.shape())));
  void *const from[] = {inputs[0].bytes.data()}, *const to[] = {output.get()};
  compile_for_cpu(graph, {.nthr = 3}).execute({from, to});
  constexpr int64_t kWidth = kSide * kScale;
  const int64_t pixel_bytes = bytes_of(DType::f32, channels);
  int64_t wrong = 0;
  for (int64_t pixel = 0; pixel < kWidth * kWidth; ++pixel) {
    const int64_t source = pixel / kWidth / kScale * kSide + pixel % kWidth / kScale;
    wrong += std::memcmp(output.get() + pixel * pixel_bytes, &inputs[0].bytes[source * pixel_bytes],
                         pixel_bytes) != 0;
  }
  CHECK(wrong == 0);
}

TEST_CASE("windows that cross the edge drop the outside taps and renormalise the rest") {
  // The first window has weights 3, 3 and 1 inside, and the second 1, 3 and 3.
  CHECK(resize_row({7, 14, 28, 0}, 2, {.antialias = true}) == std::vector{13.0, 14.0});
  CHECK(resize_row(std::vector(37, 5.0), 4, {Filter::cubic, false, true}) == std::vector(4, 5.0));
}

TEST_CASE("aligned corners, and a scale that does not divide the size, move the samples") {
  CHECK(resize_row({0, 3, 9}, 5, {.align_corners = true}) == std::vector{0.0, 1.5, 3.0, 6.0, 9.0});
  CHECK(resize_row({0, 1, 2, 3, 4}, 2, {}) == std::vector{0.75, 3.25});
  CHECK(resize_row({0, 1, 2, 3, 4}, 2, {.scales = {0.5}}) == std::vector{0.5, 2.5});
}

TEST_CASE("bytes round halves up, and saturate where a cubic overshoots") {
  CHECK(resize_row({0, 1, 2, 3}, 2, {}, DType::u8) == std::vector{1.0, 3.0});
  const auto edge = resize_row({0, 0, 255, 255}, 8, {Filter::cubic}, DType::u8);
  CHECK((edge[2] == 0 && edge[5] == 255));
}

TEST_CASE("there is no limit on taps, or on batch times channels") {
  const auto [shape, sizes] = GENERATE(std::pair<Dims, Dims>{{1, 1, 941, 941}, {10, 10}},
                                       std::pair<Dims, Dims>{{1, 1, 5, 30011}, {7, 2}},
                                       std::pair<Dims, Dims>{{257, 256, 3, 2}, {2, 3}});
  ir::Graph graph;
  add_output(resized(add_input(graph, shape), sizes));
  check_against_reference(graph, 3e-5);
}

TEST_CASE("backward is the adjoint of forward, and repeats bit for bit on any pool") {
  const auto [from, to] = GENERATE(std::pair<Dims, Dims>{{701, 5}, {13, 17}},
                                   std::pair<Dims, Dims>{{7, 1031}, {30, 211}});
  const Filter filter = GENERATE(Filter::nearest, Filter::linear, Filter::cubic);
  ir::Graph graph;
  const bool antialias = filter != Filter::nearest;
  add_output(resized(add_input(graph, {2, 3, from[0], from[1]}), to, {filter, false, antialias}));
  add_output(resized(add_input(graph, {2, 3, to[0], to[1]}), from, {filter, true, antialias}));
  const Tensors inputs = random_inputs(graph);
  const Plan plan = compile_for_cpu(graph, {.nthr = 8});
  const Tensors outputs = run(plan, inputs);
  CHECK(std::abs(dot(outputs[0], inputs[1]) - dot(inputs[0], outputs[1])) < 1e-4);
  CHECK_THAT(
      difference(run(plan, inputs, *make_runtime(threading::Kind::threadpool, 3)), outputs, 0),
      IsEmpty());
}

TEST_CASE("backward in 16 bits is summed in f32") {
  // Added one at a time in bf16, the sum would stop growing at 256.
  CHECK(resize_row(std::vector(4096, 1.0), 1, {.backward = true}, DType::bf16) ==
        std::vector{4096.0});
}

TEST_CASE("a value that is not finite reaches only the windows that hold it") {
  ir::Graph graph;
  const ir::Resize op = GENERATE(ir::Resize{Filter::nearest}, ir::Resize{.antialias = true});
  add_output(resized(add_input(graph, {1, 3, 61, 67}), {37, 29}, op));
  Tensors inputs = random_inputs(graph);
  for (int64_t i = 0; i < inputs[0].size(); i += 397) inputs[0].set(i, i % 2 == 0 ? NAN : INFINITY);
  check_against_reference(graph, 3e-5, {.nthr = 2}, inputs);
}

TEST_CASE("preprocessing bytes into a normalised planar image is one pass") {
  ir::Graph graph;
  const ir::Expr image = add_input(graph, {2, 50, 70, 3}, DType::u8);
  const bool cast_first = GENERATE(false, true);
  const ir::Expr planes = transpose(cast_first ? cast(image, DType::f32) : image, {0, 3, 1, 2});
  // Nearest has no halves to round, which the reference might break the other way.
  const ir::Expr small = cast(resized(planes, {23, 31}, {Filter::nearest_exact}), DType::f32);
  add_output((small / 255.0 - add_input(graph, {3, 1, 1})) * add_input(graph, {3, 1, 1}));
  const Plan plan = check_against_reference(graph);
  INFO(steps_of(plan));
  CHECK(plan.steps.size() == 1);
}

TEST_CASE("one image is shared among the threads") {
  struct Counting final : threading::Runtime {
    int thread_count() const override { return 8; }
    void parallel_for(int count, FunctionRef<void(int)> task) override {
      threading::sequential().parallel_for(tasks = count, task);
    }
    int tasks = 0;
  } runtime;
  ir::Graph graph;
  add_output(resized(add_input(graph, {1, 1, 1080, 1920}, DType::u8), {224, 224}));
  run(compile_for_cpu(graph, {.nthr = 8}), {Tensor(graph.inputs[0])}, runtime);
  CHECK(runtime.tasks == 8);
}

TEST_CASE("an empty batch gives an empty result, and an empty image an error") {
  ir::Graph graph;
  add_output(resized(add_input(graph, {0, 3, 8, 8}), {4, 4}));
  CHECK(run(compile_for_cpu(graph), random_inputs(graph))[0].port.shape == Dims{0, 3, 4, 4});
  CHECK_THROWS_WITH(ir::resize_taps({}, 0, 0, 4), Catch::Matchers::ContainsSubstring("size 0"));
}

TEST_CASE("a type that the kernel cannot load is widened first") {
  ir::Graph graph;
  add_output(resized(add_input(graph, {1, 2, 9, 9}, DType::f8_e4m3), {4, 5}));
  check_against_reference(graph);
}

}  // namespace
}  // namespace plait::testing
