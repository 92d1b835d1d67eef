// Lets a matmul read quantised operands as they are stored, and packs its constant weights.
#include <algorithm>

#include "backends/cpu/rewrites/product_rewrites.hpp"
#include "backends/cpu/rewrites/weight_packing.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Expr;

Expr as_f32(Expr x) { return cast(x, DType::f32); }

// Each result is summed by one task, so a product with few results and long sums is cut along its
// depth into a batch. The cut depends on shapes alone.
std::optional<Expr> multiply_in_parts(Expr a, Expr b, ir::MatMul op, const Dims& shape,
                                      Facts& facts) {
  constexpr int64_t kMostResults = 4096, kLeastDepth = 512, kMostParts = 32, kLeastWork = 1 << 17;
  const int64_t depth = a.extent(-1), results = element_count(shape);
  if (results > kMostResults || a.rank() >= kMaxRank) return std::nullopt;
  const int64_t parts = std::min({kMostParts, depth / kLeastDepth, results * depth / kLeastWork});
  // A few rows read a K x N matrix fastest in whole rows, and an N x K one too.
  const int64_t thin_side =
      facts.inner_axis(b) == b.rank() - 1 ? depth / 4 : std::min<int64_t>(depth / 16, 64);
  if (parts < 2 ||
      std::max(a.extent(-2), b.extent(-1)) > (a.extent(-2) <= 8 ? thin_side : depth / 16))
    return std::nullopt;
  const int axis = a.rank() - 2;
  const int64_t each = depth / parts / 64 * 64, whole = parts * each;
  const auto split = [&](Expr x, int along) {
    return reshape(slice(x, along, 0, whole), spliced(x.shape(), along, along + 1, {parts, each}));
  };
  const Dims batch = spliced(shape, axis, axis, {parts});
  const Expr products =
      make(op, {swap_axes(split(a, axis + 1), axis, axis + 1), split(b, axis)}, DType::f32, batch);
  const Expr sum = reshape(reduce(Fn::add, products, axis_bit(axis)), shape);
  if (whole == depth) return sum;
  const int64_t rest = depth - whole;
  return sum + make(op, {slice(a, -1, whole, rest), slice(b, -2, whole, rest)}, DType::f32, shape);
}

// Short or few dot products of one row or column with a matrix that nothing else in the batch
// shares are a loop, which needs neither turned round.
std::optional<Expr> multiply_in_a_loop(Expr a, Expr b, Facts& facts) {
  constexpr int64_t kShortDepth = 256, kManyColumns = 512;
  const int last = a.rank() - 1;
  // Register tiles waste much of their last strip on each of many low matrices.
  const bool is_low = a.dtype() == DType::f32 && a.extent(-2) < 64 && facts.inner_axis(a) == last &&
                      element_count(a.shape()) > a.extent(-2) * a.extent(-1);
  const bool is_short = a.extent(-1) <= kShortDepth;
  const bool fills_tiles = a.extent(-1) >= 64 && a.extent(-2) >= 20;
  if (b.extent(-1) == 1 && unbroadcast(a) == a && (is_low || (is_short && !fills_tiles)))
    return reduce(Fn::add, as_f32(a) * as_f32(swap_axes(b, -1, -2)), axis_bit(last));
  if (is_short && a.extent(-2) == 1 && b.extent(-1) >= kManyColumns && unbroadcast(b) == b &&
      !facts.is_constant(b) && facts.inner_axis(b) == last - 1) {
    return reduce(Fn::add, as_f32(swap_axes(a, -1, -2)) * as_f32(b), axis_bit(last - 1));
  }
  return std::nullopt;
}

Expr multiply(Expr a, Expr b, ir::MatMul op, const Dims& shape, Facts& facts) {
  if (!op.in_integers) {
    if (const std::optional<Expr> sum = multiply_in_a_loop(a, b, facts)) return *sum;
  }
  if (!facts.is_constant(b)) {
    if (const std::optional<Expr> sum = multiply_in_parts(a, b, op, shape, facts)) return *sum;
  }
  b = packed_if_constant(b, a.dtype(), op, facts);
  return make(op, {a, b}, DType::f32, shape);
}

