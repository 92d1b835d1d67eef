#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "backends/cpu/matmul/matmul.hpp"
#include "backends/cpu/onednn/library.hpp"
#include "matmul/draws.hpp"
#include "support/plain_matrix_unit.hpp"
#include "support/scale.hpp"
#include "threading/runtimes.hpp"

namespace plait::testing {
namespace {

using ir::Expr;

int64_t draw_extent(Draws& draws) {
  return draws.pick<int64_t>(
      {1, draws.between(2, 8), draws.between(9, 70), 64, draws.between(71, 200)});
}

Dims matrix_strides(Draws& draws, const Dims& shape) {
  Dims order = axis_order(dense_strides(shape));
  if (draws.chance(2)) std::swap(order.end()[-1], order.end()[-2]);
  return draws.strides(shape, order);
}

Expr dequantised(Expr codes, Expr zero_point, Expr scale) {
  return (cast(codes, DType::f32) - zero_point) * scale;
}

// Runs a kernel made by `make` for a[M, K] b[K, N], and compares it with the reference.
template <class Make>
void check_product_kernel(const ir::Graph& graph, const Make& make) {
  Tensors tensors = random_inputs(graph);
  const Tensors expected = run_reference(graph, tensors);
  tensors.emplace_back(graph.outputs[0]);
  Step step{Call{ir::MatMul{}}};
  std::vector<std::byte*> buffers;
  for (int i = 0; i < 3; ++i) {
    const ir::Port& port = tensors[i].port;
    (i < 2 ? step.inputs : step.outputs).push_back({i, 0, port.dtype, port.shape, port.strides});
    buffers.push_back(tensors[i].bytes.data());
  }
  const cpu::KernelPtr kernel = make(cpu::matmul::product_of_matmul(step, best_isa()));
  REQUIRE(kernel);
  const cpu::KernelNeeds& needs = kernel->needs();
  const AlignedBytes workspace = allocate_aligned(needs.workspace_bytes),
                     slot = allocate_aligned(needs.slot_bytes);
  for (int phase = 0; phase < std::ssize(needs.phases); ++phase) {
    for (int64_t item = needs.phases[phase].items; item-- > 0;) {
      kernel->run(phase, item, {buffers.data(), workspace.get(), slot.get()});
    }
  }
  INFO(needs.name);
  CHECK(difference({tensors[2]}, expected, 1e-5).empty());
}

ir::Graph plain_product(int64_t m, int64_t k, int64_t n, DType dtype, const Dims& a_strides = {},
                        const Dims& b_strides = {}) {
  ir::Graph graph;
  const Expr a = add_input(graph, {m, k}, dtype, a_strides);
  add_output(matmul(a, add_input(graph, {k, n}, dtype, b_strides)));
  return graph;
}

}  // namespace

TEST_CASE("matmuls of any shape, type, strides and epilogue match the reference") {
  for (int seed = 0; seed < case_count(400); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    Dims a_shape = {draw_extent(draws), draw_extent(draws)},
         b_shape = {a_shape[1], draw_extent(draws)};
    for (int64_t axes = draws.pick({0, 0, 1, 2}); axes > 0; --axes) {
      const int64_t extent = draws.between(2, 3);
      a_shape.insert(a_shape.begin(), draws.chance(4) ? 1 : extent);
      b_shape.insert(b_shape.begin(), draws.chance(2) ? 1 : extent);
    }
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16, DType::f16});
    ir::Graph graph;
    const Expr a = add_input(graph, a_shape, draws.chance(6) ? DType::f32 : dtype,
                             matrix_strides(draws, a_shape));
    const Expr b = draws.input_or_constant(graph, b_shape, dtype, matrix_strides(draws, b_shape));
    const Expr y = draws.epilogue(matmul(a, b), a.rank() - 1);
    const DType result = draws.chance(3) ? dtype : DType::f32;
    add_output(with_type(y, result), matrix_strides(draws, y.shape()));
    check_against_reference(graph, std::max(2e-5, epsilon_of(result)), draws.options());
  }
}

