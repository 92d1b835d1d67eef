// What happens to a tile of scores between the products: masks, softmax and their gradients.
#include <algorithm>
#include <cmath>

#include "backends/cpu/attention/primitives.hpp"
#include "backends/cpu/kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/score_ops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/attention/pairs-inl.hpp"
#include "backends/cpu/kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using namespace attention;

constexpr float kLog2E = 1.44269504f;

// 2^x, where the caller has subnormal results flushed to zero.
template <bool kCoarse = false>
HWY_INLINE VF Power(VF x) {
  return Exp2<kCoarse, true>(HWY_TARGET <= HWY_AVX3 ? x : AtMost(x, 128));
}

// Replaces each vector by change(vector, its offset in the tile, its lane).
template <class Change>
HWY_INLINE void Update(const Tile& tile, const Change& change) {
  const auto [data, stride, rows, lanes] = tile;
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t lane = 0; lane < lanes; lane += kLanes) {
      const int64_t at = r * stride + lane;
      hn::StoreU(change(hn::LoadU(DF(), data + at), at, lane), DF(), data + at);
    }
  }
}

void Scale(const Tile& tile, float scale) {
  Update(tile, [=](VF x, int64_t, int64_t) HWY_ATTR { return hn::Mul(x, Splat(scale)); });
}

void ScaleLanes(const Tile& tile, const float* scales) {
  Update(tile, [=](VF x, int64_t, int64_t lane)
                   HWY_ATTR { return hn::Mul(x, hn::LoadU(DF(), scales + lane)); });
}

void TanhOfScaled(const Tile& tile, float scale) {
  Update(tile, [=](VF x, int64_t, int64_t) HWY_ATTR { return Tanh(hn::Mul(x, Splat(scale))); });
}

void QuantiseScaled(const Tile& tile, float scale, float lowest, float highest) {
  Update(tile, [=](VF x, int64_t, int64_t) HWY_ATTR {
    const VF level = hn::Clamp(hn::Round(hn::Mul(x, Splat(scale))), Splat(lowest), Splat(highest));
    return hn::IfThenZeroElse(hn::IsNaN(x), level);
  });
}

void AddToScaled(const Tile& tile, float scale, const float* other) {
  Update(tile, [=](VF x, int64_t at, int64_t)
                   HWY_ATTR { return hn::MulAdd(x, Splat(scale), hn::LoadU(DF(), other + at)); });
}

void AddScaled(const Tile& tile, const Tile& other, float scale) {
  for (int64_t r = 0; r < tile.rows; ++r) {
    Update(tile.part(r, 1), [scale, row = other.row(r)](VF x, int64_t at, int64_t) HWY_ATTR {
      return hn::MulAdd(hn::LoadU(DF(), row + at), Splat(scale), x);
    });
  }
}

void MaskScaled(const Tile& tile, float scale, const float* conditions, bool keep, float fill,
                bool add_fill) {
  Update(tile, [=](VF x, int64_t at, int64_t) HWY_ATTR {
    const auto unset = hn::Eq(hn::LoadU(DF(), conditions + at), Splat(0));
    const VF kept = hn::Mul(x, Splat(scale));
    const VF filled = add_fill ? hn::Add(kept, Splat(fill)) : Splat(fill);
    return keep ? hn::IfThenElse(unset, filled, kept) : hn::IfThenElse(unset, kept, filled);
  });
}

