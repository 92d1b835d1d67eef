#include "backends/cpu/matmul/movers.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/matmul/micro_kernel.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul/movers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using matmul::ConstRows;
using matmul::Rows;
using matmul::Runs;

HWY_INLINE const float* floats(const std::byte* at) { return reinterpret_cast<const float*>(at); }
HWY_INLINE float* floats(std::byte* at) { return reinterpret_cast<float*>(at); }

// The first `count` lanes, or all of them. Masked moves are slow on some targets.
template <class D>
HWY_INLINE hn::Vec<D> load_some(D d, const hn::TFromD<D>* from, int64_t count) {
  return count >= static_cast<int64_t>(hn::Lanes(d)) ? hn::LoadU(d, from)
                                                     : hn::LoadN(d, from, count);
}

// Every other element, for `count` of them or a whole vector.
template <class D>
HWY_INLINE hn::Vec<D> load_even(D d, const hn::TFromD<D>* from, int64_t count) {
  const int64_t lanes = hn::Lanes(d), span = 2 * count - 1;
  const auto upper = span > lanes ? load_some(d, from + lanes, span - lanes) : hn::Zero(d);
  return hn::ConcatEven(d, upper, load_some(d, from, span));
}

// Runs of at most one vector, at a step of 1 or 2, as the lines of a small image are. They all take
// the same masks. Returns false for any others.
template <class D, class Store>
HWY_INLINE bool read_short_runs(D d, const Runs& runs, Rows out, const Store& store) {
  const int64_t lanes = hn::Lanes(d), length = runs.length, stride = runs.run_stride;
  constexpr bool kMasks = HWY_NATIVE_MASK || (HWY_TARGET == HWY_AVX2 && sizeof(hn::TFromD<D>) == 4);
  if (!kMasks || length > lanes || length == 0 || runs.element_stride < 1 ||
      runs.element_stride > 2) {
    return false;
  }
  const auto* from = reinterpret_cast<const hn::TFromD<D>*>(runs.base) + runs.first;
  const int64_t count = runs.runs, span = 2 * length - 1, upper = HWY_MAX(span - lanes, 0);
  if (runs.element_stride == 1) {
    for (int64_t r = 0; r < count; ++r) store(hn::LoadN(d, from + r * stride, length), out[r]);
    return true;
  }
  for (int64_t r = 0; r < count; ++r) {
    const auto* run = from + r * stride;
    store(hn::ConcatEven(d, hn::LoadN(d, run + (span - upper), upper), hn::LoadN(d, run, span)),
          out[r]);
  }
  return true;
}

template <DType kType>
void widen_runs(const Runs& runs, Rows out) {
  using Element = Storage<kType>;
  const int64_t length = runs.length, step = runs.element_stride;
  const auto store = [length](hn::Vec<StorageTag<kType>> run, std::byte* to)
                         HWY_ATTR { StoreFirst(ToF32<kType>(run), DF(), floats(to), length); };
  if (length < kLanes + step - 1 && read_short_runs(StorageTag<kType>(), runs, out, store)) return;
  if (step == 1) {
    // The fields are copied because a store might otherwise change them, for all the compiler
    // knows.
    const int64_t whole = length / kLanes * kLanes, rest = length - whole, stride = runs.run_stride;
    const Element* from = reinterpret_cast<const Element*>(runs.base) + runs.first;
    for (int64_t r = 0, count = runs.runs; r < count; ++r) {
      float* to = floats(out[r]);
      const Element* run = from + r * stride;
      HWY_UNROLL(1)
      for (int64_t i = 0; i < whole; i += kLanes) hn::StoreU(LoadF32<kType>(run + i), DF(), to + i);
      if (rest > 0) StoreFirst(LoadF32<kType>(run + whole, rest), DF(), to + whole, rest);
    }
    return;
  }
  for (int64_t r = 0; r < runs.runs; ++r) {
    const int64_t first = runs.first + r * runs.run_stride;
    const Element* from = reinterpret_cast<const Element*>(runs.base) + first;
    float* to = floats(out[r]);
    int64_t i = 0;
    if (kType == DType::bf16 && runs.in_pairs) {
      const bool upper = (first & 1) != 0;
      const auto* words = reinterpret_cast<const uint32_t*>(from - upper);
      for (; i + kLanes <= length; i += kLanes) {
        const auto pairs = hn::LoadU(DU(), words + i);
        const auto bits =
            upper ? hn::And(pairs, hn::Set(DU(), 0xFFFF0000)) : hn::ShiftLeft<16>(pairs);
        hn::StoreU(hn::BitCast(DF(), bits), DF(), to + i);
      }
    }
    for (; i < length; i += kLanes) {
      const int64_t count = std::min(kLanes, length - i);
      if (step == 2) {
        const auto even = load_even(StorageTag<kType>(), from + 2 * i, length - i);
        StoreFirst(ToF32<kType>(even), DF(), to + i, count);
      } else if constexpr (kType == DType::f32) {
        for (int64_t j = i; j < i + count; ++j) to[j] = from[j * step];
      } else {
        Element gathered[kLanes] = {};
        for (int64_t j = 0; j < count; ++j) gathered[j] = from[(i + j) * step];
        StoreFirst(LoadF32<kType>(gathered), DF(), to + i, count);
      }
    }
  }
}