TEST_CASE("runs of small matrices end with their batch's axis, and with their memory") {
  for (int seed = 0; seed < case_count(60); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t m = draws.between(2, 15), k = draws.between(2, 20), n = draws.between(2, 40);
    const int64_t outer = draws.between(1, 3), inner = draws.between(2, 50);
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16});
    ir::Graph graph;
    const Expr a = add_input(graph, {outer, inner, m, k}, dtype);
    const Dims b_shape = {draws.pick({outer, int64_t{1}}), inner, k, n};
    Expr b = add_input(graph, b_shape, dtype, matrix_strides(draws, b_shape));
    if (draws.chance(4)) b = slice(b, 1, inner - 1, inner, -1);
    Expr y = matmul(a, b);
    if (draws.chance(2)) y = y + add_input(graph, {inner, 1, n});
    add_output(with_type(y, dtype));
    check_against_reference(graph, std::max(2e-5, epsilon_of(dtype)), draws.options());
  }
}

TEST_CASE("small matrices that prefetch the next ones match the reference") {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    ir::Graph graph;
    const Expr a = add_input(graph, {3, 401, 7, 65}, dtype);
    add_output(matmul(a, swap_axes(add_input(graph, {3, 401, 19, 65}, dtype), 2, 3)));
    check_against_reference(graph, 2e-5);
  }
}

TEST_CASE("matmuls that span several cache blocks match the reference") {
  const int64_t shapes[][3] = {{1, 4200, 300},   {5, 530, 1100},  {16, 4400, 70}, {31, 700, 333},
                               {100, 1700, 130}, {400, 420, 270}, {1700, 40, 70}};
  for (int seed = 0; seed < case_count(42); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const auto [m, k, n] = shapes[seed % std::size(shapes)];
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16, DType::f16});
    ir::Graph graph;
    const Expr a = add_input(graph, {m, k}, dtype, draws.chance(5) ? Dims{1, m} : Dims{});
    const Expr b = seed % 3 == 0
                       ? draws.constant(graph, {k, n}, dtype)
                       : add_input(graph, {k, n}, dtype, seed % 3 == 1 ? Dims{1, k} : Dims{});
    add_output(draws.epilogue(matmul(a, b), 1));
    check_against_reference(graph, 2e-5, draws.options());
  }
}

TEST_CASE("deep products of narrow matrices read both in place, whichever way they lie") {
  for (int seed = 0; seed < case_count(60); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t m = draws.between(1, 60), k = draws.between(100, 700), n = draws.between(2, 300);
    const DType dtype = draws.pick({DType::f32, DType::f32, DType::bf16, DType::f16});
    const Dims a_strides = draws.chance(2) ? Dims{1, m} : Dims{};
    check_against_reference(plain_product(m, k, n, dtype, a_strides), 2e-5, draws.options());
  }
  const Plan plan = compile_for_cpu(plain_product(13, 300, 32, DType::f32, {1, 13}));
  CHECK(runs_kernel(plan, "13 rows in place x 32 lanes in place"));
}

TEST_CASE("one or two rows take wide tiles, whatever is left for the last") {
  for (int seed = 0; seed < case_count(60); ++seed) {
    Draws draws(seed);
    const DType dtype = draws.pick({DType::f32, DType::bf16, DType::f16});
    const int64_t depth = draws.between(1, 300), columns = seed % 6 ? draws.between(9, 200) : 1024;
    ir::Graph graph;
    const ir::Expr x = add_input(graph, {draws.between(1, 2), depth}, dtype);
    add_output(ir::matmul(x, add_input(graph, {depth, columns}, dtype)));
    CAPTURE(seed, dtype, depth, columns);
    check_against_reference(graph, dtype == DType::f32 ? 2e-5 : 1e-2, draws.options());
  }
}