void Clip(const Tile& tile, int32_t first_key, const int32_t* begin, const int32_t* end, float fill,
          bool add_fill) {
  const DI di;
  const auto [data, stride, rows, lanes] = tile;
  for (int64_t lane = 0; lane < lanes; lane += kLanes) {
    const auto lower = hn::LoadU(di, begin + lane), upper = hn::LoadU(di, end + lane);
    const auto clip_rows = [&](int64_t from, int64_t to) HWY_ATTR {
      auto key = hn::Set(di, static_cast<int32_t>(first_key + from));
      for (int64_t r = from; r < to; ++r, key = hn::Add(key, hn::Set(di, 1))) {
        float* at = data + r * stride + lane;
        const VF x = hn::LoadU(DF(), at);
        const auto inside =
            hn::RebindMask(DF(), hn::AndNot(hn::Lt(key, lower), hn::Lt(key, upper)));
        hn::StoreU(hn::IfThenElse(inside, x, add_fill ? hn::Add(x, Splat(fill)) : Splat(fill)),
                   DF(), at);
      }
    };
    // The rows that every lane keeps are left alone.
    const int64_t head = std::clamp<int64_t>(hn::ReduceMax(di, lower) - first_key, 0, rows);
    clip_rows(0, head);
    clip_rows(std::clamp<int64_t>(hn::ReduceMin(di, upper) - first_key, head, rows), rows);
  }
}

struct Shift {
  VF maximum, rescale;
  VF subtrahend;  // The maximum in the units of the unscaled scores.
};

// A query that has seen only -inf subtracts 0, so that its weights are 0 and not NaN.
HWY_INLINE Shift ShiftFor(VF old_maximum, VF tile_maximum, float scale) {
  const auto finite = [](VF x)
                          HWY_ATTR { return hn::IfThenZeroElse(hn::Eq(x, Splat(-INFINITY)), x); };
  const VF scaled = hn::Mul(tile_maximum, Splat(scale)), maximum = hn::Max(old_maximum, scaled);
  // Scaling there and back can miss by a last place, which is vast when a mask's fill is the
  // maximum.
  const VF earlier = hn::Max(tile_maximum, hn::Mul(old_maximum, Splat(1 / scale)));
  return {maximum, Power(hn::Mul(hn::Sub(old_maximum, finite(maximum)), Splat(kLog2E))),
          finite(hn::IfThenElse(hn::Lt(scaled, old_maximum), earlier, tile_maximum))};
}

// Up to this size, multiplying a shift separately from the scores costs no accuracy that matters.
HWY_INLINE bool IsModerate(VF x) { return hn::AllTrue(DF(), hn::Lt(hn::Abs(x), Splat(1000))); }

// Raises the running maxima to the tile's, and gives what is to be taken from each scaled score.
template <int kVectors>
HWY_INLINE void FindShifts(const Tile& scores, float scale, const Running& running,
                           VF (&shift)[kVectors]) {
  const DF d;
  const auto [data, stride, rows, lanes] = scores;
  VF other[kVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    shift[v] = other[v] = hn::LoadU(d, data + (rows - 1) * stride + v * kLanes);
  }
  for (int64_t r = 0; r + 1 < rows; r += 2) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      shift[v] = hn::Max(shift[v], hn::LoadU(d, data + r * stride + v * kLanes));
      other[v] = hn::Max(other[v], hn::LoadU(d, data + (r + 1) * stride + v * kLanes));
    }
  }
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    const Shift next =
        ShiftFor(hn::LoadU(d, running.maximum + v * kLanes), hn::Max(shift[v], other[v]), scale);
    hn::StoreU(next.maximum, d, running.maximum + v * kLanes);
    hn::StoreU(next.rescale, d, running.rescale + v * kLanes);
    shift[v] = hn::IfThenElseZero(hn::FirstN(d, lanes - v * kLanes),
                                  hn::Mul(next.subtrahend, Splat(scale)));
    if (IsModerate(shift[v])) continue;
    shift[v] = hn::Zero(d);
    for (float *at = data + v * kLanes, *end = at + rows * stride; at < end; at += stride) {
      hn::StoreU(hn::Sub(hn::LoadU(d, at), next.subtrahend), d, at);
    }
  }
}

