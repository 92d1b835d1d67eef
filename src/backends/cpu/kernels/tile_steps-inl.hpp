// What each stage of a chain does to a block of vectors.

// Highway includes this header once for each target.
#if defined(PLAIT_TILE_STEPS_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_TILE_STEPS_INL_HPP
#undef PLAIT_TILE_STEPS_INL_HPP
#else
#define PLAIT_TILE_STEPS_INL_HPP
#endif

#include "backends/cpu/kernels/tile_blocks-inl.hpp"
#include "backends/cpu/kernels/tile_functions-inl.hpp"
#include "backends/cpu/kernels/tile_stages.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// A stage's places. Those that it does not use are never read, once this is inlined.
struct Arguments {
  Place places[2];
  bool has_room;

  Arguments() = default;
  HWY_INLINE Arguments(const Stage& stage, const Place* all)
      : places{all[stage.places[0]], all[stage.places[1]]}, has_room(stage.has_room) {}
};

// One of a stage's places, at the block. Its vectors are numbered row by row.
template <Cover kCover, DType kType, bool kSplat>
class Access {
 public:
  HWY_INLINE Access(const Cursor& at, const Place& place, bool has_room = false)
      : rows_{place.at + at.row * place.row_step + at.lane * kLaneBytes, place.row_step},
        at_(at),
        has_room_(kCover.rows == 1 && kType == DType::f32 && has_room) {}

  HWY_INLINE VF Load(int v) const {
    const Storage<kType>* from = Address(v);
    if constexpr (kSplat) {
      return Splat(*from);
    } else if constexpr (!kCover.masked) {
      return LoadF32<kType>(from);
    } else if constexpr (!kMasksAreFree) {
      return LoadF32<kType>(from, at_.count);
    } else {
      return ToF32<kType>(hn::MaskedLoad(MaskOf(v), StorageTag<kType>(), from));
    }
  }

  HWY_INLINE void Store(VF value, int v) const { Put(FromF32<kType>(value), v); }

  HWY_INLINE void Put(hn::Vec<StorageTag<kType>> elements, int v) const {
    if (!kCover.masked || has_room_) {
      hn::StoreU(elements, StorageTag<kType>(), Address(v));
    } else if constexpr (!kMasksAreFree) {
      StoreFirst(elements, StorageTag<kType>(), Address(v), at_.count);
    } else {
      hn::BlendedStore(elements, MaskOf(v), StorageTag<kType>(), Address(v));
    }
  }

  HWY_INLINE Storage<kType>* Address(int v) const {
    return rows_.row<Storage<kType>>(v / kCover.vectors) +
           (kSplat ? 0 : v % kCover.vectors * kLanes);
  }

 private:
  // Mask registers hold a bit for each lane, whatever its size.
  HWY_INLINE auto MaskOf(int v) const {
    return hn::Mask<StorageTag<kType>>{at_.masks[v % kCover.vectors].raw};
  }

  static constexpr int64_t kLaneBytes = kSplat ? 0 : sizeof(Storage<kType>);
  Place rows_;
  const Cursor& at_;
  bool has_room_;
};

template <DType kType>
HWY_INLINE VF Narrowed(VF x) {
  if constexpr (!is_integer(kType)) {
    return ToF32<kType>(FromF32<kType>(x));
  } else {
    constexpr bool kSigned = kType == DType::s8 || kType == DType::s4;
    constexpr float kCodes = 1 << bits_of(kType), kLow = kSigned ? -kCodes / 2 : 0;
    return hn::Trunc(
        hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(x), x), Splat(kLow), Splat(kLow + kCodes - 1)));
  }
}

// Within the type's range, adding kRoundingShift leaves the nearest integer in the low byte.
template <DType kType>
HWY_INLINE auto RoundedBytes(VF x) {
  constexpr float kLow = kType == DType::s8 ? -128 : 0;
  // x86 gives the second argument for a NaN.
  if (kLow != 0 || !HWY_ARCH_X86) x = hn::IfThenZeroElse(hn::IsNaN(x), x);
  const VF shifted =
      hn::Add(hn::Min(hn::Max(x, Splat(kLow)), Splat(kLow + 255)), Splat(kRoundingShift));
  return hn::BitCast(StorageTag<kType>(),
                     hn::TruncateTo(StorageTag<DType::u8>(), hn::BitCast(DU(), shifted)));
}

template <Fn kFn, Cover kCover>
HWY_INLINE void ReduceLanes(const VF (&running)[kCover.size()], const Cursor& at,
                            const Place& place) {
  const Access<kCover, DType::f32, true> totals(at, place);
  const VF identity = Splat(static_cast<float>(identity_of(kFn).real));
  Repeat<kCover.rows>(PLAIT_EACH(r) {
    const int first = r * kCover.vectors;
    VF row[kCover.vectors];
    Repeat<kCover.vectors>(PLAIT_EACH(v) {
      row[v] = running[first + v];
      if constexpr (kCover.masked) row[v] = hn::IfThenElse(at.masks[v], row[v], identity);
    });
    float* total = totals.Address(first);
    hn::Store(Join<kFn>(Join<kFn, kCover.vectors>(row), hn::Load(DF(), total)), DF(), total);
  });
}

