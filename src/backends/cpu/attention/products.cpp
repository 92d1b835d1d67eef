// The matrix products of attention, on register tiles.
#include <algorithm>

#include "backends/cpu/attention/primitives.hpp"
#include "backends/cpu/kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/products.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using namespace attention;

// 6 x 4 sums, 4 vectors of b and a broadcast take 29 of 32 registers; 6 x 2 take 15 of 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int kStreamRows = 4;

template <DType kType>
struct Reals {
  static constexpr int64_t kVectorBytes = bytes_of(kType, kLanes);
  static HWY_INLINE VF Load(const std::byte* from) { return LoadF32<kType>(from); }
  static HWY_INLINE VF MulAdd(VF a, VF b, VF sum) { return hn::MulAdd(a, b, sum); }
};

// Each lane holds two bf16 values. Highway emulates the dot product where it is not native.
struct Pairs {
  static constexpr int64_t kVectorBytes = kLanes * 4;
  static HWY_INLINE VF Load(const std::byte* from) {
    const hn::Repartition<uint8_t, DF> bytes;
    return hn::BitCast(DF(), hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
  }
  static HWY_INLINE VF MulAdd(VF a, VF b, VF sum) {
    const hn::Repartition<hwy::bfloat16_t, DF> halves;
    VF odd = hn::Zero(DF());
    sum = hn::ReorderWidenMulAccumulate(DF(), hn::BitCast(halves, a), hn::BitCast(halves, b), sum,
                                        odd);
    return hn::RearrangeToOddPlusEven(sum, odd);
  }
};

// The cache lines that this many vectors take.
template <class Kind>
constexpr int LinesOf(int vectors) {
  return (vectors * Kind::kVectorBytes + 63) / 64;
}

HWY_INLINE VF BroadcastWord(const std::byte* from) {
  float word;
  std::memcpy(&word, from, sizeof word);
  return hn::Set(DF(), word);
}

template <int kRows, int kVectors, class Combine>
HWY_INLINE void Write(const VF (&sums)[kRows][kVectors], float* c, int64_t stride,
                      const Combine& combine) {
  HWY_UNROLL(8)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      float* to = c + r * stride + v * kLanes;
      hn::StoreU(combine(sums[r][v], to, v), DF(), to);
    }
  }
}

// Computes `c.rows` rows, a multiple of kRows, of a strip that is kVectors wide.
template <class Kind, bool kStreams, int kRows, int kVectors>
HWY_NOINLINE void MultiplyStrip(const Factor& a, const Factor& b, int64_t depth, const Tile& c,
                                const Finish& finish, Lookahead& ahead) {
  const DF d;
  const int64_t a_row = a.row_bytes, a_step = a.column_bytes, b_step = b.row_bytes;
  int countdown = ahead.countdown;
  for (int64_t row = 0; row < c.rows; row += kRows) {
    VF sums[kRows][kVectors];
    HWY_UNROLL(32)
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(d);
    const auto* from_a = static_cast<const std::byte*>(a.data) + row * a_row;
    const auto* from_a3 = from_a + (kRows > 3 ? 3 * a_row : 0);
    const auto* from_b = static_cast<const std::byte*>(b.data);
    const auto add_one_depth = [&]() HWY_ATTR __attribute__((always_inline)) {
      VF columns[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) columns[v] = Kind::Load(from_b + v * Kind::kVectorBytes);
      HWY_UNROLL(8)
      for (int r = 0; r < kRows; ++r) {
        const VF word = BroadcastWord((r < 3 ? from_a : from_a3) + r % 3 * a_row);
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) sums[r][v] = Kind::MulAdd(word, columns[v], sums[r][v]);
      }
      from_a += a_step, from_a3 += a_step, from_b += b_step;
      // Left to itself, the compiler chains an addition for each row.
      if constexpr (kRows > 3) asm("" : "+r"(from_a), "+r"(from_a3));
    };
    HWY_UNROLL(1)
    for (int64_t left = depth; left > 0; --left) {
      ahead.step<kStreams ? LinesOf<Kind>(kVectors) : 1>(countdown);
      add_one_depth();
      if constexpr (!kStreams) {
        if (--left == 0) break;
        add_one_depth();
      }
    }
    if (finish.kind == Finish::store) {
      Write(sums, c.row(row), c.stride, [](VF sum, const float*, int) HWY_ATTR { return sum; });
    } else {
      const bool adds = finish.kind == Finish::add;
      VF scales[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        scales[v] = adds ? hn::Set(d, finish.scale) : hn::LoadU(d, finish.lane_scales + v * kLanes);
      }
      if (adds) {
        Write(sums, c.row(row), c.stride, [&](VF sum, const float* old, int) HWY_ATTR {
          return hn::MulAdd(sum, scales[0], hn::LoadU(d, old));
        });
      } else {
        Write(sums, c.row(row), c.stride, [&](VF sum, const float* old, int v) HWY_ATTR {
          return hn::MulAdd(hn::LoadU(d, old), scales[v], sum);
        });
      }
    }
  }
  ahead.countdown = countdown;
}

