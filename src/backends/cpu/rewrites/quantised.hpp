// Recognises values that are expanded from a narrower type, so that a kernel can read that type.
#pragma once

#include <optional>

#include "ir/expr.hpp"

namespace plait::cpu {

// The value is (codes - zero_point) * scale. All three have its rank. Each extent of the last two
// divides the value's, and consecutive elements share an entry.
struct Quantised {
  ir::Expr codes, zero_point, scale;

  bool is_symmetric() const;  // Whether the zero point is known to be 0.
  bool has_8_bit_integers() const;
  // Whether the zero point and scale are the same all along the axes in `constant_axes`, and on
  // the others are either that or different for each element.
  bool is_constant_on(AxisSet constant_axes) const;
};

// If x is dequantised or widened, then viewed. If x has 16 bits, rounding to them is dropped.
std::optional<Quantised> match_quantised(ir::Expr x);

// x itself, with a scale of 1.
Quantised unquantised(ir::Expr x);

}  // namespace plait::cpu
