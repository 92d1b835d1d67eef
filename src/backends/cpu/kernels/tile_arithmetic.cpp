// The elementwise tile ops on f32.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_ops.hpp"
#include "base/dims.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_arithmetic.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

template <Fn kFn>
struct Plain {
  static HWY_INLINE VF Apply(VF a, VF b, VF c) { return Evaluate<kFn>(a, b, c); }
};

template <Fn kOuter, Fn kInner>
struct Composed {
  static HWY_INLINE VF Apply(VF a, VF b, VF c) {
    if constexpr (kOuter == Fn::add && kInner == Fn::mul) return hn::MulAdd(a, b, c);
    return Evaluate<kOuter>(Evaluate<kInner>(a, b, b), c, c);
  }
};

template <DType kType>
struct Narrowed {
  static HWY_INLINE VF Apply(VF a, VF /*b*/, VF /*c*/) { return ToF32<kType>(FromF32<kType>(a)); }
};

template <int kLow, int kHigh>
struct Truncated {
  static HWY_INLINE VF Apply(VF a, VF /*b*/, VF /*c*/) {
    return hn::Trunc(hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(a), a), Splat(kLow), Splat(kHigh)));
  }
};

template <bool kIsVector>
struct Argument {
  const float* row;
  VF splat;

  HWY_INLINE Argument(const Place& place, int64_t r)
      : row(place.row<const float>(r)), splat(Splat(kIsVector ? 0 : *row)) {}
  HWY_INLINE VF Whole(int64_t i) const { return kIsVector ? hn::LoadU(DF(), row + i) : splat; }
  // The spare lanes hold 1, which no function sends down its slow path.
  HWY_INLINE VF Part(int64_t i, int64_t count) const {
    return kIsVector ? hn::LoadNOr(Splat(1.0f), DF(), row + i, count) : splat;
  }
};

class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const TileOp& op, const Place* places)
      : active_(op.prefetches[0].place >= 0) {
    for (int s = 0; s < 2 && active_; ++s) {
      const auto& [place, lane_bytes, ahead] = op.prefetches[op.prefetches[s].place >= 0 ? s : 0];
      tiles_[s] = {places[place].at + ahead, places[place].row_step};
      lane_bytes_[s] = lane_bytes;
    }
  }

  template <int64_t kCount>
  HWY_INLINE void Fetch(int64_t r, int64_t first) const {
    if (!active_) return;
    HWY_UNROLL(8)
    for (int64_t line = 0; line < 2 * ceil_div(kCount, 16); ++line) {
      const int64_t s = line % 2;
      __builtin_prefetch(tiles_[s].row<char>(r) + (first + line / 2 * 16) * lane_bytes_[s], 0, 2);
    }
  }

 private:
  bool active_;
  Place tiles_[2];
  int64_t lane_bytes_[2] = {};
};

template <class Function, int kArity, Splats kSplats, int kUnroll>
void Map(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  constexpr bool kVectorA = !(kSplats & 1), kVectorB = kArity > 1 && !(kSplats & 2),
                 kVectorC = kArity > 2 && !(kSplats & 4);
  const Place to = places[op.to], first = places[op.from[0]], second = places[op.from[kArity > 1]],
              third = places[op.from[kArity - 1]];
  const int64_t packed = lanes * sizeof(float);
  const auto flat = [&](bool vector, const Place& place) {
    return place.row_step == (vector ? packed : 0);
  };
  if (rows > 1 && flat(true, to) && flat(kVectorA, first) &&
      (kArity < 2 || flat(kVectorB, second)) && (kArity < 3 || flat(kVectorC, third))) {
    lanes *= rows;
    rows = 1;
  }
  const Prefetcher prefetcher(op, places);
  const int64_t rest = lanes % kLanes;
  for (int64_t r = 0; r < rows; ++r) {
    const Argument<kVectorA> a(first, r);
    const Argument<kVectorB> b(second, r);
    const Argument<kVectorC> c(third, r);
    float* out = to.row<float>(r);
    int64_t i = 0;
    for (; i + kUnroll * kLanes <= lanes; i += kUnroll * kLanes) {
      prefetcher.Fetch<kUnroll * kLanes>(r, i);
      VF results[kUnroll];
      HWY_UNROLL(4)
      for (int u = 0; u < kUnroll; ++u) {
        const int64_t at = i + u * kLanes;
        results[u] = Function::Apply(a.Whole(at), b.Whole(at), c.Whole(at));
      }
      HWY_UNROLL(4)
      for (int u = 0; u < kUnroll; ++u) hn::StoreU(results[u], DF(), out + i + u * kLanes);
    }
    HWY_UNROLL(1)
    for (; kUnroll > 1 && i + kLanes <= lanes; i += kLanes) {
      prefetcher.Fetch<kLanes>(r, i);
      hn::StoreU(Function::Apply(a.Whole(i), b.Whole(i), c.Whole(i)), DF(), out + i);
    }
    if (rest > 0) {
      prefetcher.Fetch<kLanes>(r, i);
      hn::StoreN(Function::Apply(a.Part(i, rest), b.Part(i, rest), c.Part(i, rest)), DF(), out + i,
                 rest);
    }
  }
}

