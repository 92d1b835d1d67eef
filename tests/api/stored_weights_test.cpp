// An artifact holds its weights once, in the form that its plan reads.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <functional>
#include <random>

#include "api/fixtures.hpp"
#include "cli/comparison.hpp"

namespace plait::fixtures {
namespace {

// Ids are handed out in order, and the weights' bytes counted.
class Model {
 public:
  uint64_t input(plait_dtype dtype, Shape shape) {
    graph.add_tensor({next_, dtype, std::move(shape)});
    return next_++;
  }
  uint64_t weights(const std::vector<int64_t>& shape, plait_dtype dtype = PLAIT_F32,
                   cli::Role role = {-0.1, 0.1}) {
    add_weights(graph, next_, shape, next_, dtype, role);
    bytes += span_bytes({nullptr, 0, dtype, static_cast<int32_t>(shape.size()), shape.data()});
    return next_++;
  }
  uint64_t op(const char* kind, std::vector<uint64_t> inputs,
              std::vector<Attribute> attributes = {}) {
    graph.add_op({next_, kind, std::move(inputs), {next_}, std::move(attributes)});
    return next_++;
  }
  uint64_t cast(uint64_t x, plait_dtype dtype) {
    graph.add_tensor({next_, dtype});
    return op("TypeCast", {x});
  }

  uint64_t image(int64_t channels, plait_dtype dtype = PLAIT_F32) {
    return input(dtype, {"n", 20, 20, channels});
  }
  uint64_t convolve(uint64_t x, uint64_t w, int64_t groups = 1, const char* kind = "Convolution") {
    const Shape ones = {1, 1};
    return op(kind, {x, w},
              {{"strides", ones},
               {"dilations", ones},
               {"pads_begin", ones},
               {"pads_end", ones},
               {"groups", groups}});
  }
  uint64_t normalise(uint64_t x, int64_t channels, cli::Role gamma = {0.5, 2}) {
    return op("BatchNormInference",
              {x, weights({channels}, PLAIT_F32, gamma), weights({channels}), weights({channels}),
               weights({channels}, PLAIT_F32, {0.5, 2})},
              {{"epsilon", 1e-5}});
  }
  uint64_t dequantise(uint64_t codes, int64_t zero_point) {
    return op("Dequantize", {codes}, {{"scales", std::vector{0.01}}, {"zps", Shape{zero_point}}});
  }
  uint64_t quantised(const std::vector<int64_t>& shape) {
    std::vector<double> scales(shape.back(), 0.002);
    scales[1] = 0.001;
    return op("Dequantize", {weights(shape, PLAIT_S8, {-100, 100})},
              {{"scales", scales}, {"qtype", "per_channel"}, {"axis", -1}});
  }

  Graph graph;
  int64_t bytes = 0;