// 4-bit types have a vector path for runs that start on a byte; s64 has none.
template <DType kType>
void widen_odd_runs(const Runs& runs, Rows out) {
  const int64_t length = runs.length, step = runs.element_stride;
  for (int64_t r = 0; r < runs.runs; ++r) {
    const int64_t first = runs.first + r * runs.run_stride;
    float* to = floats(out[r]);
    int64_t i = 0;
    if constexpr (bits_of(kType) == 4) {
      const std::byte* from = runs.base + (first >> 1);
      HWY_UNROLL(2)
      for (const int64_t end = step == 1 && first % 2 == 0 ? length : 0; i + kLanes <= end;
           i += kLanes) {
        hn::StoreU(LoadNibblesF32<kType>(from + (i >> 1)), DF(), to + i);
      }
    }
    for (; i < length; ++i)
      to[i] = static_cast<float>(load_real(runs.base, kType, first + i * step));
  }
}

template <class Element, Element kFlippedBits>
void copy_runs(const Runs& runs, Rows out) {
  const hn::ScalableTag<Element> d;
  const int64_t lanes = hn::Lanes(d), length = runs.length, step = runs.element_stride;
  const auto store = [d, length](hn::Vec<decltype(d)> run, std::byte* to) HWY_ATTR {
    StoreFirst(hn::Xor(run, hn::Set(d, kFlippedBits)), d, reinterpret_cast<Element*>(to), length);
  };
  if (read_short_runs(d, runs, out, store)) return;
  const Element* start = reinterpret_cast<const Element*>(runs.base) + runs.first;
  for (int64_t r = 0, count = runs.runs, stride = runs.run_stride; r < count; ++r) {
    const Element* from = start + r * stride;
    auto* to = reinterpret_cast<Element*>(out[r]);
    if (step == 1) {
      for (int64_t i = 0; i < length; i += lanes) {
        const auto value = hn::Xor(load_some(d, from + i, length - i), hn::Set(d, kFlippedBits));
        StoreFirst(value, d, to + i, length - i);
      }
    } else if (step == 2) {
      for (int64_t i = 0; i < length; i += lanes) {
        const auto even = load_even(d, from + 2 * i, length - i);
        StoreFirst(hn::Xor(even, hn::Set(d, kFlippedBits)), d, to + i, length - i);
      }
    } else {
      for (int64_t i = 0; i < length; ++i) to[i] = from[i * step] ^ kFlippedBits;
    }
  }
}

matmul::ReadRuns reader(DType from, DType to) {
  if (from != to && to == DType::u8) return copy_runs<uint8_t, 0x80>;
  if (to != DType::f32) return bits_of(to) == 8 ? copy_runs<uint8_t, 0> : copy_runs<uint16_t, 0>;
  switch (from) {
#define PLAIT_CASE(type, function) \
  case DType::type:                \
    return function<DType::type>;
    PLAIT_CASE(f32, widen_runs)
    PLAIT_CASE(bf16, widen_runs)
    PLAIT_CASE(f16, widen_runs)
    PLAIT_CASE(f8_e4m3, widen_runs)
    PLAIT_CASE(f8_e5m2, widen_runs)
    PLAIT_CASE(s64, widen_odd_runs)
    PLAIT_CASE(s32, widen_runs)
    PLAIT_CASE(s8, widen_runs)
    PLAIT_CASE(u8, widen_runs)
    PLAIT_CASE(s4, widen_odd_runs)
    PLAIT_CASE(u4, widen_odd_runs)
    PLAIT_CASE(boolean, widen_runs)
#undef PLAIT_CASE
  }
  return nullptr;
}

