#include <thread>

#include "api/fixtures.hpp"

namespace plait::fixtures {
namespace {

// An empty program cache, whose capacity is put back afterwards.
struct EmptyCache {
  EmptyCache() { clear_cache(); }
  ~EmptyCache() { plait_cache_set_capacity(PLAIT_PROGRAM_CACHE, capacity); }
  int64_t capacity = cache_stats().capacity_bytes;
};

int64_t length_for(const std::string& formula, int64_t n) {
  Graph graph;
  graph.add_tensor({0, PLAIT_F32, Shape{formula}});
  graph.add_op({0, "Neg", {0}, {1}});
  return compile(graph).bind({n}).outputs()[0].tensor.shape[0];
}

TEST_CASE_METHOD(EmptyCache, "Graphs that differ in ids share an entry, and keep their own ids") {
  const Plan first = compile(attention(8, 8)), second = compile(attention(8, 8, 100));
  CHECK((cache_stats().misses == 1 && cache_stats().hits == 1));
  CHECK((first.outputs()[0].id == 3 && second.outputs()[0].id == 103));
  CHECK_THAT(second.explain(PLAIT_FORMAT_JSON), Catch::Matchers::ContainsSubstring("\"id\":100"));
}

TEST_CASE_METHOD(EmptyCache, "Each option, and the graph's precision, is in the key") {
  Graph graph = attention(8, 8);
  compile(graph, Options().nthr(1));
  int64_t entries = 1;
  for (const auto& [name, value] : {std::pair("nthr", "2"),
                                    {"device", "reference"},
                                    {"isa", "baseline"},
                                    {"attention", "decomposed"},
                                    {"fuse", "false"},
                                    {"in_order", "false"},
                                    {"profile", "true"}}) {
    compile(graph, Options().nthr(1).set(name, value));
    CHECK(cache_stats().entries == ++entries);
  }
  graph.set_fpmath("tf32");
  compile(graph, Options().nthr(1));
  CHECK(cache_stats().entries == ++entries);
  compile(attention(9, 9), Options().set("cache", "false"));
  CHECK(cache_stats().entries == entries);
}

TEST_CASE("Other weights never get a stale plan") {
  const Graph first = mlp(4), second = mlp(4, 96, 0, 5);
  CHECK((run(compile(first)) != run(compile(second))));

  Graph graph;
  graph.add_tensor({0, PLAIT_F32, Shape{}});
  graph.add_op({0, "Neg", {0}, {1}});
  for (const float value : {1.0F, 2.0F}) {
    graph.set_data(0, borrowed(&value, sizeof value));
    const Plan plan = compile(graph);
    float result = 0;
    plan.execute({}, {tensor_at(plan.outputs()[0], &result)});
    CHECK(result == -value);
  }
}

TEST_CASE("Borrowed weights are released with the last handle, though their plan was cached") {
  auto weights = std::make_shared<std::vector<float>>(1024, 1);
  std::optional<Plan> plan;
  {
    Graph graph;
    for (const uint64_t id : {0, 1}) graph.add_tensor({id, PLAIT_F32, Shape{1024}});
    CHECK_ERROR(graph.set_data(1, borrowed(weights->data(), 4095, weights)), "needs 4096 bytes");
    CHECK(weights.use_count() == 1);
    graph.set_data(1, borrowed(weights->data(), 4096, weights));
    graph.add_op({0, "Add", {0, 1}, {2}});
    plan = compile(graph);
  }
  CHECK(weights.use_count() == 2);
  plan.reset();
  CHECK(weights.use_count() == 1);
}

TEST_CASE_METHOD(EmptyCache, "Threads that compile one graph cause one compilation") {
  const Graph graph = mlp(64);
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) thread = std::jthread([&] { compile(graph); });
  threads.clear();
  CHECK((cache_stats().misses == 1 && cache_stats().hits == 7));
}

TEST_CASE("A bound plan computes what the graph with those numbers does") {
  const Plan model = compile(mlp("rows"), Options().nthr(2));
  CHECK_ERROR(model.execute({}, {}), "'rows'");
  for (const int64_t rows : {0, 1, 7, 130}) {
    const Plan plan = model.bind({rows});
    CHECK((run(plan) == run(compile(mlp(rows), Options().nthr(2)))));
    CHECK(model.bind_inputs(Call(plan).inputs).outputs()[0].tensor.shape[0] == rows);
  }
  CHECK_ERROR(model.bind({-1}), "dimension 'rows' is -1");
  CHECK_ERROR(model.bind({1, 2}), "1 named dimensions");
}

TEST_CASE("Formulas serve shapes, strides and attributes, and are solved from the inputs") {
  Graph graph;
  graph.add_dimension({"n", 1, 100, 2});
  graph.add_tensor({0, PLAIT_F32, Shape{2, "2 * n + 2"}, Shape{"pitch", 1}, "x"});
  graph.add_dimension({"pitch", 0, 1000, 6});
  graph.add_op(
      {0, "StaticReshape", {0}, {1}, {{"shape", Shape{"n + 1", 4}}, {"special_zero", false}}});
  graph.add_op({1, "Slice", {1}, {2}, {{"axis", 0}, {"start", Dim("n")}}});
  const Plan model = compile(graph);
  float x[] = {1, 2, 3, 4, 0, 5, 6, 7, 8};
  int64_t shape[] = {2, 4}, strides[] = {5, 1};
  const Tensor input = {x, sizeof x, PLAIT_F32, 2, shape, strides};
  const Plan plan = model.bind_inputs({input});
  std::vector<float> y(4);
  plan.execute({input}, {tensor_at(plan.outputs()[0], y.data())});
  CHECK(y == std::vector<float>{5, 6, 7, 8});
  shape[1] = 5;
  CHECK_ERROR(model.bind_inputs({input}), "input 'x' has 5 on axis 1");
  CHECK_ERROR(model.bind({101, 300}), "from 1 to 100");
}

TEST_CASE("Formulas follow Python's arithmetic") {
  CHECK(length_for("2 + 3 * n - (n - 1)", 5) == 13);
  CHECK(length_for("(-n // 2) + 10", 5) == 7);
  CHECK(length_for("-n % 4", 5) == 3);
  CHECK(length_for("Max(1, n**2, min(n, 3)) / 2", 5) == 12);
  CHECK_ERROR(length_for("8 / n", 0), "divides by zero");
  CHECK_ERROR(length_for("n**9 * 0", 1000), "overflows");
  CHECK_ERROR(length_for("n +", 1), "expected a number or a name at character 4");
  CHECK_ERROR(length_for(std::string(1000, '(') + "n", 1), "nesting");
}

TEST_CASE_METHOD(EmptyCache, "Hundreds of shapes share their weights and stay within the limit") {
  constexpr int64_t kWidth = 256, kWeightBytes = 4 * kWidth * kWidth * sizeof(float);
  const Plan model = compile(mlp("rows", kWidth), Options().nthr(2));
  const Plan first = model.bind({100});
  const Bits expected = run(first);
  for (int64_t rows = 101; rows < 120; ++rows) model.bind({rows});
  CHECK(cache_stats().entries == 20);
  CHECK(cache_stats().bytes < kWeightBytes);

  set_cache_capacity(PLAIT_PROGRAM_CACHE, 100'000);
  for (int64_t rows = 1; rows <= 300; ++rows) {
    model.bind({rows});
    REQUIRE(cache_stats().bytes <= 100'000);
  }
  CHECK(cache_stats().evictions > 200);
  CHECK((run(first) == expected));
}

TEST_CASE_METHOD(EmptyCache, "One plan serves a KV cache as it grows") {
  Graph graph;
  graph.add_tensor({0, PLAIT_F32, Shape{1, 1, 1, 16}});
  for (const uint64_t id : {1, 2}) graph.add_tensor({id, PLAIT_F32, Shape{1, 1, 300, 16}});
  graph.add_tensor({3, PLAIT_S32, Shape{}});
  graph.add_op({0, "ScaledDotProductAttention", {0, 1, 2, 3}, {4}, {{"use_kv_length", true}}});
  const Plan plan = compile(graph);
  const Call call(plan);
  std::fill_n(floats(call.inputs[0]), 16, 0);  // Equal weights, so the result is V's mean.
  for (int i = 0; i < 300 * 16; ++i) floats(call.inputs[2])[i] = static_cast<float>(i >> 4);
  for (const int32_t length : {1, 2, 65, 300}) {
    *static_cast<int32_t*>(call.inputs[3].data) = length;
    call.run(plan);
    CHECK(std::abs(floats(call.outputs[0])[0] - (length - 1) / 2.0) < 1e-3);
  }
  CHECK(cache_stats().misses == 1);
}

}  // namespace
}  // namespace plait::fixtures
