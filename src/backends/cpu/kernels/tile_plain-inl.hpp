// For the tile ops that are not chains. Most are plain loops, which the compiler vectorises.

// Highway includes this header once for each target.
#if defined(PLAIT_TILE_PLAIN_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_TILE_PLAIN_INL_HPP
#undef PLAIT_TILE_PLAIN_INL_HPP
#else
#define PLAIT_TILE_PLAIN_INL_HPP
#endif

#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_ops.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// Makes one row of a tile whose rows follow each other in every place. `bytes` go with `to`, then
// with each of `from`.
HWY_INLINE void Flatten(const TileOp& op, const Place* places, std::initializer_list<int64_t> bytes,
                        int64_t& rows, int64_t& lanes) {
  int argument = -1;
  for (const int64_t size : bytes) {
    const int place = argument < 0 ? op.to : op.from[argument];
    ++argument;
    if (place >= 0 && places[place].row_step != lanes * size) return;
  }
  lanes *= rows;
  rows = 1;
}

// A boolean in memory, where any byte but 0 is true.
enum class Flag : uint8_t {};

template <class T>
HWY_INLINE auto Decode(T held) {
  if constexpr (std::is_same_v<T, Flag>) {
    return static_cast<uint8_t>(held != Flag{});
  } else {
    return held;
  }
}

template <class T, class Value>
HWY_INLINE T Encode(Value value) {
  if constexpr (std::is_same_v<T, Flag>) {
    return static_cast<Flag>(value != 0);
  } else {
    return static_cast<T>(value);  // NOLINT(bugprone-signed-char-misuse): these are numbers.
  }
}

// Calls `visit` with a value of the type that holds `dtype`, which is not real.
template <class Visit>
TileFn WithHeldType(DType dtype, const Visit& visit) {
  if (dtype == DType::boolean) return visit(Flag{});
  if (dtype == DType::s64) return visit(int64_t{});
  if (dtype == DType::s32) return visit(int32_t{});
  return dtype == DType::s8 || dtype == DType::s4 ? visit(int8_t{}) : visit(uint8_t{});
}

// The table defines functions on s64. Compilers narrow most of them to the type by themselves.
// NOLINTBEGIN(bugprone-branch-clone): the cases come from the table.
template <Fn kFn>
HWY_INLINE int64_t EvaluateInteger([[maybe_unused]] int64_t a, [[maybe_unused]] int64_t b,
                                   [[maybe_unused]] int64_t c) {
  using U [[maybe_unused]] = uint64_t;
  [[maybe_unused]] constexpr int NONE = 0;
#define PLAIT_CASE(name, arity, result, real, integer) \
  if constexpr (kFn == Fn::name) return static_cast<int64_t>(integer);
  PLAIT_SCALAR_FNS(PLAIT_CASE)
#undef PLAIT_CASE
}
// NOLINTEND(bugprone-branch-clone)

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