template <DType kType>
HWY_INLINE VF load_whole(const std::byte* base, int64_t element) {
  if constexpr (bits_of(kType) == 4) {
    return LoadNibblesF32<kType>(base + (element >> 1));
  } else {
    return LoadF32<kType>(base + element);
  }
}

template <DType kType>
void dequantise(const Runs& runs, const matmul::GroupScales& groups, Rows out) {
  const DF d;
  const int64_t length = runs.length, group = groups.group;
  const std::byte* base = runs.base;
  // Whole vectors are scaled on their way in. Anything else is widened first, and then scaled.
  const bool direct = runs.element_stride == 1 && (runs.first | runs.run_stride) % 2 == 0 &&
                      length % kLanes == 0 &&
                      (group == 1 || (group | groups.skipped) % kLanes == 0);
  if (!direct) reader(kType, DType::f32)(runs, out);
  for (int64_t r = 0; r < runs.runs; ++r) {
    float* row = floats(out[r]);
    const int64_t first = runs.first + r * runs.run_stride;
    const float* scales = floats(groups.scales[r]);
    const float* zero_points = floats(groups.zero_points[r]);
    const auto scale_part = [&](int64_t i, int64_t count, VF zero_point, VF scale) HWY_ATTR {
      const VF value = direct ? load_whole<kType>(base, first + i) : load_some(d, row + i, count);
      StoreFirst(hn::Mul(hn::Sub(value, zero_point), scale), d, row + i, count);
    };
    for (int64_t i = 0; group == 1 && i < length; i += kLanes) {
      scale_part(i, length - i, load_some(d, zero_points + i, length - i),
                 load_some(d, scales + i, length - i));
    }
    for (int64_t start = -groups.skipped; group > 1 && start < length; start += group) {
      const VF scale = hn::Set(d, *scales++), zero_point = hn::Set(d, *zero_points++);
      const int64_t end = std::min(start + group, length);
      int64_t i = std::max<int64_t>(start, 0);
      for (; direct && i < end; i += kLanes) scale_part(i, kLanes, zero_point, scale);
      for (; i < end; i += kLanes) scale_part(i, end - i, zero_point, scale);
    }
  }
}

matmul::Dequantise dequantiser(DType from) {
  switch (from) {
    case DType::f8_e4m3:
      return dequantise<DType::f8_e4m3>;
    case DType::f8_e5m2:
      return dequantise<DType::f8_e5m2>;
    case DType::s8:
      return dequantise<DType::s8>;
    case DType::u8:
      return dequantise<DType::u8>;
    case DType::s4:
      return dequantise<DType::s4>;
    default:
      return dequantise<DType::u4>;
  }
}

void transpose(ConstRows in, int64_t rows, int64_t words, Rows out, int64_t columns) {
  const DF d;
  for (int64_t r = 0; r < columns; r += kLanes) {
    const int64_t height = rows - r;
    for (int64_t w = 0; w < words; w += kLanes) {
      const int64_t width = words - w;
      const std::byte* from = in[r] + w * sizeof(float);
      std::byte* to = out[w] + r * sizeof(float);
      VF block[kLanes];
      if (height >= kLanes && width >= kLanes) {
        HWY_UNROLL(16)
        for (int64_t i = 0; i < kLanes; ++i, from += in.stride)
          block[i] = hn::LoadU(d, floats(from));
        TransposeBlock(block);
        HWY_UNROLL(16)
        for (int64_t i = 0; i < kLanes; ++i, to += out.stride) hn::StoreU(block[i], d, floats(to));
        continue;
      }
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kLanes; ++i) {
        block[i] = i < height ? load_some(d, floats(from + i * in.stride), width) : hn::Zero(d);
      }
      TransposeBlock(block);
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kLanes; ++i) {
        if (i < width) StoreFirst(block[i], d, floats(to + i * out.stride), columns - r);
      }
    }
  }
}

