#include "ir/promotion.hpp"

namespace plait::ir {
namespace {

int class_of(DType dtype) { return is_real(dtype) ? 2 : is_integer(dtype); }

DType join(DType a, DType b) {
  if (a == b) return a;
  if (is_real(a)) return DType::f32;
  return a == DType::s64 || b == DType::s64 ? DType::s64 : DType::s32;
}

}  // namespace

DType promoted_type(std::span<const Expr> values) {
  DType dtype = DType::boolean;
  int best = -1;
  for (const Expr& value : values) {
    const int priority = class_of(value.dtype()) * 2 + !literal_value(value);
    if (priority < best) continue;
    dtype = priority == best ? join(dtype, value.dtype()) : value.dtype();
    best = priority;
  }
  return dtype;
}

}  // namespace plait::ir