 private:
  uint64_t next_ = 0;
};

void check_close(const Plan& plan, const Plan& expected) {
  const Call call(plan), wanted(expected);
  call.run(plan);
  wanted.run(expected);
  const auto precisions = cli::output_precisions(expected.graph());
  for (size_t i = 0; i < precisions.size(); ++i) {
    CHECK(cli::compare(call.outputs[i], wanted.outputs[i], precisions[i]).error <= 1);
  }
}

void tie(Model& m, plait_dtype dtype) {
  const uint64_t table = m.weights({1001, 255}, dtype);
  m.op("MatMul", {m.op("Gather", {table, m.input(PLAIT_S64, {2, "n"})}), table},
       {{"transpose_b", true}});
}

struct Case {
  double growth;  // Of the weights, in the form that is run.
  std::function<void(Model&)> build;
};
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it would fail the tests.
const std::vector<std::pair<std::string, Case>> kCases = {
    {"matmul",
     {1.1,
      [](Model& m) {
        m.op("MatMul", {m.input(PLAIT_F32, {2, "n", 301}), m.weights({301, 250})});
      }}},
    {"bf16 matmul",
     {1.1,
      [](Model& m) {
        m.op("MatMul", {m.input(PLAIT_BF16, {"n", 501}), m.weights({250, 501}, PLAIT_BF16)},
             {{"transpose_b", true}});
      }}},
    {"sliced weights",
     {1,
      [](Model& m) {
        const uint64_t x = m.input(PLAIT_F32, {"n", 300}), w = m.weights({300, 192});
        for (const int start : {0, 64, 128}) {
          m.op("MatMul",
               {x, m.op("Slice", {w}, {{"axis", 1}, {"start", start}, {"end", start + 64}})});
        }
      }}},
    {"tied embedding", {1.1, [](Model& m) { tie(m, PLAIT_F32); }}},
    {"tied bf16 embedding", {1.1, [](Model& m) { tie(m, PLAIT_BF16); }}},
    {"int8 weights",
     {1,
      [](Model& m) { m.op("MatMul", {m.input(PLAIT_F32, {"n", 900}), m.quantised({900, 256})}); }}},
    {"uint8 matmul",
     {1,
      [](Model& m) {
        m.op("MatMul", {m.dequantise(m.input(PLAIT_U8, {"n", 901}), 100),
                        m.dequantise(m.weights({901, 256}, PLAIT_U8, {0, 255}), 120)});
      }}},
    {"int4 weights",
     {1,
      [](Model& m) {
        const uint64_t w = m.op("DynamicDequantize",
                                {m.weights({1024, 512}, PLAIT_S4, {-8, 7}), m.weights({32, 512})},
                                {{"qtype", "per_group"}, {"group_shape", Shape{32, 1}}});
        m.op("MatMul", {m.input(PLAIT_F32, {"n", 1024}), w});
      }}},
    {"convolution and batch norm",
     {1, [](Model& m) { m.normalise(m.convolve(m.image(40), m.weights({5, 5, 40, 64})), 64); }}},
    {"Winograd and batch norm",
     {16.0 / 9,
      [](Model& m) { m.normalise(m.convolve(m.image(64), m.weights({3, 3, 64, 128})), 128); }}},
    {"a batch norm that cannot be undone",
     {2,
      [](Model& m) {
        m.normalise(m.convolve(m.image(40), m.weights({5, 5, 40, 64})), 64, {0, 0});
      }}},
    {"depthwise convolution",
     {1, [](Model& m) { m.convolve(m.image(512), m.weights({9, 9, 1, 512}), 512); }}},
    {"transposed convolution",
     {1, [](Model& m) { m.convolve(m.image(40), m.weights({5, 5, 64, 40}), 1, "ConvTranspose"); }}},
    {"int8 convolution",
     {1,
      [](Model& m) {
        m.convolve(m.dequantise(m.image(64, PLAIT_U8), 100), m.quantised({5, 5, 64, 128}));
      }}},
};

TEST_CASE("Weights are stored once, and a loaded plan copies none of them") {
  const auto [name, each] = GENERATE(from_range(kCases));
  const char* isa = GENERATE("avx2", "best");
  CAPTURE(name, isa);
  Model model;
  each.build(model);
  model.graph.add_dimension({"n", 1, 4, 2});
  const Plan unbound = compile(model.graph, Options().set("isa", isa)),
             original = unbound.bind({1});
  const std::string bytes = unbound.save();
  CHECK(std::ssize(bytes) < (each.growth + 0.08) * model.bytes);
  CHECK((run(load(bytes).bind({1})) == run(original)));
  CHECK((load(bytes).save() == bytes));

  const Plan exact = original.replan(Options().device("reference"));
  const Plan loaded = load(bytes).bind({1});
  check_close(loaded.replan(Options().device("reference")), exact);
  // Without named dimensions, the cache charges a plan for each constant that its graph lacks.
  for (const char* other : {"baseline", "avx2", "avx512", "best"}) {
    const Graph graph = load(bytes).bind({1}).graph();
    clear_cache();
    check_close(compile(graph, Options().set("isa", other)), exact);
    CHECK(cache_stats().entries == 1);
    CHECK(cache_stats().bytes < model.bytes / 5);
  }
}

// A matrix of weights, after a few ops that are folded into it.
struct Matrix {
  uint64_t id;
  int64_t rows, columns;