TEST_CASE("a few rows are multiplied by weights that no cache keeps") {
  for (const bool constant : {false, true}) {
    ir::Graph graph;
    const Dims shape = {700, 12101};
    const ir::Expr x = add_input(graph, {constant ? 3 : 1, shape[0]});
    add_output(ir::matmul(x, constant ? Draws(0).constant(graph, shape) : add_input(graph, shape)));
    check_against_reference(graph, 2e-5);
  }
}

TEST_CASE("a ragged last tile writes nothing past its columns") {
  const int64_t m = GENERATE(1, 5, 20), n = GENERATE(17, 65, 100);
  const DType dtype = GENERATE(DType::f32, DType::bf16, DType::f16);
  // The weights' rows have room after them, so whole vectors can be read there.
  ir::Graph graph;
  const Expr weights = slice(add_input(graph, {2, 300, 200}, dtype), 2, 0, n);
  add_output(matmul(add_input(graph, {2, m, 300}, dtype), weights));
  for (const Isa isa : available_isas()) check_against_reference(graph, 1e-5, {.isa = isa});
}

TEST_CASE("a matmul gives the same bits whichever tasks run its items") {
  ir::Graph graph = plain_product(70, 900, 300, DType::f32, {}, {1, 900});
  const Tensors inputs = random_inputs(graph);
  const Plan plan = compile_for_cpu(graph, {.nthr = GENERATE(2, 3, 8)});
  ReversedRuntime reversed;
  const Tensors expected = run(plan, inputs);
  CHECK(run(plan, inputs, reversed)[0].bytes == expected[0].bytes);
  CHECK(run(plan, inputs, threading::shared_runtime(threading::Kind::threadpool))[0].bytes ==
        expected[0].bytes);
}

TEST_CASE("padding never spreads an infinity to other results") {
  const int64_t m = GENERATE(1, 3, 13, 70);
  const ir::Graph graph = plain_product(m, 37, 21, GENERATE(DType::f32, DType::bf16), {},
                                        GENERATE(Dims{}, Dims{1, 37}));
  Tensors inputs = random_inputs(graph);
  inputs[1].set(0, INFINITY);
  inputs[1].set(inputs[1].size() - 1, NAN);
  check_against_reference(graph, 1e-5, {}, inputs);
}

TEST_CASE("constant weights are packed once, and others are read in place") {
  ir::Graph graph;
  Draws draws(1);
  const bool constant = GENERATE(true, false);
  const Expr weights = constant ? draws.constant(graph, {512, 256}) : add_input(graph, {512, 256});
  add_output(matmul(add_input(graph, {GENERATE(1, 16), 256}), swap_axes(weights, 0, 1)));
  const Plan plan = check_against_reference(graph);
  CHECK(plan.steps.size() == 1);
  CHECK(runs_kernel(plan, "packed") == constant);
  CHECK(constant_bytes(plan) == (constant ? 512 * 256 * 4 : 0));
  CHECK(plan.executable->report().scratchpad_bytes < 512 * 256 * 4 / 2);
}

TEST_CASE("packed and quantised weights survive an MLP being cut into row blocks") {
  const int kind = GENERATE(0, 1, 2);
  Draws draws(1);
  ir::Graph graph;
  const auto weights = [&](int64_t depth, int64_t columns) {
    if (kind == 0) return draws.constant(graph, {depth, columns});
    const Dims groups = {kind == 1 ? 1 : depth / 16, 1, columns};
    const Expr codes = draws.constant(graph, {groups[0], depth / groups[0], columns}, DType::s8);
    return reshape(cast(codes, DType::f32) * draws.constant(graph, groups), {depth, columns});
  };
  const Expr x = cast(add_input(graph, {4, 512, 32}, DType::s8), DType::f32) * 0.5;
  const Expr hidden = maximum(matmul(x, weights(32, 256)), 0.0);
  add_output(matmul(hidden, weights(256, 48)));
  const Plan plan = check_against_reference(graph, 1e-5, {.nthr = 1});
  if (kind == 0) CHECK(plan.steps.back().kind == StepReport::Kind::decomposed);
}

