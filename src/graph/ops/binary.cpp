// Elementwise functions of several tensors.
#include "graph/ops/spellings.hpp"
#include "ir/promotion.hpp"

namespace plait::graph {
namespace {

constexpr const char* kBroadcast = "auto_broadcast:numpy|none=numpy";

// Checks the last two inputs against auto_broadcast, and gives the result their promoted type.
void join_operands(Call& op) {
  const std::span<const Expr> operands = op.inputs().last(2);
  if (op.choice("auto_broadcast") == "none") {
    require(operands[0].shape() == operands[1].shape(), "shapes ", operands[0].shape(), " and ",
            operands[1].shape(), " differ, and auto_broadcast is none");
  }
  if (op.result_type) op.result_type = ir::promoted_type(operands);
}

OpKind binary(std::string_view name, std::string_view meaning, Expr (*f)(Expr a, Expr b)) {
  return {name, "a, b -> y", kBroadcast, meaning, [f](Call& op) -> Results {
            join_operands(op);
            return {f(widened(op[0]), widened(op[1]))};
          }};
}

template <Fn function>
Expr applied(Expr a, Expr b) {
  return ir::apply(function, {a, b});
}

// Whether rounding a quotient towards zero, which left `remainder`, rounded it up.
Expr rounded_up(Expr remainder, Expr b) {
  return minimum(not_equal(remainder, 0), not_equal(remainder < 0, b < 0));
}

Expr floor_divide(Expr a, Expr b) {
  const Expr remainder = applied<Fn::rem>(a, b), quotient = (a - remainder) / b;
  const Expr floored = fn(Fn::round, select(rounded_up(remainder, b), quotient - 1, quotient));
  return is_real(floored.dtype()) ? select(equal(b, 0), a / b, floored) : floored;
}

Expr modulo(Expr a, Expr b) {
  const Expr remainder = applied<Fn::rem>(a, b);
  return select(rounded_up(remainder, b), remainder + b, remainder);
}

}  // namespace

OpFamily binary_ops() {
  return {"Functions of several tensors",
          {
              binary("Add", "", applied<Fn::add>),
              binary("Subtract", "", applied<Fn::sub>),
              binary("Multiply", "", applied<Fn::mul>),
              binary("Divide", "Integers round towards zero, and give 0 where b is 0.",
                     applied<Fn::div>),
              binary("FloorDivide", "As Python's `//`.", floor_divide),
              binary("Remainder", "Has the sign of a, as C's `fmod`.", applied<Fn::rem>),
              binary("Modulo", "Has the sign of b, as Python's `%`.", modulo),
              binary("Power", "", power),
              binary("Maximum", "NaN wins.", applied<Fn::max>),
              binary("Minimum", "NaN wins.", applied<Fn::min>),
              binary("SquaredDifference", "", [](Expr a, Expr b) { return (a - b) * (a - b); }),
              binary("Equal", "", applied<Fn::eq>),
              binary("NotEqual", "", applied<Fn::ne>),
              binary("Less", "", applied<Fn::lt>),
              binary("LessEqual", "", applied<Fn::le>),
              binary("Greater", "", [](Expr a, Expr b) { return a > b; }),
              binary("GreaterEqual", "", [](Expr a, Expr b) { return a >= b; }),
              binary("And", "Logical for booleans, bitwise for integers.", applied<Fn::bit_and>),
              binary("Or", "Likewise.", applied<Fn::bit_or>),
              binary("Xor", "Likewise.", applied<Fn::bit_xor>),
              {"Select", "condition, a, b -> y", kBroadcast, "a where the condition holds, else b.",
               [](Call& op) -> Results {
                 join_operands(op);
                 return {select(op[0], widened(op[1]), widened(op[2]))};
               }},
              {"BiasAdd", "x, bias -> y", text(kDataFormat), "",
               [](Call& op) -> Results {
                 return {op.f32(0) + along(op.f32(1), op[0], channel_axis(op, op[0]), "the bias")};
               }},
              {"BiasAddBackward", "dy -> dbias", text(kDataFormat), "",
               [](Call& op) -> Results {
                 const int channel = channel_axis(op, op[0]);
                 const Expr sums = reduce(Fn::add, op[0], axes_from(op[0], 0) & ~axis_bit(channel));
                 return {reshape(sums, {op[0].extent(channel)})};
               }},
          }};
}

}  // namespace plait::graph
