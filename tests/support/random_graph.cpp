#include "support/random_graph.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace plait::testing {
namespace {

using ir::Expr;

constexpr double kInputBound = 4;
constexpr int64_t kMostElements = 150000;

class Generator {
 public:
  Generator(RandomGraph& result, unsigned seed)
      : graph_(result.graph), inputs_(result.inputs), random_(seed) {
    large_ = one_in(5);
    special_ = one_in(6);
  }

  void run() {
    values_.push_back(fresh(random_shape()));
    for (int64_t ops = 1 + below(14); ops > 0; --ops) values_.push_back(next(recent()));
    for (size_t i = 0; i < values_.size(); ++i) {
      const Expr x = values_[i].expr;
      if (i + 1 == values_.size() || one_in(7)) add_output(x, random_strides(x.shape(), false));
    }
  }

 private:
  struct Value {
    Expr expr;
    double bound;  // On the magnitude of its finite elements.
  };

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(int count) { return below(count) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  Value recent() { return one_in(4) ? values_[below(std::ssize(values_))] : values_.back(); }

  Dims random_order(int rank) {
    Dims order(rank);
    std::iota(order.begin(), order.end(), 0);
    for (int i = 1; i < rank; ++i) std::swap(order[i], order[below(i + 1)]);
    return order;
  }

  Dims random_shape() {
    Dims shape(below(5));
    for (int64_t& extent : shape)
      extent = one_in(60) ? 0 : pick({1, 2, 3, 4, 6, 7, 12, 16, 17, 32});
    if (large_ && !shape.empty()) {
      int64_t& extent = shape[below(std::ssize(shape))];
      extent = 1;
      extent = 1 + below(kMostElements / std::max<int64_t>(element_count(shape), 1));
    }
    return shape;
  }

  Dims random_strides(const Dims& shape, bool may_repeat) {
    if (!one_in(3)) return {};
    Dims padded = shape;
    for (int64_t& extent : padded) extent += one_in(4);
    Dims strides = dense_strides(padded, random_order(static_cast<int>(shape.size())));
    const int64_t gap = one_in(6) ? 2 : 1;
    for (int64_t& stride : strides) stride *= may_repeat && one_in(12) ? 0 : gap;
    return strides;
  }

  DType random_type() {
    if (!one_in(3)) return DType::f32;
    return pick({DType::bf16, DType::f16, DType::f8_e4m3, DType::s64, DType::s32, DType::s8,
                 DType::u8, DType::s4, DType::boolean});
  }

  Value fresh(const Dims& shape) {
    Tensor data({0, "", random_type(), shape, random_strides(shape, true)});
    const auto& [id, name, dtype, unused, strides] = data.port;
    for (int64_t i = 0, count = span_of(shape, strides); i < count; ++i) {
      const bool odd = special_ && dtype == DType::f32 && one_in(static_cast<int>(count) + 3);
      store_real(
          data.bytes.data(), dtype, i,
          odd ? pick({NAN, INFINITY, -INFINITY}) : static_cast<double>(below(9)) - kInputBound);
    }
    if (one_in(6)) {
      return {ir::constant(graph_, copy_blob(data.bytes.data(), std::ssize(data.bytes)), dtype,
                           shape, strides),
              kInputBound};
    }
    inputs_.push_back(data);
    return {add_input(graph_, shape, dtype, strides), kInputBound};
  }

  // In f32 or s64, and clamped if its bound is large.
  Value operand(Value x, double most) {
    Expr wide = ir::cast(x.expr, is_real(x.expr.dtype()) || one_in(2) ? DType::f32 : DType::s64);
    if (x.bound <= most) return {wide, x.bound};
    return {ir::minimum(ir::maximum(wide, -most), most), most};
  }

  // Something that broadcasts to the shape of `x`.
  Value partner(Expr x) {
    Dims shape = x.shape();
    for (int tries = 0; tries < 3; ++tries) {
      const Value other = values_[below(std::ssize(values_))];
      const Dims own = other.expr.shape();
      const auto fits = [](int64_t a, int64_t b) { return a == 1 || a == b; };
      if (own.size() <= shape.size() && std::equal(own.rbegin(), own.rend(), shape.rbegin(), fits))
        return other;
    }
    if (x.rank() > 0 && one_in(5)) {
      const int64_t axis = below(x.rank());
      return {ir::iota(graph_, shape, axis), static_cast<double>(shape[axis])};
    }
    for (int64_t& extent : shape) extent = one_in(3) ? 1 : extent;
    return one_in(6) ? Value{ir::like(x, 3), 3} : fresh(shape);
  }

  Value elementwise(Value x) {
    const Value a = operand(x, 1000), b = operand(partner(x.expr), 1000);
    const double larger = std::max(a.bound, b.bound);
    switch (below(8)) {
      case 0:
        return {a.expr + b.expr, a.bound + b.bound};
      case 1:
        return {b.expr - a.expr, a.bound + b.bound};
      case 2:
        return {a.expr * b.expr, a.bound * b.bound};
      case 3:
        return {ir::apply(pick({Fn::max, Fn::min}), {a.expr, b.expr}), larger};
      case 4:
        return {ir::apply(pick({Fn::eq, Fn::ne, Fn::lt, Fn::le}), {a.expr, b.expr}), 1};
      case 5:
        return {ir::select(partner(x.expr).expr, a.expr, b.expr), larger};
      case 6:
        return {ir::apply(pick({Fn::neg, Fn::abs}), {a.expr}), a.bound};
      default:
        return {ir::cast(operand(x, 100).expr, random_type()), 255};
    }
  }

  Value reduction(Value x) {
    const AxisSet axes = below(int64_t{1} << x.expr.rank());
    const auto count = static_cast<double>(element_count(x.expr.shape()));
    const Value a = operand(x, 100);
    const Fn fn = count == 0 ? Fn::add : pick({Fn::add, Fn::add, Fn::max, Fn::min});
    const Expr total = ir::reduce(fn, a.expr, axes);
    return {one_in(2) ? total : a.expr - total, a.bound * (count + 1)};
  }

  Expr view(Expr x) {
    Dims shape = x.shape();
    const int64_t axis = below(x.rank()), extent = shape[axis];
    switch (below(5)) {
      case 0:
        return ir::transpose(x, random_order(x.rank()));
      case 1: {
        const int64_t step = pick({1, 1, 2, -1, 3}),
                      count = 1 + below(ceil_div(extent, std::abs(step)));
        const int64_t start = below(extent - (count - 1) * std::abs(step));
        return ir::slice(x, axis, step > 0 ? start : extent - 1 - start, count, step);
      }
      case 2:
        shape[axis] = extent == 1 && element_count(shape) < kMostElements / 5 ? 5 : extent;
        return ir::broadcast(x, shape);
      default:
        // Moves a factor between two axes, or to a new one.
        const int64_t factor = std::gcd(extent, pick<int64_t>({2, 3, 4, 12, extent}));
        shape[axis] /= factor;
        if (x.rank() < 5 && one_in(2)) shape.insert(shape.begin() + below(x.rank() + 1), 1);
        shape[below(std::ssize(shape))] *= factor;
        return ir::reshape(x, shape);
    }
  }

  Value along_an_axis(Value x) {
    const Value a = operand(x, 100);
    Dims shape = a.expr.shape();
    const int64_t axis = below(a.expr.rank()), extent = shape[axis];
    const double summed = a.bound * static_cast<double>(extent);
    if (one_in(4)) return {ir::cumsum(a.expr, axis), summed};
    if (!one_in(2)) shape[axis] = 1 + below(extent);
    if (one_in(2)) {
      const Value other =
          shape[axis] == extent && one_in(2) ? Value{-a.expr, a.bound} : operand(fresh(shape), 100);
      return {ir::concat({other.expr, a.expr}, axis), a.bound + other.bound};
    }
    const Expr indices = ir::apply(
        Fn::rem, {ir::cast(operand(partner(ir::iota(graph_, shape, 0)), 100).expr, DType::s64),
                  ir::integer_literal(graph_, extent)});
    if (one_in(2)) return {ir::gather(a.expr, ir::broadcast(indices, shape), axis), a.bound};
    return {ir::scatter(a.expr, ir::broadcast(indices, shape), fresh(shape).expr, axis, one_in(2)),
            kInputBound * static_cast<double>(extent) + a.bound};
  }

  Value product(Value x) {
    const Value a = operand(x, 16);
    const int64_t depth = a.expr.extent(-1),
                  most = kMostElements * depth / element_count(a.expr.shape());
    Dims shape = one_in(2) ? a.expr.shape() : Dims(2);
    shape.end()[-2] = depth;
    shape.back() = 1 + below(std::clamp<int64_t>(std::min(most, kMostElements / depth), 1, 70));
    return {ir::matmul(a.expr, fresh(shape).expr),
            a.bound * kInputBound * static_cast<double>(depth)};
  }

  Value next(Value x) {
    const int64_t count = element_count(x.expr.shape()), kind = below(12);
    if (count > kMostElements) return {view(x.expr), x.bound};
    if (kind < 2) return reduction(x);
    if (x.expr.rank() == 0 || count == 0 || kind < 7) return elementwise(x);
    if (kind < 10) return {view(x.expr), x.bound};
    return kind == 10 && x.expr.rank() >= 2 ? product(x) : along_an_axis(x);
  }

  ir::Graph& graph_;
  Tensors& inputs_;
  std::mt19937 random_;
  bool large_, special_;
  std::vector<Value> values_;
};

}  // namespace

RandomGraph random_graph(unsigned seed) {
  RandomGraph result;
  Generator(result, seed).run();
  return result;
}

}  // namespace plait::testing