template <class Element>
HWY_INLINE void interleave_rows(ConstRows in, int64_t rows, int64_t length, Rows out) {
  constexpr int kGroup = matmul::kWordBytes / sizeof(Element);
  const hn::Rebind<Element, DU> narrow;
  for (int64_t r = 0; r < rows; r += kGroup) {
    auto* to = reinterpret_cast<uint32_t*>(out[r / kGroup]);
    int64_t i = 0;
    if constexpr (kGroup == 2) {
      const hn::ScalableTag<Element> d;
      const auto *even = reinterpret_cast<const Element*>(in[r]),
                 *odd = reinterpret_cast<const Element*>(in[r + 1]);
      for (const int64_t end = r + 1 < rows ? length : 0; i + 2 * kLanes <= end; i += 2 * kLanes) {
        const auto a = hn::LoadU(d, even + i), b = hn::LoadU(d, odd + i);
        hn::StoreU(hn::BitCast(DU(), hn::InterleaveWholeLower(d, a, b)), DU(), to + i);
        hn::StoreU(hn::BitCast(DU(), hn::InterleaveWholeUpper(d, a, b)), DU(), to + i + kLanes);
      }
    }
    for (; i < length; i += kLanes) {
      auto words = hn::Zero(DU());
      HWY_UNROLL(4)
      for (int g = 0; g < kGroup; ++g) {
        if (g > 0 && r + g >= rows) break;
        const auto part =
            load_some(narrow, reinterpret_cast<const Element*>(in[r + g]) + i, length - i);
        if constexpr (kGroup == 1) {
          words = part;
        } else {
          words = hn::Or(words, hn::ShiftLeftSame(hn::PromoteTo(DU(), part), g * 32 / kGroup));
        }
      }
      hn::StoreU(words, DU(), to + i);
    }
  }
}

void interleave(ConstRows in, int64_t rows, int64_t length, int group, Rows out) {
  if (group == 1) return interleave_rows<uint32_t>(in, rows, length, out);
  if (group == 2) return interleave_rows<uint16_t>(in, rows, length, out);
  interleave_rows<uint8_t>(in, rows, length, out);
}

template <class D>
HWY_INLINE void spread_rows(D d, ConstRows in, int64_t rows, int64_t words, Rows out) {
  constexpr int64_t kSpread = hn::MaxLanes(D());
  const int64_t padded_rows = (rows * kSpread + kLanes - 1) / kLanes * kLanes / kSpread;
  for (int64_t r = 0; r < padded_rows; ++r) {
    std::byte* to = out.data + r * kSpread * sizeof(float);
    const float* from = floats(in[std::min(r, rows - 1)]);
    int64_t w = 0;
    HWY_UNROLL(4)
    for (; w + kSpread <= words; w += kSpread, to += out.stride)
      hn::StoreU(hn::LoadU(d, from + w), d, floats(to));
    if (w < words) hn::StoreU(hn::LoadN(d, from + w, words - w), d, floats(to));
  }
}

void spread(ConstRows in, int64_t rows, int64_t words, int spread, Rows out) {
  if (spread == 4) return spread_rows(hn::Full128<float>(), in, rows, words, out);
  spread_rows(DF(), in, rows, words, out);
}

void fold(ConstRows in, int64_t rows, int64_t indices, int spread, Rows out) {
  const DF d;
  const hn::Full128<float> quad;
  const int64_t indices_per_vector = kLanes / spread;
  for (int64_t r = 0; r < rows; r += 4) {
    const float* from[4];
    for (int64_t i = 0; i < 4; ++i) from[i] = floats(in[std::min(r + i, rows - 1)]);
    for (int64_t index = 0, at = 0; index < indices; index += indices_per_vector, at += kLanes) {
      HWY_ALIGN float sums[kLanes];
      hn::Store(JoinQuads<Fn::add>(hn::LoadU(d, from[0] + at), hn::LoadU(d, from[1] + at),
                                   hn::LoadU(d, from[2] + at), hn::LoadU(d, from[3] + at)),
                d, sums);
      if (spread == 4) {
        HWY_UNROLL(4)
        for (int64_t b = 0; b < kLanes / 4; ++b) {
          if (index + b < indices)
            hn::StoreU(hn::Load(quad, sums + 4 * b), quad, floats(out[index + b]) + r);
        }
        continue;
      }
      auto total = hn::Load(quad, sums);
      for (int64_t b = 1; b < kLanes / 4; ++b) total = hn::Add(total, hn::Load(quad, sums + 4 * b));
      hn::StoreU(total, quad, floats(out[index]) + r);
    }
  }
}

}  // namespace

const matmul::Movers& matmul_movers() {
  static constexpr matmul::Movers kMovers{reader, dequantiser, transpose, interleave, spread, fold};
  return kMovers;
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const plait::cpu::matmul::Movers& plait::cpu::matmul::movers_of(Isa isa) {
  return PLAIT_DISPATCH(isa, matmul_movers)();
}
#endif
