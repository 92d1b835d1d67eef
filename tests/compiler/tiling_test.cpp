// Loops large enough to be cut into tiles, blocks and parts, on each instruction set.
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "base/axis_orders.hpp"
#include "support/harness.hpp"
#include "support/scale.hpp"

using namespace plait;
using namespace plait::testing;
using ir::Expr;

namespace {

// The cut depends on shapes alone, so the thread count changes no bit.
void check_everywhere(const ir::Graph& graph, double tolerance = 2e-5) {
  const Tensors inputs = random_inputs(graph), expected = run_reference(graph, inputs);
  for (const Isa isa : available_isas()) {
    const Tensors alone = run(compile_for_cpu(graph, {.nthr = 1, .isa = isa}), inputs);
    INFO(print(graph) << name_of(isa));
    CHECK(difference(alone, expected, tolerance).empty());
    CHECK(
        difference(run(compile_for_cpu(graph, {.nthr = 5, .isa = isa}), inputs), alone, 0).empty());
  }
}

// Spread evenly over the orders of magnitude up to `most`.
int64_t draw_extent(std::mt19937& random, double most) {
  return static_cast<int64_t>(std::pow(most, 0x1p-32 * static_cast<double>(random()))) + 1;
}

}  // namespace

TEST_CASE("norms over any axes are right, whether or not their sweeps are cut into parts") {
  std::mt19937 random(1);  // NOLINT(cert-*, bugprone-random-generator-seed)
  for (int round = 0; round < case_count(24); ++round) {
    Dims shape = {draw_extent(random, 3), 1, draw_extent(random, 40), draw_extent(random, 300)};
    shape[1] = ceil_div(draw_extent(random, 60) * 1000, element_count(shape));
    const AxisSet axes = round % 3 == 0 ? 0b1010 : 1 + random() % 15;
    ir::Graph graph;
    const Expr x =
        ir::cast(add_input(graph, shape, round % 4 ? DType::f32 : DType::bf16), DType::f32);
    const Expr top = ir::reduce(Fn::max, x, axes), terms = ir::apply(Fn::exp, {x - top});
    const Expr sum = ir::reduce(Fn::add, terms * terms, axes);
    add_output(terms / sum * add_input(graph, {shape[2], shape[3]}));
    if (round % 2 == 1) add_output(sum + ir::reduce(Fn::min, x, axes));
    check_everywhere(graph);
  }
}

TEST_CASE("integers are reduced along either axis") {
  for (const DType dtype : {DType::u8, DType::s8, DType::s32, DType::s64}) {
    for (const AxisSet axes : {1, 2, 3}) {
      ir::Graph graph;
      const Expr x = add_input(graph, {700, 37}, dtype);
      for (const Fn fn : {Fn::add, Fn::max, Fn::min}) add_output(ir::reduce(fn, x, axes));
      check_everywhere(graph, 0);
    }
  }
}

TEST_CASE("a few long rows beyond the cache are reduced in wide tiles") {
  for (const DType dtype : {DType::u8, DType::f32}) {
    ir::Graph graph;
    add_output(ir::reduce(Fn::max, add_input(graph, {50, 21001}, dtype), 1));
    check_everywhere(graph, 0);
  }
}

TEST_CASE("a chain that prefetches between its stages gives the same results") {
  for (const int64_t lanes : {24, 100, 700}) {
    ir::Graph graph;
    const Expr x = add_input(graph, {530000 / lanes, lanes}, DType::bf16);
    const Expr y = ir::cast(x, DType::f32) * add_input(graph, {x.extent(0), 1});
    add_output(ir::apply(Fn::tanh, {y}) + y);
    check_everywhere(graph);
  }
}

TEST_CASE("a transposition beyond the cache gives the same results") {
  for (const DType dtype : {DType::f32, DType::u8}) {
    ir::Graph graph;
    add_output(add_input(graph, {701, 753}, dtype, {1, 701}));
    check_everywhere(graph, 0);
  }
}