template <class Kind, bool kStreams, size_t... kIndex>
HWY_INLINE Multiply StripFor(int64_t rows, int64_t vectors, std::index_sequence<kIndex...>) {
  static constexpr Multiply kStrips[] = {
      MultiplyStrip<Kind, kStreams, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
  return kStrips[(rows - 1) * kTileVectors + vectors - 1];
}

template <class Kind, bool kStreams>
void MultiplyTiles(const Factor& a, const Factor& b, int64_t depth, const Tile& c,
                   const Finish& finish, Lookahead& ahead) {
  constexpr int64_t kRows = kStreams ? kStreamRows : kTileRows;
  // A thin last tile or strip has too few sums to hide the latency, so the last two share evenly.
  const int64_t tail = c.rows % kRows == 0 ? 0 : std::min(c.rows, c.rows % kRows + kRows);
  const int64_t last = tail > kRows ? tail / 2 : tail;
  for (int64_t vector = 0, left = (c.lanes + kLanes - 1) / kLanes; left > 0;) {
    const int64_t width = left == kTileVectors + 1 ? (left + 1) / 2 : HWY_MIN(left, kTileVectors);
    const Factor strip{static_cast<const std::byte*>(b.data) + vector * Kind::kVectorBytes,
                       b.row_bytes};
    Finish ending = finish;
    if (finish.lane_scales) ending.lane_scales += vector * kLanes;
    const auto run = [&](int64_t first, int64_t rows) {
      if (rows == 0) return;
      StripFor<Kind, kStreams>(std::min(rows, kRows), width,
                               std::make_index_sequence<kRows * kTileVectors>())(
          a.from(first), strip, depth, {c.row(first) + vector * kLanes, c.stride, rows, 0}, ending,
          ahead);
    };
    run(0, c.rows - tail);
    run(c.rows - tail, tail - last);
    run(c.rows - last, last);
    vector += width, left -= width;
  }
}

// The sums of neighbouring lanes: those of a, then those of b.
HWY_INLINE VF AddNeighbours(VF a, VF b) {
  return hn::Add(hn::ConcatEven(DF(), b, a), hn::ConcatOdd(DF(), b, a));
}

// kRows x kKeys dot products at a time fill half of the registers.
constexpr int kKeys = kTileVectors;

template <class Kind, int kRows>
HWY_NOINLINE void DotRows(const Factor& a, const Factor& b, int64_t vectors, const Tile& c,
                          const Finish& finish, Lookahead& ahead) {
  const DF d;
  constexpr int kParts = kLanes / kKeys;
  int countdown = ahead.countdown;

  for (int64_t first = 0; first < c.lanes; first += kLanes) {
    VF parts[kRows][kParts];
    HWY_UNROLL(1)
    for (int part = 0; part < kParts; ++part) {
      const std::byte* keys[kKeys];
      VF sums[kRows][kKeys];
      HWY_UNROLL(4)
      for (int k = 0; k < kKeys; ++k) {
        const int64_t key = std::min(first + part * kKeys + k, c.lanes - 1);
        keys[k] = static_cast<const std::byte*>(b.data) + key * b.row_bytes;
        HWY_UNROLL(4)
        for (int r = 0; r < kRows; ++r) sums[r][k] = hn::Zero(d);
      }
      HWY_UNROLL(1)
      for (int64_t v = 0; v < vectors; ++v) {
        ahead.step<LinesOf<Kind>(kKeys)>(countdown);
        VF values[kKeys];
        HWY_UNROLL(4)
        for (int k = 0; k < kKeys; ++k) {
          values[k] = Kind::Load(keys[k] + v * Kind::kVectorBytes);
        }
        HWY_UNROLL(4)
        for (int r = 0; r < kRows; ++r) {
          const VF query = hn::LoadU(d, static_cast<const float*>(a.from(r).data) + v * kLanes);
          HWY_UNROLL(4)
          for (int k = 0; k < kKeys; ++k) sums[r][k] = Kind::MulAdd(query, values[k], sums[r][k]);
        }
      }
      HWY_UNROLL(4)
      for (int r = 0; r < kRows; ++r) {
        VF folded = AddNeighbours(sums[r][0], sums[r][1]);
        if constexpr (kKeys == 4) {
          folded = AddNeighbours(folded, AddNeighbours(sums[r][kKeys - 2], sums[r][kKeys - 1]));
        }
        parts[r][part] = folded;
      }
    }
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      VF sum = parts[r][0];
      if constexpr (kParts >= 2) sum = AddNeighbours(sum, parts[r][1]);
      if constexpr (kParts == 4) sum = AddNeighbours(sum, AddNeighbours(parts[r][2], parts[r][3]));
      float* to = c.row(r) + first;
      if (finish.kind == Finish::add) {
        sum = hn::MulAdd(sum, hn::Set(d, finish.scale), hn::LoadU(d, to));
      }
      hn::StoreU(sum, d, to);
    }
  }
  ahead.countdown = countdown;
}

template <class Kind>
void Dots(const Factor& a, const Factor& b, int64_t depth, const Tile& c, const Finish& finish,
          Lookahead& ahead) {
  static constexpr Multiply kByRows[] = {DotRows<Kind, 1>, DotRows<Kind, 2>, DotRows<Kind, 3>,
                                         DotRows<Kind, 4>};
  for (int64_t row = 0; row < c.rows; row += 4) {
    const int64_t rows = std::min<int64_t>(4, c.rows - row);
    kByRows[rows - 1](a.from(row), b, (depth + kLanes - 1) / kLanes, c.part(row, rows), finish,
                      ahead);
  }
}

using F32 = Reals<DType::f32>;
using BF16 = Reals<DType::bf16>;
using F16 = Reals<DType::f16>;

constexpr Products kProducts = {
    .lanes = kLanes,
    .multiply = MultiplyTiles<F32, false>,
    .multiply_pairs = MultiplyTiles<Pairs, false>,
    .stream = {MultiplyTiles<F32, true>, MultiplyTiles<BF16, true>, MultiplyTiles<F16, true>},
    .dots = {Dots<F32>, Dots<BF16>, Dots<F16>},
    .dots_of_pairs = Dots<Pairs>,
};

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::attention {

const Products& products_for(Isa isa) { return *PLAIT_DISPATCH(isa, kProducts); }

}  // namespace plait::cpu::attention
#endif
