// The elementwise tile ops on integers and booleans, each in its own width.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_ops.hpp"

// An op may write over its own argument, element for element, which a check for overlap would
// reject.
#if defined(__clang__)
#define PLAIT_INDEPENDENT_ITERATIONS \
  _Pragma("clang loop vectorize(assume_safety) interleave_count(1)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define PLAIT_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_integers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_plain-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Processors divide vectors of reals only, which is exact enough for up to 32 bits.
template <Fn kFn, class T>
HWY_INLINE int64_t Divide(T a, T b) {
  using Real = hwy::If<sizeof(T) == 1, float, double>;
  const bool special = b == 0 || b == -1;
  const auto quotient = static_cast<int32_t>(Real(a) / Real(special ? 1 : b));
  if (kFn == Fn::rem) return special ? 0 : a - quotient * b;
  return special ? int64_t{a} * b : quotient;
}

// Many processors take several times as long to divide 64 bits as 32, whatever the values.
HWY_INLINE bool AllFit32Bits(const int64_t* a, const int64_t* b, int64_t count) {
  constexpr uint64_t kBias = uint64_t{1} << 31;
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; ++i) bits |= (a[i] + kBias) | (b[i] + kBias);
  return bits >> 32 == 0;
}

// Gathers the results as bits, which is far quicker than narrowing them. Returns how many it did.
template <Fn kFn, class T>
HWY_INLINE int64_t CompareWide(const T* a, const T* b, Flag* out, int64_t count) {
  const hn::ScalableTag<T> d;
  const hn::ScalableTag<uint8_t> d8;
  constexpr int64_t kEach = hn::MaxLanes(d), kAll = hn::MaxLanes(d8);
  int64_t i = 0;
  for (; i + kAll <= count; i += kAll) {
    uint64_t bits = 0;
    HWY_UNROLL(8)
    for (int64_t at = 0; at < kAll; at += kEach) {
      const auto x = hn::LoadU(d, a + i + at), y = hn::LoadU(d, b + i + at);
      bits |= hn::BitsFromMask(d, kFn == Fn::lt   ? hn::Lt(x, y)
                                  : kFn == Fn::le ? hn::Lt(y, x)
                                                  : hn::Eq(x, y))
              << at;
    }
    if (kFn == Fn::ne || kFn == Fn::le) bits = ~bits;
    const auto holds = hn::LoadMaskBits(d8, reinterpret_cast<const uint8_t*>(&bits));
    hn::StoreU(hn::IfThenElseZero(holds, hn::Set(d8, 1)), d8, reinterpret_cast<uint8_t*>(out + i));
  }
  return i;
}

template <Fn kFn, int kArity, class T, class Result>
void Map(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  using First = hwy::If<kFn == Fn::select, Flag, T>;
  constexpr bool kDivides = kFn == Fn::div || kFn == Fn::rem;
  Flatten(op, places, {sizeof(Result), sizeof(First), sizeof(T), sizeof(T)}, rows, lanes);
  for (int64_t r = 0; r < rows; ++r) {
    const auto* a = places[op.from[0]].row<const First>(r);
    const auto* b = places[op.from[kArity > 1]].row<const T>(r);
    const auto* c = places[op.from[kArity - 1]].row<const T>(r);
    auto* out = places[op.to].row<Result>(r);
    int64_t done = 0;
    if constexpr (sizeof(Result) < sizeof(T)) done = CompareWide<kFn>(a, b, out, lanes);
    if constexpr (kDivides && sizeof(T) == 8) {
      if (AllFit32Bits(a, b, lanes)) {
        PLAIT_INDEPENDENT_ITERATIONS
        for (int64_t i = 0; i < lanes; ++i) out[i] = Divide<kFn, int32_t>(a[i], b[i]);
        continue;
      }
    }
    PLAIT_INDEPENDENT_ITERATIONS
    for (int64_t i = done; i < lanes; ++i) {
      if constexpr (kDivides && sizeof(T) < 8) {
        out[i] = Encode<Result>(Divide<kFn>(Decode(a[i]), Decode(b[i])));
      } else {
        out[i] = Encode<Result>(EvaluateInteger<kFn>(Decode(a[i]), Decode(b[i]), Decode(c[i])));
      }
    }
  }
}

template <Fn kFn>
void ChangeSignBit(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  Flatten(op, places, {sizeof(uint16_t), sizeof(uint16_t)}, rows, lanes);
  for (int64_t r = 0; r < rows; ++r) {
    const auto* from = places[op.from[0]].row<const uint16_t>(r);
    auto* to = places[op.to].row<uint16_t>(r);
    PLAIT_INDEPENDENT_ITERATIONS
    for (int64_t i = 0; i < lanes; ++i)
      to[i] = kFn == Fn::abs ? from[i] & 0x7FFF : from[i] ^ 0x8000;
  }
}

// Four consecutive counters share one block of Philox, which compilers see.
void Draw(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  const Place counters = places[op.from[2]];
  for (int64_t r = 0; r < rows; ++r) {
    const auto seed = *places[op.from[0]].row<const uint64_t>(r);
    const auto offset = *places[op.from[1]].row<const uint64_t>(r);
    const uint64_t first = counters.at + r * counters.row_step;
    auto* HWY_RESTRICT to = places[op.to].row<int64_t>(r);
    const int64_t head = HWY_MIN(static_cast<int64_t>(-first % 4), lanes),
                  blocks = (lanes - head) / 4;
    for (int64_t i = 0; i < head; ++i) to[i] = philox_word(seed, offset, first + i);
    for (int64_t block = 0, start = (first + head) / 4; block < blocks; ++block) {
      HWY_UNROLL(4)
      for (uint64_t word = 0; word < 4; ++word)
        to[head + 4 * block + word] = philox_word(seed, offset, (start + block) << 2 | word);
    }
    for (int64_t i = head + 4 * blocks; i < lanes; ++i)
      to[i] = philox_word(seed, offset, first + i);
  }
}