template <bool kCoarse, bool kPaired, int kVectors>
HWY_INLINE bool ExponentiateVectors(const Tile& scores, float scale, const Running& running,
                                    bool hopeful) {
  const DF d;
  const auto [data, stride, rows, lanes] = scores;
  // The lanes past the queries hold anything, and must not sway a decision.
  const auto real = [&, lanes = lanes](VF x, int v) HWY_ATTR {
    return hn::IfThenElseZero(hn::FirstN(d, lanes - v * kLanes), x);
  };
  VF shift[kVectors], sum[kVectors];
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    shift[v] = real(hn::LoadU(d, running.maximum + v * kLanes), v);
    hopeful = hopeful && IsModerate(shift[v]);
    hn::StoreU(Splat(1), d, running.rescale + v * kLanes);
  }
  if (!hopeful) FindShifts(scores, scale, running, shift);
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v)
    shift[v] = hn::Mul(shift[v], Splat(kLog2E)), sum[v] = hn::Zero(d);

  const VF to_base_two = Splat(scale * kLog2E);
  const auto weight = [&](const float* row, int v) HWY_ATTR {
    const VF result =
        Power<kCoarse>(hn::MulSub(hn::LoadU(d, row + v * kLanes), to_base_two, shift[v]));
    sum[v] = hn::Add(sum[v], result);
    return result;
  };
  float* to = data;
  for (int64_t r = 0; r < rows; r += kPaired ? 2 : 1, to += stride) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      VF result = weight(data + r * stride, v);
      if constexpr (kPaired) {
        result = PairUp(result, r + 1 < rows ? weight(data + (r + 1) * stride, v) : hn::Zero(d));
      }
      hn::StoreU(result, d, to + v * kLanes);
    }
  }
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    if (hopeful && !hn::AllTrue(d, hn::Lt(real(sum[v], v), Splat(0x1p30f)))) return false;
  }
  HWY_UNROLL(4)
  for (int v = 0; v < kVectors; ++v) {
    float* total = running.sum + v * kLanes;
    const VF rescale = hn::LoadU(d, running.rescale + v * kLanes);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, total), rescale, sum[v]), d, total);
  }
  return true;
}

template <bool kCoarse, bool kPaired>
bool ExponentiateLanes(const Tile& scores, float scale, const Running& running, bool hopeful) {
  static_assert(kBlockVectors == 4);
  switch ((scores.lanes + kLanes - 1) / kLanes) {
    case 1:
      return ExponentiateVectors<kCoarse, kPaired, 1>(scores, scale, running, hopeful);
    case 2:
      return ExponentiateVectors<kCoarse, kPaired, 2>(scores, scale, running, hopeful);
    case 3:
      return ExponentiateVectors<kCoarse, kPaired, 3>(scores, scale, running, hopeful);
    default:
      return ExponentiateVectors<kCoarse, kPaired, 4>(scores, scale, running, hopeful);
  }
}

void ExponentiateRows(const Tile& scores, float scale, const Running& running) {
  const DF d;
  const int64_t last = (scores.lanes - 1) / kLanes * kLanes;
  const auto valid = hn::FirstN(d, scores.lanes - last);
  for (int64_t r = 0; r < scores.rows; ++r) {
    float* row = scores.row(r);
    VF highest = hn::IfThenElse(valid, hn::LoadU(d, row + last), Splat(-INFINITY));
    hn::StoreU(highest, d, row + last);
    for (int64_t i = 0; i < last; i += kLanes) highest = hn::Max(highest, hn::LoadU(d, row + i));
    const Shift next = ShiftFor(Splat(running.maximum[r]), hn::MaxOfLanes(d, highest), scale);
    VF sum = hn::Zero(d);
    for (int64_t i = 0; i <= last; i += kLanes) {
      const VF x = hn::Sub(hn::LoadU(d, row + i), next.subtrahend);
      const VF weight = Power(hn::Mul(x, Splat(scale * kLog2E)));
      sum = hn::Add(sum, weight);
      hn::StoreU(weight, d, row + i);
    }
    running.maximum[r] = hn::GetLane(next.maximum);
    running.rescale[r] = hn::GetLane(next.rescale);
    running.sum[r] = running.sum[r] * running.rescale[r] + hn::ReduceSum(d, sum);
  }
}

