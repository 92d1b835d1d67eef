// Reductions, scans and softmax.
#include "graph/ops/spellings.hpp"

namespace plait::graph {
namespace {

AxisSet reduced_axes(const Call& op) {
  require(!op.has(1) || !op.given("axes"), "the axes are both an attribute and an input");
  const std::optional<Dims> listed = op.has(1) ? op.known_integers(1) : op.integers("axes");
  if (!listed) fail(ErrorKind::unsupported, "the axes input must have its data when compiling");
  AxisSet axes = 0;
  for (const int64_t axis : *listed) axes |= axis_bit(op[0].axis(axis));
  return axes;
}

Expr keeping_dims_if_asked(const Call& op, Expr y, AxisSet axes) {
  return op.flag("keep_dims") ? y : reshape(y, without_axes(y.shape(), axes));
}

OpKind reduction(std::string_view name, std::string_view meaning, Expr (*f)(Expr x, AxisSet axes)) {
  return {name, "x, [axes] -> y", "axes:s64[]? keep_dims:bool=false", meaning,
          [f](Call& op) -> Results {
            const AxisSet axes = reduced_axes(op);
            return {keeping_dims_if_asked(op, f(widened(op[0]), axes), axes)};
          }};
}

template <Fn function>
Expr reduced(Expr x, AxisSet axes) {
  return reduce(function, x, axes);
}

OpKind position_of(std::string_view name, Fn extreme) {
  return {name, "x -> index", "axis:s64 keep_dims:bool=false",
          "The first such index, as s64. NaN wins.", [extreme](Call& op) -> Results {
            const Expr x = widened(op[0]);
            const int axis = x.axis(op.integer("axis"));
            require(x.extent(axis) > 0, "axis ", axis, " of shape ", x.shape(), " is empty");
            const Expr hit = maximum(equal(x, reduce(extreme, x, axis_bit(axis))), not_equal(x, x));
            Expr index = iota(op.target(), x.shape(), axis);
            // While f32 holds them exactly, the indices can stay in vectors beside the values.
            if (is_real(x.dtype()) && x.extent(axis) <= 1 << 24)
              index = cast(cast(index, DType::s32), DType::f32);
            const Expr first =
                reduce(Fn::min, select(hit, index, like(index, x.extent(axis))), axis_bit(axis));
            return {keeping_dims_if_asked(op, cast(first, DType::s64), axis_bit(axis))};
          }};
}

AxisSet softmax_backward_axes(const Call& op) {
  require(op[0].shape() == op[1].shape(), "dy has shape ", op[0].shape(), ", but y has ",
          op[1].shape());
  return axis_bit(op[0].axis(op.integer("axis")));
}

}  // namespace

OpFamily reduction_ops() {
  return {"Reductions and softmax",
          {
              reduction("ReduceSum", "With no axes, nothing is reduced. Integers sum to s64.",
                        reduced<Fn::add>),
              reduction("ReduceProd", "", reduced<Fn::mul>),
              reduction("ReduceMax", "", reduced<Fn::max>),
              reduction("ReduceMin", "", reduced<Fn::min>),
              reduction("ReduceMean", "", mean),
              reduction("ReduceL1", "",
                        [](Expr x, AxisSet axes) { return reduce(Fn::add, fn(Fn::abs, x), axes); }),
              reduction(
                  "ReduceL2", "",
                  [](Expr x, AxisSet axes) { return fn(Fn::sqrt, reduce(Fn::add, x * x, axes)); }),
              position_of("ArgMax", Fn::max),
              position_of("ArgMin", Fn::min),
              {"CumSum", "x -> y", "axis:s64", "",
               [](Call& op) -> Results { return {cumsum(op[0], op.integer("axis"))}; }},
              {"SoftMax", "x -> y, [stats:f32]", "axis:s64=1 mode:none|inf_as_zero=none",
               "`stats` is the log-sum-exp. Under `inf_as_zero`, a row of only -inf gives zeros.",
               [](Call& op) -> Results {
                 const bool inf_as_zero = op.choice("mode") == "inf_as_zero";
                 Results results = {softmax(op[0], op.integer("axis"), inf_as_zero)};
                 if (op.wants(1))
                   results.push_back(log_sum_exp(op[0], op.integer("axis"), inf_as_zero));
                 return results;
               }},
              {"LogSoftmax", "x -> y", "axis:s64=-1", "",
               [](Call& op) -> Results {
                 const AxisSet axes = axis_bit(op[0].axis(op.integer("axis")));
                 const Expr shifted = op.f32(0) - reduce(Fn::max, op.f32(0), axes);
                 return {shifted - fn(Fn::log, reduce(Fn::add, fn(Fn::exp, shifted), axes))};
               }},
              {"SoftMaxBackward", "dy, y -> dx", "axis:s64=1", "",
               [](Call& op) -> Results {
                 const AxisSet axes = softmax_backward_axes(op);
                 const Expr dy = op.f32(0), y = op.f32(1);
                 return {y * (dy - reduce(Fn::add, dy * y, axes))};
               }},
              {"LogSoftmaxBackward", "dy, y -> dx", "axis:s64=-1", "",
               [](Call& op) -> Results {
                 const AxisSet axes = softmax_backward_axes(op);
                 return {op.f32(0) - fn(Fn::exp, op.f32(1)) * reduce(Fn::add, op.f32(0), axes)};
               }},
          }};
}

}  // namespace plait::graph