TEST_CASE("any order of short axes is copied, some by a table") {
  constexpr DType kTypes[] = {DType::f32, DType::bf16, DType::u8, DType::s64};
  std::mt19937 random(3);  // NOLINT(cert-*, bugprone-random-generator-seed)
  int by_table = 0;
  for (int round = 0; round < case_count(80); ++round) {
    Dims shape(2 + round % 3);
    for (int64_t& extent : shape) extent = draw_extent(random, 12);
    shape.push_back(ceil_div(5000, element_count(shape)));
    std::ranges::shuffle(shape, random);
    Dims order = identity_order(shape.size());
    std::ranges::shuffle(order, random);
    ir::Graph graph;
    Expr x = add_input(graph, shape, kTypes[round % 4], dense_strides(shape, order));
    if (round % 5 == 0) x = ir::slice(x, -1, shape.back() - 1, shape.back(), -1);
    add_output(x);
    by_table +=
        check_against_reference(graph, 0).executable->report().kernels[0] == "copy by table";
  }
  CHECK(by_table > case_count(80) / 8);
}

TEST_CASE("pixels of a few channels go to planes and back, whatever their type") {
  for (const DType dtype : {DType::f32, DType::bf16, DType::u8, DType::s64}) {
    for (int64_t channels = 2; channels <= 5; ++channels) {
      const Dims shape = {2, channels, 1237}, pixels = dense_strides(shape, {0, 2, 1});
      ir::Graph graph;
      add_output(add_input(graph, shape, dtype, pixels));
      add_output(add_input(graph, shape, dtype), pixels);
      check_everywhere(graph, 0);
    }
  }
}

TEST_CASE("a softmax over a few rows of a few lanes takes a long axis as its lanes") {
  for (const Dims& shape : {Dims{700, 2, 8}, Dims{3, 301, 5, 3}}) {
    ir::Graph graph;
    const Expr x = add_input(graph, shape);
    add_output(ir::softmax(x, -2));
    add_output(ir::reduce(Fn::add, x, axis_bit(x.axis(-2))));
    check_everywhere(graph);
  }
}

TEST_CASE("broadcast operands in any order meet along short and long axes") {
  std::mt19937 random(7);  // NOLINT(cert-*, bugprone-random-generator-seed)
  for (int round = 0; round < case_count(40); ++round) {
    Dims shape(3 + random() % 2);
    for (int64_t& extent : shape) extent = draw_extent(random, 12);
    shape[random() % shape.size()] = draw_extent(random, 60);
    shape[random() % shape.size()] = 1;
    *std::ranges::find(shape, 1) = 40'000 / element_count(shape) + 1;
    ir::Graph graph;
    const auto operand = [&] {
      Dims own = shape, order = identity_order(shape.size());
      for (int64_t& extent : own) extent = random() % 3 == 0 ? 1 : extent;
      if (random() % 2 == 0) std::ranges::shuffle(order, random);
      const DType dtype = random() % 4 == 0 ? DType::bf16 : DType::f32;
      const Expr input = add_input(graph, own, dtype, dense_strides(own, order));
      const int last = input.rank() - 1;
      const bool reversed = random() % 8 == 0;
      return broadcast(
          cast(reversed ? slice(input, last, own[last] - 1, own[last], -1) : input, DType::f32),
          shape);
    };
    const Expr a = operand(), b = operand(), value = (a - b) * operand();
    const AxisSet axes = random() % axis_bit(std::ssize(shape));
    // Sums of squares cannot cancel.
    const Expr total = axes == 0 ? value : ir::reduce(Fn::add, value * value, axes);
    add_output(round % 3 == 0 ? value * total : total);
    check_everywhere(graph);
  }
}

TEST_CASE("the coordinates of points are turned into planes once, before their distances") {
  ir::Graph graph;
  const Expr points = add_input(graph, {300, 3});
  const Expr apart = reshape(points, {300, 1, 3}) - points;
  add_output(ir::reduce(Fn::add, apart * apart, axis_bit(2)));
  CHECK(steps_of(check_against_reference(graph)) == "copy | sub, mul, reduce_add");
}

TEST_CASE("a few interleaved channels are reduced several pixels at a time") {
  for (const int64_t pixels : {3008, 3001}) {
    for (const Fn fn : {Fn::add, Fn::max}) {
      ir::Graph graph;
      add_output(ir::reduce(fn, add_input(graph, {2, pixels, 3}), 0b010));
      add_output(
          ir::reduce(fn, add_input(graph, {2, 5, pixels}, DType::u8, {5 * pixels, 1, 5}), 0b101));
      check_everywhere(graph);
      CHECK(compile_for_cpu(graph).steps.size() >= 4);
      add_output(
          with_type(ir::reduce(fn, add_input(graph, {pixels, 7}, DType::f16), 1), DType::f16));
      check_everywhere(graph, 2e-3);
    }
  }
}