TileFn IntegerOp(Fn fn, DType dtype) {
  if (fn == Fn::philox) return Map<Fn::philox, 3, int64_t, int64_t>;
  return WithHeldType(dtype, [fn]<class T>(T /*type*/) -> TileFn {
#define PLAIT_CASE(name, arity, result, real, integer)                            \
  if constexpr (std::string_view(#integer) != "NONE" && Fn::name != Fn::philox) { \
    using Result = hwy::If<FnFacts::result == FnFacts::test, Flag, T>;            \
    if (fn == Fn::name) return Map<Fn::name, arity, T, Result>;                   \
  }
    PLAIT_SCALAR_FNS(PLAIT_CASE)
#undef PLAIT_CASE
    return nullptr;
  });
}

// Between integers of two widths, where GCC's own vectors take many shuffles. Returns how many it
// did.
template <class From, class To>
HWY_INLINE int64_t Rewiden(const From* from, To* to, int64_t count) {
  using Source = decltype(Decode(From{}));
  using Target = hwy::UnsignedFromSize<sizeof(To)>;
  const hn::ScalableTag<hwy::SignedFromSize<HWY_MAX(sizeof(From), sizeof(To))>> wide;
  const hn::Rebind<Source, decltype(wide)> in;
  const hn::Rebind<Target, decltype(wide)> out;
  constexpr int64_t kCount = hn::MaxLanes(wide);
  const auto resized = [&](hn::Vec<decltype(in)> x) HWY_ATTR {
    if constexpr (std::is_same_v<From, Flag>)
      x = hn::IfThenZeroElse(hn::Eq(x, hn::Zero(in)), hn::Set(in, 1));
    if constexpr (sizeof(From) < sizeof(To)) {
      return hn::BitCast(out, hn::PromoteTo(wide, x));
    } else {
      return hn::TruncateTo(out, hn::BitCast(hn::RebindToUnsigned<decltype(in)>(), x));
    }
  };
  int64_t i = 0;
  HWY_UNROLL(4)
  for (; i + kCount <= count; i += kCount) {
    hn::StoreU(resized(hn::LoadU(in, reinterpret_cast<const Source*>(from + i))), out,
               reinterpret_cast<Target*>(to + i));
  }
  return i;
}

template <class From, class To, int kBits = 0>
void Convert(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  Flatten(op, places, {sizeof(To), sizeof(From)}, rows, lanes);
  for (int64_t r = 0; r < rows; ++r) {
    const auto* from = places[op.from[0]].row<const From>(r);
    auto* to = places[op.to].row<To>(r);
    int64_t done = 0;
    // To a single byte, the compiler does better by packing several vectors together.
    if constexpr (sizeof(From) != sizeof(To) && sizeof(To) > 1 && !hwy::IsFloat<From>() &&
                  !hwy::IsFloat<To>())
      done = Rewiden(from, to, lanes);
    PLAIT_INDEPENDENT_ITERATIONS
    for (int64_t i = done; i < lanes; ++i) {
      if constexpr (std::is_same_v<From, float>) {
        // The largest s64 that an f64 holds.
        constexpr double kHighest = INT64_MAX - 1023, kLowest = INT64_MIN;
        const double wide = from[i];
        to[i] = wide != wide ? 0 : static_cast<To>(HWY_MAX(kLowest, HWY_MIN(wide, kHighest)));
      } else if constexpr (kBits == 4) {
        to[i] = static_cast<To>(static_cast<To>(Decode(from[i]) * uint64_t{16}) >> 4);
      } else {
        to[i] = Encode<To>(Decode(from[i]));
      }
    }
  }
}

TileFn ConversionOp(DType from, DType to) {
  if (from == DType::f32) return Convert<float, int64_t>;
  if (to == DType::f32) return Convert<int64_t, float>;
  return WithHeldType(from, [to]<class From>(From /*type*/) -> TileFn {
    if (to == DType::s4) return Convert<From, int8_t, 4>;
    if (to == DType::u4) return Convert<From, uint8_t, 4>;
    return WithHeldType(to, []<class To>(To /*type*/) -> TileFn { return Convert<From, To>; });
  });
}

void Index(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  const Place from = places[op.from[0]];
  const int64_t step = op.from_step;
  for (int64_t r = 0; r < rows; ++r) {
    auto* to = places[op.to].row<int64_t>(r);
    int64_t value = from.at + r * from.row_step;
    for (int64_t i = 0; i < lanes; ++i, value += step) to[i] = value;
  }
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

TileFn integer_op(Isa isa, Fn fn, DType dtype) { return PLAIT_DISPATCH(isa, IntegerOp)(fn, dtype); }
TileFn conversion_op(Isa isa, DType from, DType to) {
  return PLAIT_DISPATCH(isa, ConversionOp)(from, to);
}
TileFn sign_bit_op(Isa isa, Fn fn) {
  return fn == Fn::abs ? PLAIT_DISPATCH(isa, ChangeSignBit<Fn::abs>)
                       : PLAIT_DISPATCH(isa, ChangeSignBit<Fn::neg>);
}
TileFn draw_op(Isa isa) { return PLAIT_DISPATCH(isa, Draw); }
TileFn index_op(Isa isa) { return PLAIT_DISPATCH(isa, Index); }

}  // namespace plait::cpu
#endif