// Narrow vectors are unrolled no further than wide ones, to keep the code small.
constexpr int kCheap = HWY_MAX_BYTES > 16 ? 4 : 1, kCostly = HWY_MAX_BYTES > 16 ? 2 : 1;

// The variant for `splats`, among those listed.
template <class Function, int kArity, int kUnroll, Splats... kListed>
TileFn Variant(Splats splats) {
  TileFn found = nullptr;
  ((found = splats == kListed ? &Map<Function, kArity, kListed, kUnroll> : found), ...);
  return found;
}

template <Fn kFn, int kArity>
TileFn PlainVariant(Splats splats) {
  using Function = Plain<kFn>;
  if constexpr (kArity == 1) {
    return Variant<Function, 1, kCostly, 0>(splats);
  } else if constexpr (kFn == Fn::add || kFn == Fn::sub || kFn == Fn::mul || kFn == Fn::max ||
                       kFn == Fn::min) {
    return Variant<Function, 2, kCheap, 0, 1, 2>(splats);
  } else if constexpr (kFn == Fn::select) {
    return Variant<Function, 3, kCostly, 0, 1, 2, 4>(splats);
  } else {
    return Variant<Function, kArity, 1, 0, 2>(splats);
  }
}

TileFn RealOp(Fn fn, Splats splats) {
#define PLAIT_CASE(name, arity, result, real, integer)                \
  if constexpr (std::string_view(#real) != "NONE") {                  \
    if (fn == Fn::name) return PlainVariant<Fn::name, arity>(splats); \
  }
  PLAIT_SCALAR_FNS(PLAIT_CASE)
#undef PLAIT_CASE
  return nullptr;
}

template <Fn kOuter, Fn kInner>
TileFn Ternary(Fn outer, Fn inner, Splats splats) {
  if (outer != kOuter || inner != kInner) return nullptr;
  return Variant<Composed<kOuter, kInner>, 3, kCheap, 0, 2, 4, 6>(splats);
}

TileFn ComposedOp(Fn outer, Fn inner, Splats splats) {
  if (outer == Fn::exp && inner == Fn::sub) {
    return Variant<Composed<Fn::exp, Fn::sub>, 2, kCostly, 0, 2>(splats);
  }
  for (const auto find :
       {Ternary<Fn::add, Fn::mul>, Ternary<Fn::mul, Fn::mul>, Ternary<Fn::mul, Fn::sub>,
        Ternary<Fn::add, Fn::add>, Ternary<Fn::max, Fn::add>, Ternary<Fn::min, Fn::max>}) {
    if (const TileFn found = find(outer, inner, splats)) return found;
  }
  return nullptr;
}

TileFn NarrowingOp(DType dtype) {
  switch (dtype) {
    case DType::bf16:
      return Map<Narrowed<DType::bf16>, 1, 0, 1>;
    case DType::f16:
      return Map<Narrowed<DType::f16>, 1, 0, 1>;
    case DType::f8_e4m3:
      return Map<Narrowed<DType::f8_e4m3>, 1, 0, 1>;
    case DType::f8_e5m2:
      return Map<Narrowed<DType::f8_e5m2>, 1, 0, 1>;
    case DType::boolean:
      return Map<Narrowed<DType::boolean>, 1, 0, 1>;
    case DType::s8:
      return Map<Truncated<-128, 127>, 1, 0, 1>;
    case DType::u8:
      return Map<Truncated<0, 255>, 1, 0, 1>;
    case DType::s4:
      return Map<Truncated<-8, 7>, 1, 0, 1>;
    case DType::u4:
      return Map<Truncated<0, 15>, 1, 0, 1>;
    default:
      return nullptr;
  }
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

TileFn real_op(Isa isa, Fn fn, Splats splats) { return PLAIT_DISPATCH(isa, RealOp)(fn, splats); }
TileFn composed_op(Isa isa, Fn outer, Fn inner, Splats splats) {
  return PLAIT_DISPATCH(isa, ComposedOp)(outer, inner, splats);
}
TileFn narrowing_op(Isa isa, DType dtype) { return PLAIT_DISPATCH(isa, NarrowingOp)(dtype); }

}  // namespace plait::cpu
#endif