// Sums each matrix once, however often the batch repeats it.
Expr sum_of(Expr codes, int axis) {
  const Expr core = unbroadcast(codes);
  return reduce(Fn::add, as_f32(core.extent(axis) == codes.extent(axis) ? core : codes),
                axis_bit(codes.axis(axis)));
}

// The sum of (a - za)(b - zb) is that of a b, less za times that of b, less zb times that of a -
// za.
Expr multiply_integers(const Quantised& a, Quantised b, const Dims& shape, Facts& facts) {
  if (b.codes.dtype() == DType::u8) {
    b.codes = cast(as_f32(b.codes) - 128, DType::s8);
    b.zero_point = as_f32(b.zero_point) - 128;
  }
  Expr sum = multiply(a.codes, b.codes, {.in_integers = true}, shape, facts);
  const Expr a_zero_point = unsigned_zero_point(a);
  if (const auto value = literal_value(a_zero_point); !value || value->real != 0) {
    sum = sum + -a_zero_point * sum_of(b.codes, -2);
  }
  if (!b.is_symmetric()) {
    const Expr a_sum =
        sum_of(a.codes, -1) - as_f32(a.zero_point) * static_cast<double>(a.codes.extent(-1));
    sum = sum - as_f32(b.zero_point) * a_sum;
  }
  return sum * (as_f32(a.scale) * as_f32(b.scale));
}

// Has the kernel dequantise b a tile at a time, if its zero points and scales are grouped alike.
std::optional<Expr> multiply_grouped(Expr a, const Quantised& b, const Dims& shape) {
  Dims entries = b.codes.shape();
  for (int axis = 0; axis < b.codes.rank(); ++axis) {
    const auto [fewer, more] = std::minmax({b.zero_point.extent(axis), b.scale.extent(axis)});
    if (axis >= b.codes.rank() - 2) entries[axis] = more;
    if ((fewer > 1 && fewer != entries[axis]) || (more > 1 && more != entries[axis]))
      return std::nullopt;
  }
  // The kernel widens them itself.
  const auto stored = [&](Expr x) {
    const bool widened = x.node().as<ir::Cast>() && x.dtype() == DType::f32;
    const std::optional<Quantised> narrow = widened ? std::nullopt : match_quantised(x);
    const bool plain = narrow && narrow->is_symmetric() && literal_value(narrow->scale) &&
                       literal_value(narrow->scale)->real == 1;
    x = widened ? x.arg(0) : plain ? narrow->codes : x;
    return broadcast(literal_value(x) ? materialise(x) : x, entries);
  };
  const ir::MatMul op{.depth_group = b.codes.extent(-2) / entries.end()[-2],
                      .column_group = b.codes.extent(-1) / entries.back()};
  return make(op, {a, b.codes, stored(b.scale), stored(b.zero_point)}, DType::f32, shape);
}

}  // namespace

Expr specialised_matmul(Expr matmul, Facts& facts) {
  const Dims shape = matmul.shape();
  const int rank = matmul.rank();
  Quantised a = match_quantised(matmul.arg(0)).value_or(unquantised(matmul.arg(0)));
  Quantised b = match_quantised(matmul.arg(1)).value_or(unquantised(matmul.arg(1)));
  // Scales that do not change along the depth can wait for the epilogue.
  const bool a_waits = a.is_constant_on(axis_bit(rank - 1)),
             b_waits = b.is_constant_on(axis_bit(rank - 2));
  if (a_waits && b_waits && a.has_8_bit_integers() && b.has_8_bit_integers()) {
    return with_type(multiply_integers(a, b, shape, facts), matmul.dtype());
  }
  if (!a_waits || !a.is_symmetric()) a = unquantised(matmul.arg(0));
  if (!b_waits || !b.is_symmetric()) {
    if (const std::optional<Expr> sum = multiply_grouped(a.codes, b, shape)) {
      return with_type(*sum * as_f32(a.scale), matmul.dtype());
    }
    b = unquantised(matmul.arg(1));
  }
  return with_type(
      multiply(a.codes, b.codes, {}, shape, facts) * (as_f32(a.scale) * as_f32(b.scale)),
      matmul.dtype());
}

}  // namespace plait::cpu
