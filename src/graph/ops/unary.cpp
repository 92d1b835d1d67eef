// Functions of one tensor, and their gradients.
#include "graph/ops/spellings.hpp"

namespace plait::graph {
namespace {

using Forward = Expr (*)(Expr x, const Call& op);
using Backward = Expr (*)(Expr x, Expr dy, const Call& op);

OpKind unary(std::string_view name, const char* attributes, std::string_view meaning, Forward f) {
  return {name, "x -> y", attributes, meaning,
          [f](Call& op) -> Results { return {f(widened(op[0]), op)}; }};
}

OpKind unary(std::string_view name, std::string_view meaning, Fn function) {
  return {name, "x -> y", "", meaning,
          [function](Call& op) -> Results { return {fn(function, widened(op[0]))}; }};
}

OpKind backward(std::string_view name, const char* attributes, Backward f) {
  const bool may_take_y = std::string_view(attributes).starts_with("use_dst");
  return {name, "x, dy -> dx", attributes, may_take_y ? "With `use_dst`, x is the forward y." : "",
          [f](Call& op) -> Results {
            require(op[0].shape() == op[1].shape(), "x has shape ", op[0].shape(), ", but dy has ",
                    op[1].shape());
            return {f(op.f32(0), op.f32(1), op)};
          }};
}

Expr clamp(Expr x, double low, double high) { return minimum(maximum(x, low), high); }
Expr between(Expr x, double low, double high) { return minimum(x > low, x < high); }
Expr gelu_function(Expr x, const Call& op) {
  return fn(op.choice("mode") == "gelu_erf" ? Fn::gelu_erf : Fn::gelu_tanh, x);
}
// The forward result of `function`, from the first input of its backward op.
Expr result_of(Fn function, Expr x, const Call& op) {
  return op.flag("use_dst") ? x : fn(function, x);
}

// tanh(softplus(x)), with one exponential. From 20 up it is 1 in f32.
Expr mish_gate(Expr x) {
  const Expr e = fn(Fn::exp, minimum(x, 20)), n = e * (e + 2);
  return n / (n + 2);
}

Expr gelu_slope(Expr x, const Call& op) {
  if (op.choice("mode") == "gelu_erf") {
    const Expr density = fn(Fn::exp, x * x * -0.5) * 0.3989422804014327;
    return fn(Fn::erf, x * 0.7071067811865476) * 0.5 + 0.5 + x * density;
  }
  constexpr double kLinear = 1.5957691216057308, kCubic = 0.07135481627260025;
  const Expr gate = fn(Fn::sigmoid, x * (x * x * kCubic + kLinear));
  return gate + x * gate * (1 - gate) * (x * x * (3 * kCubic) + kLinear);
}

Expr slope_of_prelu(const Call& op, bool per_channel) {
  const Expr x = op[0], slope = op.f32(1);
  if (slope.rank() != 1 || x.rank() <= 1) return slope;
  return along(slope, x, per_channel ? channel_axis(op, x) : x.rank() - 1, "the slope");
}

Results lower_prelu_backward(Call& op) {
  const Expr x = op.f32(0), dy = broadcast(op.f32(2), x.shape()), slope = slope_of_prelu(op, true);
  const Expr dslope = sum_to(zero_unless(x <= 0, dy * x), slope.shape());
  return {select(x > 0, dy, dy * slope), reshape(dslope, op[1].shape())};
}

Results lower_dropout(Call& op) {
  const Expr rate = reshape(op.f32(3), {}), mask = dropout_mask(op[0].shape(), op[1], op[2], rate);
  return {dropped(op.f32(0), mask, rate), mask};
}

constexpr const char* kGeluMode = "mode:gelu_erf|gelu_tanh=gelu_erf";

}  // namespace

OpFamily unary_ops() {
  return {
      "Functions of one tensor",
      {
          unary("Abs", "", Fn::abs),
          unary("Ceil", "", "", [](Expr x, const Call&) { return -fn(Fn::floor, -x); }),
          unary("Clamp", "min:f32 max:f32", "",
                [](Expr x, const Call& op) { return clamp(x, op.real("min"), op.real("max")); }),
          unary("Cos", "", Fn::cos),
          unary("Elu", "alpha:f32", "x if x > 0, else alpha (exp(x) - 1).",
                [](Expr x, const Call& op) {
                  return select(x > 0, x, fn(Fn::expm1, x) * op.real("alpha"));
                }),
          unary("Erf", "", Fn::erf),
          unary("Exp", "", Fn::exp),
          unary("Expm1", "exp(x) - 1.", Fn::expm1),
          unary("Floor", "", Fn::floor),
          unary("GELU", kGeluMode, "", gelu_function),
          unary("HardSigmoid", "alpha:f32 beta:f32", "alpha x + beta, clamped to [0, 1].",
                [](Expr x, const Call& op) {
                  return clamp(x * op.real("alpha") + op.real("beta"), 0, 1);
                }),
          unary("HardSwish", "", Fn::hard_swish),
          unary("LeakyReLU", "alpha:f32", "",
                [](Expr x, const Call& op) { return select(x > 0, x, x * op.real("alpha")); }),
          unary("Log", "", Fn::log),
          unary("Log1p", "log(1 + x).", Fn::log1p),
          unary("Mish", "", Fn::mish),
          unary("Neg", "", Fn::neg),
          unary("Not", "", "Logical for booleans, bitwise for integers.",
                [](Expr x, const Call&) {
                  return x.dtype() == DType::boolean
                             ? equal(x, ir::literal(x.graph(), 0, x.dtype()))
                             : -1 - x;
                }),
          unary("Pow", "beta:f32", "x to the power beta.",
                [](Expr x, const Call& op) { return power(x, like(x, op.real("beta"))); }),
          unary("Reciprocal", "", "", [](Expr x, const Call&) { return 1 / cast(x, DType::f32); }),
          unary("ReLU", "", "", [](Expr x, const Call&) { return maximum(x, 0); }),
          unary("Round", "Halves go to the even neighbour.", Fn::round),
          unary("Rsqrt", "", Fn::rsqrt),
          unary("Sigmoid", "", Fn::sigmoid),
          unary("Sign", "0 for NaN.", Fn::sign),
          unary("SiLU", "x sigmoid(x).", Fn::silu),
          unary("Sin", "", Fn::sin),
          unary("SoftPlus", "beta:f32=1", "log(1 + exp(beta x)) / beta.",
                [](Expr x, const Call& op) {
                  return fn(Fn::softplus, x * op.real("beta")) / op.real("beta");
                }),
          unary("Sqrt", "", Fn::sqrt),
          unary("Square", "", "", [](Expr x, const Call&) { return x * x; }),
          unary("Tanh", "", Fn::tanh),
          unary("Trunc", "Rounds towards zero.", Fn::trunc),
          {"PReLU", "x, slope -> y", text("per_channel_broadcast:bool=true", kDataFormat),
           "A vector of slopes follows the channels, or else the last axis.",
           [](Call& op) -> Results {
             const Expr x = op.f32(0), slope = slope_of_prelu(op, op.flag("per_channel_broadcast"));
             return {select(x > 0, x, x * broadcast(slope, x.shape()))};
           }},
          {"Dropout", "x, seed, offset, rate -> y, [mask]", "",
           "Draws from Philox 4x32-10 by row-major position. The mask has one element for each of "
           "x.",
           lower_dropout},

          backward("AbsBackward", "",
                   [](Expr x, Expr dy, const Call&) { return fn(Fn::sign, x) * dy; }),
          backward("ClampBackward", "use_dst:bool=true min:f32 max:f32",
                   [](Expr x, Expr dy, const Call& op) {
                     return zero_unless(between(x, op.real("min"), op.real("max")), dy);
                   }),
          backward("EluBackward", "use_dst:bool=true alpha:f32",
                   [](Expr x, Expr dy, const Call& op) {
                     const double alpha = op.real("alpha");
                     return select(x > 0, dy,
                                   dy * (op.flag("use_dst") ? x + alpha : fn(Fn::exp, x) * alpha));
                   }),
          backward("GELUBackward", kGeluMode,
                   [](Expr x, Expr dy, const Call& op) { return dy * gelu_slope(x, op); }),
          backward("HardSigmoidBackward", "alpha:f32 beta:f32",
                   [](Expr x, Expr dy, const Call& op) {
                     const double alpha = op.real("alpha");
                     return zero_unless(between(x * alpha + op.real("beta"), 0, 1), dy * alpha);
                   }),
          backward("HardSwishBackward", "",
                   [](Expr x, Expr dy, const Call&) {
                     return zero_unless(x > -3, select(x < 3, dy * (x * (1.0 / 3) + 0.5), dy));
                   }),
          backward("MishBackward", "",
                   [](Expr x, Expr dy, const Call&) {
                     const Expr gate = mish_gate(x);
                     return dy * (gate + x * fn(Fn::sigmoid, x) * (1 - gate * gate));
                   }),
          {"PReLUBackward", "x, slope, dy -> dx, dslope", text(kDataFormat), "",
           lower_prelu_backward},
          backward("ReLUBackward", "use_dst:bool=true",
                   [](Expr x, Expr dy, const Call&) { return zero_unless(x > 0, dy); }),
          backward("SigmoidBackward", "use_dst:bool=true",
                   [](Expr x, Expr dy, const Call& op) {
                     const Expr y = result_of(Fn::sigmoid, x, op);
                     return dy * y * (1 - y);
                   }),
          backward("SoftPlusBackward", "beta:f32=1",
                   [](Expr x, Expr dy, const Call& op) {
                     return dy * fn(Fn::sigmoid, x * op.real("beta"));
                   }),
          backward("SqrtBackward", "use_dst:bool=true",
                   [](Expr x, Expr dy, const Call& op) {
                     return dy / (result_of(Fn::sqrt, x, op) * 2);
                   }),
          backward("TanhBackward", "use_dst:bool=true",
                   [](Expr x, Expr dy, const Call& op) {
                     const Expr y = result_of(Fn::tanh, x, op);
                     return dy * (1 - y * y);
                   }),
      }};
}

}  // namespace plait::graph