  void change(Model& m, std::mt19937& random) {
    const unsigned kind = random() % 8;
    if (kind == 0) {
      id = m.op("StaticTranspose", {id}, {{"order", Shape{1, 0}}});
      std::swap(rows, columns);
    } else if (kind == 1) {
      std::swap(rows, columns);
      id = m.op("StaticReshape", {id}, {{"shape", Shape{rows, columns}}, {"special_zero", false}});
    } else if (kind == 2) {
      id = m.op("Slice", {id}, {{"axis", random() % 2}, {"step", -1}});
    } else if (kind == 3) {
      const uint64_t head = m.op("Slice", {id}, {{"axis", 0}, {"end", 5}});
      id = m.op("Concat", {m.op("Slice", {id}, {{"axis", 0}, {"start", 5}}), head}, {{"axis", 0}});
    } else if (kind == 4) {
      id = m.op("Pad", {id}, {{"pads_begin", Shape{1, 0}}, {"pads_end", Shape{0, -1}}});
      ++rows, --columns;
    } else if (kind == 5) {
      id = m.cast(id, std::array{PLAIT_F32, PLAIT_BF16, PLAIT_S8}[random() % 3]);
    } else {
      id = m.op(kind == 6 ? "Multiply" : "Subtract", {id, m.weights({columns}, PLAIT_F32, {1, 2})});
    }
  }
};

TEST_CASE("Whatever is folded into the weights, the reference sees them again after loading") {
  for (int seed = 0; seed < testing::case_count(300); ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Model model;
    const std::array kTypes = {PLAIT_F32, PLAIT_F32, PLAIT_BF16, PLAIT_S8, PLAIT_S4};
    Matrix w{model.weights({45, 48}, kTypes[random() % kTypes.size()], {-7, 7}), 45, 48};
    for (unsigned changes = random() % 5; changes > 0; --changes) w.change(model, random);
    model.op("MatMul", {model.input(PLAIT_F32, {3, w.rows}), w.id});
    const Plan original = compile(model.graph), loaded = load(original.save());
    REQUIRE((run(loaded) == run(original)));
    const Options reference = std::move(Options().device("reference"));
    check_close(loaded.replan(reference), original.replan(reference));
  }
}

TEST_CASE("A tied embedding takes negative indices, and reports those out of range") {
  Model model;
  tie(model, PLAIT_F32);
  const Plan plan = compile(model.graph).bind({1});
  const Call call(plan);
  const auto run_at = [&](int64_t first, int64_t second) {
    std::ranges::copy(std::array{first, second}, static_cast<int64_t*>(call.inputs[0].data));
    return call.run(plan);
  };
  CHECK((run_at(-1, -1001) == run_at(1000, 0)));
  CHECK_ERROR(run_at(0, 1001), "index 1001 is out of range for an axis of 1001");
}

TEST_CASE("Weights are derived for a binding that needs them in another form") {
  Model model;
  model.convolve(model.input(PLAIT_F32, {1, "n", "n", 32}), model.weights({3, 3, 32, 32}));
  const Plan original = compile(model.graph), loaded = load(original.save());
  CHECK_THAT(loaded.bind({8}).explain(), Catch::Matchers::ContainsSubstring("inograd"));
  CHECK_THAT(loaded.bind({3}).explain(), !Catch::Matchers::ContainsSubstring("inograd"));
  check_close(loaded.bind({3}), original.bind({3}));
}

}  // namespace
}  // namespace plait::fixtures