template <Fn kFn, Cover kCover>
HWY_INLINE void ReduceRows(const VF (&running)[kCover.size()], const Cursor& at,
                           const Place& place) {
  // Totals have room for whole blocks, and so a load never waits for a masked store.
  const Access<Cover{kCover.rows, kCover.vectors, false}, DType::f32, false> totals(at, place);
  Repeat<kCover.vectors>(PLAIT_EACH(v) {
    totals.Store(Join<kFn>(Join<kFn, kCover.rows, kCover.vectors>(running + v), totals.Load(v)), v);
  });
}

template <Stage::Spec kSpec, class First, class Second>
HWY_INLINE VF Step(VF running, int v, const First& first, const Second& second) {
  using Kind = Stage::Kind;
  if constexpr (kSpec.kind == Kind::load) {
    return first.Load(v);
  } else if constexpr (kSpec.kind == Kind::store && kSpec.fn == Fn::round) {
    first.Put(RoundedBytes<kSpec.dtype>(running), v);
    return running;
  } else if constexpr (kSpec.kind == Kind::store) {
    first.Store(running, v);
    return running;
  } else if constexpr (kSpec.kind == Kind::narrow) {
    return Narrowed<kSpec.dtype>(running);
  } else if constexpr (kSpec.kind == Kind::square) {
    return hn::Mul(running, running);
  } else {
    constexpr int kPlaces = places_of(kSpec);
    const VF x = kPlaces > 0 ? first.Load(v) : running, y = kPlaces > 1 ? second.Load(v) : running;
    const VF a = kSpec.position == 0 ? running : x, c = kSpec.position == 2 ? running : y;
    const VF b = kSpec.position == 0 ? x : kSpec.position == 1 ? running : y;
    constexpr Fn kFn = kSpec.fn;
    if constexpr (kSpec.kind == Kind::multiply_add) {
      return hn::MulAdd(a, b, c);
    } else if constexpr (kSpec.kind == Kind::leak) {
      return hn::IfThenElse(hn::Gt(a, hn::Zero(DF())), a, hn::Mul(a, b));
    } else if constexpr (kSpec.kind == Kind::bound && HWY_ARCH_X86) {
      return kFn == Fn::max ? hn::Max(b, a) : hn::Min(b, a);  // x86 gives `a` if it is NaN.
    } else {
      return Evaluate<kFn>(a, b, c);
    }
  }
}

// A stage's other arguments, at the block.
template <Stage::Spec kSpec, Cover kCover, int kIndex = 0>
HWY_INLINE auto Argument(const Place& place, const Cursor& at, bool has_room = false) {
  constexpr DType kType = kSpec.kind == Stage::Kind::narrow ? DType::f32 : kSpec.dtype;
  return Access<kCover, kType, (kSpec.splats >> kIndex & 1) != 0>(at, place, has_room);
}

// A costly stage is a loop over the block in memory, where its constants find registers.
constexpr bool is_costly(const Stage::Spec& spec) {
  const Fn fn = spec.fn;
  return spec.dtype == DType::f8_e4m3 || spec.dtype == DType::f8_e5m2 ||
         (is_transcendental(fn) && fn != Fn::exp) || fn == Fn::rem;
}

template <Stage::Spec kSpec, Cover kCover>
HWY_NOINLINE void RunCostly(Place place, const Cursor& at, float* HWY_RESTRICT block) {
  const auto first = Argument<kSpec, kCover>(place, at);
  HWY_UNROLL(1)
  for (int v = 0; v < kCover.size(); ++v, block += kLanes) {
    VF running = hn::Load(DF(), block);
    // Whatever the spare lanes hold must not send a function down its slow path.
    const auto tame = [&](VF x) HWY_ATTR {
      return kCover.masked ? hn::IfThenElse(at.masks[v % kCover.vectors], x, Splat(1.0f)) : x;
    };
    if constexpr (kSpec.kind != Stage::Kind::apply) {
      running = Step<kSpec>(running, v, first, first);
    } else {
      const VF a = tame(running), b = places_of(kSpec) > 0 ? tame(first.Load(v)) : a;
      running = kSpec.position == 0 ? Evaluate<kSpec.fn>(a, b, b) : Evaluate<kSpec.fn>(b, a, a);
    }
    hn::Store(running, DF(), block);
  }
}

template <Stage::Spec kSpec, Cover kCover>
HWY_INLINE void RunStage(const Arguments& arguments, const Cursor& at,
                         VF (&running)[kCover.size()]) {
  if constexpr (kSpec.kind == Stage::Kind::reduce_lanes) {
    ReduceLanes<kSpec.fn, kCover>(running, at, arguments.places[0]);
  } else if constexpr (kSpec.kind == Stage::Kind::reduce_rows) {
    ReduceRows<kSpec.fn, kCover>(running, at, arguments.places[0]);
  } else if constexpr (is_costly(kSpec)) {
    HWY_ALIGN float block[kCover.size() * kLanes];
    Repeat<kCover.size()>(PLAIT_EACH(v) { hn::Store(running[v], DF(), block + v * kLanes); });
    RunCostly<kSpec, kCover>(arguments.places[0], at, block);
    Repeat<kCover.size()>(PLAIT_EACH(v) { running[v] = hn::Load(DF(), block + v * kLanes); });
  } else {
    const auto first = Argument<kSpec, kCover, 0>(arguments.places[0], at, arguments.has_room);
    const auto second = Argument<kSpec, kCover, 1>(arguments.places[1], at);
    Repeat<kCover.size()>(
        PLAIT_EACH(v) { running[v] = Step<kSpec>(running[v], v, first, second); });
  }
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
