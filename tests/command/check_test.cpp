// What makes `plait check` worth passing: inputs that suit their roles, and tight tolerances.
#include <cmath>

#include "api/fixtures.hpp"
#include "cli/comparison.hpp"

namespace plait::fixtures {
namespace {

TEST_CASE("Seeded inputs suit their roles") {
  auto roles = cli::deduce_roles(Graph::load("examples/attention.json"));
  CHECK(std::abs(roles[3].low - 0.125) < 1e-9);
  CHECK(roles[4].high == -INFINITY);

  Graph graph;
  const auto add = [&](uint64_t id, plait_dtype dtype, const Shape& shape) {
    graph.add_tensor({id, dtype, shape});
  };
  add(0, PLAIT_F32, {50, 12});
  add(1, PLAIT_S64, {7});
  add(2, PLAIT_S32, {});
  add(3, PLAIT_S32, {});
  add(4, PLAIT_F32, {7, 12});
  add(5, PLAIT_S64, {});
  add(6, PLAIT_F32, {});
  add(7, PLAIT_F32, {12});
  add(8, PLAIT_F32, {12});
  graph.add_op({0, "Gather", {0, 1}, {10}});
  graph.add_op({1, "GenIndex", {10}, {11}, {{"axis", 0}}});
  graph.add_op({2, "Add", {11, 2}, {12}});
  graph.add_op({3, "Subtract", {12, 3}, {13}});
  graph.add_op({4, "Add", {10, 4}, {14}});
  graph.add_op({5, "SoftMax", {14}, {15}});
  graph.add_op({6, "Dropout", {15, 5, 5, 6}, {16}});
  graph.add_op({7, "BatchNormInference", {16, 7, 7, 7, 8}, {17}, {{"epsilon", 1e-5}}});
  roles = cli::deduce_roles(graph);
  CHECK((roles[1].low == 0 && roles[1].high == 49));
  CHECK((roles[2].low == 12 && roles[3].low == 7));
  CHECK(roles[4].masked < -1000);
  CHECK((roles[6].low > 0 && roles[6].high < 1));
  CHECK(roles[8].low > 0);
}

TEST_CASE("The comparison passes rounding, and catches small faults") {
  const int64_t shape[] = {64, 64};
  const Buffer expected(PLAIT_F32, 2, shape), actual(PLAIT_F32, 2, shape);
  cli::fill_seeded(expected.tensor(), {-1, 1}, 0);
  const auto passes = [&](double epsilon, auto change) {
    for (int i = 0; i < 64 * 64; ++i)
      floats(actual.tensor())[i] = change(floats(expected.tensor())[i], i);
    return cli::compare(actual.tensor(), expected.tensor(), {epsilon}).error <= 1;
  };
  constexpr double kF32 = 0x1p-23, kBf16 = 0x1p-7;
  CHECK(passes(kF32, [](float x, int) { return x * 1.000001F; }));
  CHECK(passes(kBf16, [](float x, int i) { return x * (i % 2 ? 1.005F : 0.995F); }));
  CHECK_FALSE(passes(kF32, [](float x, int) { return x * 1.00002F; }));
  CHECK_FALSE(passes(kBf16, [](float x, int) { return x * 1.02F; }));
  CHECK_FALSE(passes(kF32, [](float x, int i) { return i == 77 ? x + 1e-4F : x; }));
  CHECK_FALSE(passes(kBf16, [](float x, int i) { return i == 77 ? x + 0.15F : x; }));
  CHECK_FALSE(passes(kBf16, [](float x, int i) { return i == 77 ? NAN : x; }));
  CHECK_FALSE(passes(0, [](float x, int i) { return i == 77 ? std::nextafter(x, 2.0F) : x; }));
}

}  // namespace
}  // namespace plait::fixtures
