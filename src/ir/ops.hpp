// The core ops. Every op of a front end lowers to these.
#pragma once

#include <variant>

#include "base/blob.hpp"
#include "base/dims.hpp"
#include "base/loop_program.hpp"
#include "ir/attention_op.hpp"
#include "ir/matmul_op.hpp"
#include "ir/window_ops.hpp"

namespace plait::ir {

// ---- Sources: no arguments.

struct Input {
  int index = 0;
  bool operator==(const Input&) const = default;
};
struct Constant {
  BlobPtr data;
  Dims strides;
  bool operator==(const Constant&) const = default;
};
struct Literal {  // Rank 0.
  Scalar value;
  bool operator==(const Literal&) const = default;
};
struct Iota {  // Rank 1, s64: 0, 1, 2, ...
  bool operator==(const Iota&) const = default;
};

// ---- What loop programs compute. Arguments have the result's shape, except Reduce's.

struct Apply {
  Fn fn = Fn::add;
  bool operator==(const Apply&) const = default;
};
struct Cast {
  bool operator==(const Cast&) const = default;
};
struct Reduce {     // The reduced axes stay, with extent 1.
  Fn fn = Fn::add;  // add, mul, max or min.
  AxisSet axes = 0;
  bool operator==(const Reduce&) const = default;
};

// ---- Views of one argument. The node's shape completes the description.

struct Reshape {
  bool operator==(const Reshape&) const = default;
};
struct Transpose {
  Dims order;  // Axis i of the result is axis order[i] of the argument.
  bool operator==(const Transpose&) const = default;
};
struct Broadcast {  // Stretches axes of extent 1; the rank stays.
  bool operator==(const Broadcast&) const = default;
};
struct Slice {
  Dims starts, steps;  // One for each axis. A step may be negative.
  bool operator==(const Slice&) const = default;
};

// ---- Data movement. An index below 0 counts from the end; one out of range is an error.

// With one argument, which only a rewrite builds, it is a row-major copy.
struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};
// (data, indices): result[i, j, k] = data[i, indices[i, j, k], k] for axis 1. The indices have the
// result's shape, and so does the data off the axis. Embeddings get there by broadcasting.
struct Gather {
  int axis = 0;
  bool operator==(const Gather&) const = default;
};
// (base, indices, updates): a copy of base, with updates[i, j, k] written or added, in order, to
// [i, indices[i, j, k], k] for axis 1. Off the axis, all three have one shape.
struct Scatter {
  int axis = 0;
  bool accumulate = false;
  bool operator==(const Scatter&) const = default;
};
struct CumSum {
  int axis = 0;
  bool operator==(const CumSum&) const = default;
};

// ---- Composites. They stay whole for pattern matching; ir/composites.hpp defines them.

struct Softmax {
  int axis = 0;
  bool inf_as_zero = false;  // A row of only -inf gives zeros, not NaN.
  bool operator==(const Softmax&) const = default;
};
struct LogSumExp {  // The axis stays, with extent 1.
  int axis = 0;
  bool inf_as_zero = false;  // A row of only -inf gives 0, not -inf.
  bool operator==(const LogSumExp&) const = default;
};

// A further result of its argument, an op with several. The op's own node is result 0.
struct Extra {
  int index = 1;
  bool operator==(const Extra&) const = default;
};

using Op = std::variant<Input, Constant, Literal, Iota, Apply, Cast, Reduce, Reshape, Transpose,
                        Broadcast, Slice, Concat, Gather, Scatter, CumSum, Softmax, LogSumExp,
                        Extra, MatMul, Conv, Pool, Resize, Attention, AttentionBackward>;

std::string_view name_of(const Op& op);

template <class... Kinds>
bool is(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}
inline bool is_source(const Op& op) { return is<Input, Constant, Literal, Iota>(op); }
inline bool is_view(const Op& op) { return is<Reshape, Transpose, Broadcast, Slice>(op); }
inline bool is_elementwise(const Op& op) { return is<Apply, Cast>(op); }

// The first argument that only a loop program of `op` reads, and that may therefore be an index
// operand. Past the end for ops that hold no program.
int first_program_argument(const Op& op);

}  // namespace plait::ir