TEST_CASE("a softmax whose result has another layout runs along its rows, beside a copy") {
  for (const bool turns_first : {false, true}) {
    const Dims turned = {1, 70};
    ir::Graph graph;
    const Expr x = add_input(graph, {70, 90}, DType::f32, turns_first ? turned : Dims{});
    add_output(ir::softmax(x, 1), turns_first ? Dims{} : turned);
    const std::string steps = steps_of(check_against_reference(graph));
    CHECK((turns_first ? steps.starts_with("copy | ") : steps.ends_with(" | copy")));
  }
}

TEST_CASE("a leaky ReLU keeps special values, wherever its slope comes from") {
  for (const Dims& slopes : {Dims{1}, Dims{90}, Dims{70, 1}, Dims{70, 90}}) {
    ir::Graph graph;
    const Expr x = add_input(graph, {70, 90}), slope = add_input(graph, slopes) * 2;
    add_output(select(x > 0, x, x * slope));
    Tensors inputs = random_inputs(graph);
    for (int at = 0; const double value : {NAN, INFINITY, -INFINITY, 0.0F})
      inputs[0].set(at++, value);
    check_against_reference(graph, 0, {.nthr = 2}, inputs);
  }
}

TEST_CASE("a copy that prefetches its output gives the same results") {
  ir::Graph graph;
  add_output(add_input(graph, {1301, 111, 11}, DType::f32, {11, 14311, 1}));
  check_against_reference(graph, 0);
}

TEST_CASE("a long sum of equal terms stays accurate") {
  for (const Dims& shape : {Dims{1 << 22, 1}, Dims{1 << 18, 17}}) {
    ir::Graph graph;
    const Expr term = ir::apply(Fn::abs, {add_input(graph, {1, shape[1]})}) + 0.1;
    add_output(ir::reduce(Fn::add, ir::broadcast(term, shape), 1));
    const Tensors inputs = random_inputs(graph);
    const double sum = run(compile_for_cpu(graph), inputs)[0].get(0);
    CHECK(std::abs(sum / static_cast<double>(shape[0]) / (std::abs(inputs[0].get(0)) + 0.1) - 1) <
          3e-5);
  }
}

TEST_CASE("rows of any width meet operands that vary by row, by lane or transposed") {
  constexpr DType kTypes[] = {DType::f32, DType::f16, DType::u8, DType::s32, DType::s64};
  std::mt19937 random(2);  // NOLINT(cert-*, bugprone-random-generator-seed)
  for (int round = 0; round < case_count(40); ++round) {
    const int64_t lanes = draw_extent(random, 700);
    const int64_t rows = round % 2 ? draw_extent(random, 40) : 17000 / lanes + random() % 20;
    const DType dtype = kTypes[round % std::size(kTypes)];
    ir::Graph graph;
    const Dims turned = {1, rows};
    Expr y = add_input(graph, {rows, lanes}, dtype, round % 3 == 1 ? turned : Dims{});
    y = y * add_input(graph, {lanes}, dtype);
    if (random() % 2) y = y - add_input(graph, {rows, 1}, dtype);
    add_output(y, round % 7 == 2 ? turned : Dims{});
    check_everywhere(graph, dtype == DType::f16 ? 2e-3 : 1e-6);
  }
}

TEST_CASE("the parts of a concatenation are woven, whatever their widths") {
  std::mt19937 random(2);  // NOLINT(cert-*, bugprone-random-generator-seed)
  for (int round = 0; round < case_count(12); ++round) {
    const int64_t rows = 1000 + draw_extent(random, 2000);
    ir::Graph graph;
    std::vector<Expr> parts(2 + round % 3);
    for (Expr& part : parts) part = add_input(graph, {rows, draw_extent(random, 70)});
    parts[0] = parts[0] * 2;
    add_output(ir::concat(parts, 1));
    check_everywhere(graph, 0);
  }
}

TEST_CASE("logic takes any byte but zero as true") {
  ir::Graph graph;
  const Expr a = add_input(graph, {300}, DType::boolean),
             b = add_input(graph, {300}, DType::boolean);
  add_output(ir::apply(Fn::bit_xor, {a, b}));
  add_output(ir::cast(ir::apply(Fn::bit_and, {a, b}), DType::s32));
  Tensors inputs = random_inputs(graph);
  const Tensors expected = run_reference(graph, inputs);
  for (int i = 0; i < 300; ++i) inputs[0].bytes[i] <<= i % 8;
  CHECK(difference(run(compile_for_cpu(graph), inputs), expected, 0).empty());
}