TEST_CASE("the bf16 dot-product path matches the reference, natively or emulated") {
  for (int seed = 0; seed < case_count(60); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t m = draw_extent(draws), k = draws.chance(8) ? 3400 : draw_extent(draws),
                  n = draw_extent(draws);
    const Dims a_strides = matrix_strides(draws, {m, k}), b_strides = matrix_strides(draws, {k, n});
    check_product_kernel(plain_product(m, k, n, DType::bf16, a_strides, b_strides),
                         [](cpu::matmul::Product product) {
                           return make_product_kernel(std::move(product), {best_isa(), 3, true});
                         });
  }
}

TEST_CASE("the blocks that a matrix unit is given add up to the product") {
  int on_unit = 0;
  for (int seed = 0; seed < case_count(40); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t m = draws.between(1, 150), k = draws.chance(8) ? 2500 : draws.between(20, 200),
                  n = draws.between(1, 150);
    const Dims a_strides = matrix_strides(draws, {m, k}), b_strides = matrix_strides(draws, {k, n});
    check_product_kernel(plain_product(m, k, n, DType::bf16, a_strides, b_strides),
                         [&](cpu::matmul::Product product) {
                           cpu::KernelPtr kernel = make_product_kernel(
                               std::move(product),
                               {.isa = best_isa(), .nthr = 3, .matrix_unit = &kPlainMatrixUnit});
                           on_unit += kernel->needs().name.contains("AMX");
                           return kernel;
                         });
  }
  CHECK(on_unit >= case_count(40) / 2);
}

TEST_CASE("blocks on single-threaded oneDNN primitives match the reference") {
  const int64_t m = GENERATE(1, 300), n = GENERATE(40, 290);
  check_product_kernel(plain_product(m, 48, n, DType::f32, {}, GENERATE(Dims{}, Dims{1, 48})),
                       [](const cpu::matmul::Product& product) {
                         return cpu::onednn::try_make_product(product, {best_isa(), 2});
                       });
}

TEST_CASE("dequantised 8-bit operands are multiplied as integers") {
  for (int seed = 0; seed < case_count(80); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t m = draw_extent(draws), k = draws.between(2, 300), n = draw_extent(draws);
    ir::Graph graph;
    const Expr a =
        add_input(graph, {m, k}, draws.pick({DType::u8, DType::s8}), matrix_strides(draws, {m, k}));
    const Expr b = draws.input_or_constant(graph, {k, n}, draws.pick({DType::u8, DType::s8}),
                                           matrix_strides(draws, {k, n}));
    const auto number = [&](int64_t value) {
      return literal(graph, static_cast<double>(value), DType::f32);
    };
    const Expr a_scale = draws.chance(2) ? add_input(graph, {m, 1}) : number(3);
    const Expr b_scale = draws.chance(2) ? draws.constant(graph, {n}) : number(1);
    const Expr left = dequantised(a, number(draws.pick({0, 7})), a_scale);
    add_output(matmul(left, dequantised(b, number(draws.pick({0, 0, 3})), b_scale)));
    CHECK(runs_kernel(check_against_reference(graph, 1e-5, draws.options()), "8: "));
  }
}

TEST_CASE("extreme 8-bit values do not saturate") {
  ir::Graph graph;
  const Expr a = add_input(graph, {7, 256}, DType::u8);
  add_output(matmul(a, add_input(graph, {256, 40}, DType::s8)));
  Tensors inputs = random_inputs(graph);
  std::ranges::fill(inputs[0].bytes, std::byte{0xFF});
  std::ranges::fill(inputs[1].bytes, std::byte{0x80});
  for (const Isa isa : available_isas()) check_against_reference(graph, 0, {.isa = isa}, inputs);
}