void Probabilities(const Tile& tile, float scale, const float* lse) {
  Update(tile, [=](VF x, int64_t, int64_t lane) HWY_ATTR {
    // The product is rounded as it was for the log-sum-exp, so that a vast score cancels.
    const VF shifted = hn::Sub(hn::Mul(x, Splat(scale)), hn::LoadU(DF(), lse + lane));
    return Power(hn::Mul(shifted, Splat(kLog2E)));
  });
}

void ScoreGradient(const Tile& tile, float scale, const float* p, const float* delta,
                   float result_scale) {
  Update(tile, [=](VF x, int64_t at, int64_t lane) HWY_ATTR {
    const VF centred = hn::MulSub(x, Splat(scale), hn::LoadU(DF(), delta + lane));
    return hn::Mul(hn::Mul(centred, hn::LoadU(DF(), p + at)), Splat(result_scale));
  });
}

// Philox 4x32-10, as philox_word defines it, with one counter in each lane.
void Draw(const RandomStream& stream, uint64_t first_group, int64_t groups, uint8_t* above) {
  const DU d;
  using VU = hn::Vec<DU>;
  const auto word = [&](uint64_t bits) HWY_ATTR { return hn::Set(d, static_cast<uint32_t>(bits)); };
  const auto multiply = [&](VU x, uint32_t by, VU& high) HWY_ATTR {
    const VU even = hn::BitCast(d, hn::MulEven(x, word(by)));
    const VU odd = hn::BitCast(d, hn::MulOdd(x, word(by)));
    high = hn::InterleaveOdd(d, even, odd);
    return hn::InterleaveEven(d, even, odd);
  };
  for (int64_t group = 0; group < groups; group += kLanes) {
    const uint64_t index = (first_group + group) * 4;
    const VU low = hn::Add(word(index), hn::ShiftLeft<2>(hn::Iota(d, 0)));
    const VU carry = hn::VecFromMask(d, hn::Lt(low, word(index)));
    VU c[4] = {word(stream.offset), word(stream.offset >> 32), low,
               hn::Sub(word(index >> 32), carry)};
    HWY_UNROLL(10)
    for (uint64_t round = 0; round < 10; ++round) {
      VU first_high, second_high;
      const VU first_low = multiply(c[0], 0xD2511F53, first_high);
      const VU second_low = multiply(c[2], 0xCD9E8D57, second_high);
      c[0] = hn::Xor3(second_high, c[1], word(stream.seed + round * 0x9E3779B9));
      c[2] = hn::Xor3(first_high, c[3], word((stream.seed >> 32) + round * 0xBB67AE85));
      c[1] = second_low, c[3] = first_low;
    }
    VU bytes = hn::Zero(d);
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) {
      const auto is_above = hn::Gt(c[i], word(stream.threshold));
      bytes = hn::Or(bytes, hn::IfThenElseZero(is_above, word(1U << 8 * i)));
    }
    const hn::Repartition<uint8_t, DU> d8;
    hn::StoreU(hn::BitCast(d8, bytes), d8, above + group * 4);
  }
}

constexpr ScoreOps kScoreOps = {
    .scale = Scale,
    .scale_lanes = ScaleLanes,
    .tanh = TanhOfScaled,
    .quantise = QuantiseScaled,
    .add = AddToScaled,
    .add_scaled = AddScaled,
    .mask = MaskScaled,
    .clip = Clip,
    .exponentiate = ExponentiateLanes<false, false>,
    .exponentiate_coarse = ExponentiateLanes<true, false>,
    .exponentiate_paired = ExponentiateLanes<true, true>,
    .exponentiate_rows = ExponentiateRows,
    .probabilities = Probabilities,
    .score_gradient = ScoreGradient,
    .draw = Draw,
};

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::attention {

const ScoreOps& score_ops_for(Isa isa) { return *PLAIT_DISPATCH(isa, kScoreOps); }

}  // namespace plait::cpu::attention
#endif
