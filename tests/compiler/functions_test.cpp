// Each scalar function and conversion, on each instruction set, against its definition.
#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "support/harness.hpp"

using namespace plait;
using namespace plait::testing;

namespace {

// Special values, then magnitudes from 1e-6 to 1e5 of both signs.
Tensor spread_of_values(const ir::Port& port, unsigned seed) {
  constexpr double kSpecial[] = {0,   -0.0, 1,     -1,   0.5,   2.5, INFINITY, -INFINITY,
                                 NAN, 1e30, -1e30, 88.5, -88.5, 100, -100};
  std::mt19937 random(seed);
  Tensor tensor(port);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double magnitude = std::pow(10, -6 + 11 * 0x1p-32 * static_cast<double>(random()));
    tensor.set(i, i < 600        ? kSpecial[random() % std::size(kSpecial)]
                  : random() % 2 ? magnitude
                                 : -magnitude);
  }
  return tensor;
}

// Relative to each value, with `floor` as the least that counts.
void check_each_element(const ir::Graph& graph, double tolerance, double floor) {
  Tensors inputs;
  for (const ir::Port& port : graph.inputs) inputs.push_back(spread_of_values(port, inputs.size()));
  const Tensor expected = run_reference(graph, inputs)[0];
  for (const Isa isa : available_isas()) {
    const Tensor actual = run(compile_for_cpu(graph, {.isa = isa}), inputs)[0];
    int64_t i = 0;
    for (; i < expected.size(); ++i) {
      const double a = actual.get(i), b = expected.get(i);
      if (a != b && !(std::isnan(a) && std::isnan(b)) &&
          !(std::isfinite(b) && std::abs(a - b) <= tolerance * std::max(std::abs(b), floor)))
        break;
    }
    if (i < expected.size()) {
      FAIL_CHECK(print(graph) << name_of(isa) << " gives " << actual.get(i) << " for "
                              << inputs[0].get(i) << ", not " << expected.get(i));
    }
    CHECK(i == expected.size());
  }
}

}  // namespace

TEST_CASE("every function is accurate over its whole range") {
  for (int index = 0; index <= static_cast<int>(Fn::philox); ++index) {
    const Fn fn = static_cast<Fn>(index);
    for (const DType dtype :
         {DType::f32, DType::s64, DType::s32, DType::s8, DType::u8, DType::s4}) {
      if (!(is_real(dtype) ? facts_of(fn).takes_reals() : facts_of(fn).takes_integers())) continue;
      ir::Graph graph;
      std::vector<ir::Expr> args(facts_of(fn).arity);
      for (ir::Expr& arg : args) arg = add_input(graph, {3001}, dtype);
      add_output(ir::apply(fn, args));
      // Near their zeros, these are accurate in absolute terms only.
      const bool absolute = fn == Fn::sin || fn == Fn::cos || fn == Fn::hard_swish ||
                            fn == Fn::gelu_erf || fn == Fn::gelu_tanh;
      check_each_element(graph, is_real(dtype) ? 3e-6 : 0, absolute ? 0.5 : 1e-29);
    }
  }
}

TEST_CASE("every conversion rounds, saturates and wraps as the reference does") {
  for (int from = 0; from <= static_cast<int>(DType::boolean); ++from) {
    for (int to = 0; to <= static_cast<int>(DType::boolean); ++to) {
      ir::Graph graph;
      const ir::Expr converted =
          ir::cast(add_input(graph, {33, 37}, static_cast<DType>(from)), static_cast<DType>(to));
      // Every other result is read back before it is stored.
      const bool chained = (from + to) % 2 == 1;
      add_output(chained ? -ir::cast(converted, DType::f32) : converted,
                 from % 3 == 0 ? Dims{1, 33} : Dims{});
      check_each_element(graph, 0, 0);
    }
  }
}

TEST_CASE("the sign of a 16-bit real changes exactly, in any layout and beside other uses") {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const Fn fn : {Fn::abs, Fn::neg}) {
      for (const Dims& strides : {Dims{}, Dims{1, 33}, Dims{40, 1}}) {
        for (const DType result : {DType::bf16, DType::f16}) {
          ir::Graph graph;
          const ir::Expr x = ir::cast(add_input(graph, {33, 37}, dtype, strides), DType::f32);
          add_output(ir::cast(ir::apply(fn, {x}), result));
          check_each_element(graph, 0, 0);
          add_output(ir::apply(fn, {x}) * 2);
          check_against_reference(graph, 0);
        }
      }
    }
  }
}

TEST_CASE("s64 divides exactly on either side of the limits of s32") {
  for (const double edge : {-0x1p31 - 1, -0x1p31, 0x1p31 - 1, 0x1p31}) {
    ir::Graph graph;
    const ir::Expr a = add_input(graph, {40}, DType::s64), b = add_input(graph, {40}, DType::s64);
    for (const Fn fn : {Fn::div, Fn::rem}) {
      add_output(ir::apply(fn, {a, b}));
      add_output(ir::apply(fn, {b, a}));
    }
    Tensors inputs = random_inputs(graph);
    for (int64_t i = 0; i < 40; ++i)
      inputs[0].set(i, edge), inputs[1].set(i, i < 39 ? static_cast<double>(i - 20) : edge);
    for (const Isa isa : available_isas()) check_against_reference(graph, 0, {.isa = isa}, inputs);
  }
}

TEST_CASE("a softmax down many rows keeps its exponentials, or computes them twice") {
  for (const Dims& shape : {Dims{1, 141, 1100}, Dims{9, 690, 19}, Dims{1, 500, 70}}) {
    ir::Graph graph;
    const ir::Expr x = add_input(graph, shape);
    const ir::Expr e = ir::apply(Fn::exp, {x - ir::reduce(Fn::max, x, axis_bit(1))});
    add_output(e / ir::reduce(Fn::add, e, axis_bit(1)));
    for (const Isa isa : available_isas())
      check_against_reference(graph, 1e-5, {.nthr = 3, .isa = isa});
  }
}

TEST_CASE("narrow integers wrap between fused ops") {
  for (const DType dtype : {DType::u8, DType::s8, DType::s32}) {
    ir::Graph graph;
    const ir::Expr a = add_input(graph, {500}, dtype), b = add_input(graph, {500}, dtype);
    add_output(ir::cast((a - b) * a * 100000, DType::f32) + (a - b < 10));
    CHECK(check_against_reference(graph, 0).steps.size() == 1);
  }
}

TEST_CASE("a store that quantises rounds halves to even and saturates") {
  for (const DType dtype : {DType::s8, DType::u8}) {
    ir::Graph graph;
    add_output(ir::cast(ir::apply(Fn::round, {add_input(graph, {3001})}), dtype));
    check_each_element(graph, 0, 0);
  }
}

TEST_CASE("random words are the same in rows that start within a block of four") {
  ir::Graph graph;
  const ir::Expr counters =
      ir::slice(ir::reshape(ir::iota(graph, {9 * 203}, 0), {9, 203}), 1, 1, 190);
  add_output(ir::apply(Fn::philox, {add_input(graph, {}, DType::s64),
                                    add_input(graph, {9, 1}, DType::s64), counters}));
  check_each_element(graph, 0, 0);
}