TEST_CASE("4-bit, 8-bit and f8 weights are expanded in tiles, never whole") {
  for (int seed = 0; seed < case_count(48); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t m = draws.pick({1, 3, 20, 60}), rows = 640, columns = draws.pick({480, 512});
    const DType dtype = draws.pick({DType::u4, DType::s4, DType::s8, DType::f8_e4m3});
    const int64_t row_group = draws.pick<int64_t>({1, 1, 32, rows}),
                  column_group = draws.pick<int64_t>({1, 32, columns});
    ir::Graph graph;
    const Dims groups = {rows / row_group, 1, columns / column_group, 1};
    const Expr codes = reshape(draws.input_or_constant(graph, {rows, columns}, dtype),
                               {groups[0], row_group, groups[2], column_group});
    const Expr zero_point = draws.chance(2) ? cast(add_input(graph, groups, DType::u8), DType::f32)
                                            : literal(graph, 0, DType::f32);
    Expr weights = reshape(
        dequantised(codes, zero_point, cast(add_input(graph, groups, DType::f16), DType::f32)),
        {rows, columns});
    if (draws.chance(2)) weights = swap_axes(weights, 0, 1);
    add_output(matmul(add_input(graph, {m, weights.extent(0)}), weights));
    Options options = draws.options();
    options.nthr = 1;
    const Plan plan = check_against_reference(graph, 2e-5, options);
    CHECK(constant_bytes(plan) + plan.executable->report().scratchpad_bytes < rows * columns * 3);
  }
}

TEST_CASE("short dot products are a loop, unless a batch shares their matrix") {
  for (const int64_t matrices : {1, 6}) {
    ir::Graph graph;
    add_output(ir::matmul(add_input(graph, {matrices, 50, 20}), add_input(graph, {6, 20, 1})));
    CHECK(steps_of(check_against_reference(graph)) ==
          (matrices == 1 ? "matmul" : "mul, reduce_add"));
  }
}

TEST_CASE("long sums with few results are cut into parts, and ragged rows are read in place") {
  for (int seed = 0; seed < case_count(24); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const bool deep = seed % 2 == 0;
    const int64_t rows = draws.between(deep ? 8 : 1, 12),
                  columns = deep ? draws.between(8, 20) : 90;
    const int64_t depth = deep ? draws.between(5000, 7000) : draws.between(150, 700) | 1;
    const DType dtype = draws.pick({DType::f32, DType::bf16});
    ir::Graph graph;
    const Expr b =
        add_input(graph, {depth, columns}, dtype, seed % 4 < 2 ? Dims{1, depth} : Dims{});
    add_output(ir::matmul(add_input(graph, {rows, depth}, dtype), b));
    const Plan plan = check_against_reference(graph, 1e-5, draws.options());
    CHECK(steps_of(plan).contains("reduce_add") == deep);
  }
}

TEST_CASE("a row that ends within a step takes nothing from the next") {
  for (int seed = 0; seed < case_count(60); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t depth = draws.between(1, 150), rows = draws.pick({1, 3, 40}),
                  columns = draws.between(2, 120);
    const DType dtype = draws.pick({DType::f32, DType::bf16, DType::f16});
    ir::Graph graph;
    const Expr a = add_input(graph, {rows, depth}, dtype);
    add_output(ir::matmul(a, add_input(graph, {depth, columns}, dtype, {1, depth})));
    Tensors inputs = random_inputs(graph, seed);
    inputs[1].set(columns - 1, NAN);
    inputs[1].set((depth - 1) * columns, INFINITY);
    check_against_reference(graph, 1e-5, draws.options(), inputs);
  }
}

TEST_CASE("short sums are taken many strips at a time, however many their columns") {
  for (int seed = 0; seed < case_count(30); ++seed) {
    CAPTURE(seed);
    Draws draws(seed);
    const int64_t depth = draws.between(1, 40);
    const DType dtype = draws.pick({DType::f32, DType::bf16});
    ir::Graph graph;
    const Expr a = add_input(graph, {draws.between(50, 700), depth}, dtype);
    const Expr b = draws.input_or_constant(graph, {depth, draws.between(2, 200)}, dtype);
    add_output(draws.epilogue(ir::matmul(a, b), 1));
    check_against_reference(graph, 1e-5, draws.options());
  }
}

}  // namespace plait::testing
