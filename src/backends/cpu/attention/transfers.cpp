// Moves tiles between tensors of any type and strides and f32 scratch memory.
#include <algorithm>

#include "backends/cpu/attention/primitives.hpp"
#include "backends/cpu/kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/transfers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/attention/pairs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using namespace attention;

template <DType kType>
struct Type {
  static constexpr DType kValue = kType;
};

// Calls `body` with the tag of the type, if vectors of it can be loaded.
template <class Body>
HWY_INLINE bool WithType(DType dtype, const Body& body) {
#define PLAIT_CASE(name) \
  case DType::name:      \
    return body(Type<DType::name>()), true
  switch (dtype) {
    PLAIT_CASE(f32);
    PLAIT_CASE(bf16);
    PLAIT_CASE(f16);
    PLAIT_CASE(f8_e4m3);
    PLAIT_CASE(f8_e5m2);
    PLAIT_CASE(s32);
    PLAIT_CASE(s8);
    PLAIT_CASE(u8);
    PLAIT_CASE(boolean);
    default:
      return false;
  }
#undef PLAIT_CASE
}

template <DType kType>
HWY_INLINE Storage<kType>* Address(const Strided& at, int64_t row, int64_t lane) {
  return reinterpret_cast<Storage<kType>*>(at.base) + at.offset + row * at.row_stride +
         lane * at.lane_stride;
}

HWY_INLINE Strided Moved(Strided at, int64_t row, int64_t lane) {
  at.offset += row * at.row_stride + lane * at.lane_stride;
  return at;
}

template <DType kType>
void FetchRows(const Strided& from, const Tile& to) {
  const int64_t whole = to.lanes / kLanes * kLanes, rest = to.lanes - whole;
  for (int64_t r = 0, rows = to.rows; r < rows; ++r) {
    const auto* source = Address<kType>(from, r, 0);
    float* target = to.row(r);
    for (int64_t i = 0; i < whole; i += kLanes) {
      hn::StoreU(LoadF32<kType>(source + i), DF(), target + i);
    }
    if (rest > 0) hn::StoreN(LoadF32<kType>(source + whole, rest), DF(), target + whole, rest);
  }
}

template <DType kType>
void FetchBroadcastRows(const Strided& from, const Tile& to) {
  const int64_t whole = to.lanes / kLanes * kLanes, rest = to.lanes - whole;
  for (int64_t r = 0, rows = to.rows; r < rows; ++r) {
    const VF value = ToF32<kType>(hn::Set(StorageTag<kType>(), *Address<kType>(from, r, 0)));
    float* target = to.row(r);
    for (int64_t i = 0; i < whole; i += kLanes) hn::StoreU(value, DF(), target + i);
    if (rest > 0) hn::StoreN(value, DF(), target + whole, rest);
  }
}

template <DType kFrom, DType kTo>
HWY_INLINE void TransposeWhole(const Storage<kFrom>* from, int64_t from_stride, Storage<kTo>* to,
                               int64_t to_stride) {
  VF block[kLanes];
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kLanes; ++i) block[i] = LoadF32<kFrom>(from + i * from_stride);
  TransposeBlock(block);
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kLanes; ++i) StoreF32<kTo>(block[i], to + i * to_stride);
}

HWY_NOINLINE void TransposeFloats(const float* from, int64_t from_stride, float* to,
                                  int64_t to_stride) {
  TransposeWhole<DType::f32, DType::f32>(from, from_stride, to, to_stride);
}

// The tensor is contiguous from one row of the tile to the next.
template <DType kType>
void FetchColumns(const Strided& from, const Tile& to) {
  for (int64_t lane = 0; lane < to.lanes; lane += kLanes) {
    for (int64_t row = 0; row < to.rows; row += kLanes) {
      const int64_t lanes = std::min(kLanes, to.lanes - lane),
                    rows = std::min(kLanes, to.rows - row);
      const bool whole = lanes == kLanes && rows == kLanes;
      float* target = to.row(row) + lane;
      if constexpr (kType <= DType::f16) {
        if (whole) {
          TransposeWhole<kType, DType::f32>(Address<kType>(from, row, lane), from.lane_stride,
                                            target, to.stride);
          continue;
        }
      }
      HWY_ALIGN float block[kLanes * kLanes];
      FetchRows<kType>(Moved(from, row, lane).transposed(), {block, kLanes, lanes, rows});
      TransposeFloats(block, kLanes, whole ? target : block, whole ? to.stride : kLanes);
      for (int64_t r = 0; !whole && r < rows; ++r) {
        hn::StoreN(hn::Load(DF(), block + r * kLanes), DF(), target + r * to.stride, lanes);
      }
    }
  }
}

void Fetch(const Strided& from, const Tile& to);

template <DType kType>
void FetchNibbles(const Strided& from, const Tile& to) {
  const int64_t whole = to.lanes / kLanes * kLanes;
  for (int64_t r = 0; r < to.rows; ++r) {
    for (int64_t i = 0; i < whole; i += kLanes) {
      hn::StoreU(LoadNibblesF32<kType>(from.base + Moved(from, r, i).offset / 2), DF(),
                 to.row(r) + i);
    }
  }
  Fetch(Moved(from, 0, whole), {to.data + whole, to.stride, to.rows, to.lanes - whole});
}

void Fetch(const Strided& from, const Tile& to) {
  // Short rows that follow each other, such as each key's few scales, make one long row.
  const int64_t step = to.lanes == 1 ? from.row_stride : from.lane_stride;
  if (to.rows > 1 && to.stride == to.lanes && from.row_stride == to.lanes * step) {
    return Fetch({from.base, from.dtype, from.offset, 0, step},
                 {to.data, 0, 1, to.rows * to.lanes});
  }
  if (bits_of(from.dtype) == 4 && from.lane_stride == 1 && to.lanes >= kLanes &&
      (from.offset | from.row_stride) % 2 == 0) {
    return from.dtype == DType::s4 ? FetchNibbles<DType::s4>(from, to)
                                   : FetchNibbles<DType::u4>(from, to);
  }
  const bool contiguous = from.lane_stride == 1 || to.lanes == 1;
  if (contiguous || from.lane_stride == 0 || from.row_stride == 1) {
    const auto vectorised = [&]<DType kType>(Type<kType>) HWY_ATTR {
      if (contiguous) return FetchRows<kType>(from, to);
      if (from.lane_stride == 0) return FetchBroadcastRows<kType>(from, to);
      FetchColumns<kType>(from, to);
    };
    if (WithType(from.dtype, vectorised)) return;
  }
  const auto by_element = [&]<DType kType>(Type<kType>) HWY_ATTR {
    for (int64_t r = 0; r < to.rows; ++r) {
      for (int64_t lane = 0; lane < to.lanes; lane += kLanes) {
        const int64_t lanes = std::min(kLanes, to.lanes - lane);
        Storage<kType> gathered[kLanes] = {};
        for (int64_t i = 0; i < lanes; ++i) gathered[i] = *Address<kType>(from, r, lane + i);
        hn::StoreN(LoadF32<kType>(gathered), DF(), to.row(r) + lane, lanes);
      }
    }
  };
  if (WithType(from.dtype, by_element)) return;
  for (int64_t r = 0; r < to.rows; ++r) {
    for (int64_t i = 0; i < to.lanes; ++i) {
      to.row(r)[i] = static_cast<float>(load_real(from.base, from.dtype, Moved(from, r, i).offset));
    }
  }
}

// Groups are whole vectors.
template <DType kType>
void DequantiseRows(const Strided& from, const Groups& groups, const Tile& to) {
  const DF d;
  // Copies, because the compiler must assume that a vector store changes anything in memory.
  const auto [data, stride, rows, lanes] = to;
  const auto [scales, zero_points, groups_stride, group_lanes] = groups;
  const int64_t row_bytes = from.row_stride * bits_of(kType) / 8;
  const std::byte* first_row = from.base + from.offset * bits_of(kType) / 8;
  for (int64_t r = 0; r < rows; ++r) {
    const std::byte* source = first_row + r * row_bytes;
    float* target = data + r * stride;
    const float* row_end = target + lanes;
    for (int64_t group = r * groups_stride; target < row_end; ++group) {
      const VF scale = hn::Set(d, scales[group]), zero_point = hn::Set(d, zero_points[group]);
      HWY_UNROLL(1)
      for (const float* end = target + group_lanes; target < end; target += kLanes) {
        VF stored;
        if constexpr (bits_of(kType) == 4) {
          stored = LoadNibblesF32<kType>(source);
        } else {
          stored = LoadF32<kType>(source);
        }
        hn::StoreU(hn::Mul(hn::Sub(stored, zero_point), scale), d, target);
        source += bytes_of(kType, kLanes);
      }
    }
  }
}

void Dequantise(const Strided& from, const Groups& groups, const Tile& to) {
  const bool whole_vectors = groups.lanes % kLanes == 0;
  if (whole_vectors && from.lane_stride == 1) {
    const auto direct = [&]<DType kType>(Type<kType>)
                            HWY_ATTR { DequantiseRows<kType>(from, groups, to); };
    if (WithType(from.dtype, direct)) return;
    if (from.offset % 2 == 0 && from.row_stride % 2 == 0) {
      if (from.dtype == DType::s4) return direct(Type<DType::s4>());
      if (from.dtype == DType::u4) return direct(Type<DType::u4>());
    }
  }
  Fetch(from, to);
  if (whole_vectors) return DequantiseRows<DType::f32>(strided(to), groups, to);
  const DF d;
  for (int64_t r = 0; r < to.rows; ++r) {
    for (int64_t i = 0, group = r * groups.row_stride; i < to.lanes;) {
      // Groups of one lane are a scale for each channel, which loads as a vector.
      const bool channels = groups.lanes == 1;
      const int64_t end = channels ? to.lanes : i - i % groups.lanes + groups.lanes;
      const int64_t count = std::min(kLanes, end - i);
      const auto load = [&](const float* values) HWY_ATTR {
        return channels ? hn::LoadN(d, values + group + i, count) : hn::Set(d, values[group]);
      };
      const VF stored = hn::LoadN(d, to.row(r) + i, count);
      hn::StoreN(hn::Mul(hn::Sub(stored, load(groups.zero_points)), load(groups.scales)), d,
                 to.row(r) + i, count);
      i += count;
      if (i == end) ++group;
    }
  }
}

template <DType kType>
void StoreRows(const Tile& from, const Strided& to) {
  const int64_t whole = from.lanes / kLanes * kLanes, rest = from.lanes - whole;
  for (int64_t r = 0, rows = from.rows; r < rows; ++r) {
    auto* target = Address<kType>(to, r, 0);
    const float* source = from.row(r);
    for (int64_t i = 0; i < whole; i += kLanes) {
      StoreF32<kType>(hn::LoadU(DF(), source + i), target + i);
    }
    if (rest > 0) StoreF32<kType>(hn::LoadN(DF(), source + whole, rest), target + whole, rest);
  }
}

template <DType kType>
void StoreColumns(const Tile& from, const Strided& to) {
  for (int64_t lane = 0; lane < from.lanes; lane += kLanes) {
    for (int64_t row = 0; row < from.rows; row += kLanes) {
      const int64_t lanes = std::min(kLanes, from.lanes - lane);
      const int64_t rows = std::min(kLanes, from.rows - row);
      if (lanes == kLanes && rows == kLanes) {
        TransposeWhole<DType::f32, kType>(from.row(row) + lane, from.stride,
                                          Address<kType>(to, row, lane), to.lane_stride);
      } else {
        HWY_ALIGN float block[kLanes * kLanes];
        FetchRows<DType::f32>(Moved(strided(from), row, lane), {block, kLanes, rows, lanes});
        TransposeFloats(block, kLanes, block, kLanes);
        StoreRows<kType>({block, kLanes, lanes, rows}, Moved(to, row, lane).transposed());
      }
    }
  }
}

void StoreTile(const Tile& from, const Strided& to) {
  const auto vectorised = [&]<DType kType>(Type<kType>) HWY_ATTR {
    to.lane_stride == 1 ? StoreRows<kType>(from, to) : StoreColumns<kType>(from, to);
  };
  if (to.lane_stride == 1 || to.row_stride == 1) {
    if (to.dtype == DType::f32) return vectorised(Type<DType::f32>());
    if (to.dtype == DType::bf16) return vectorised(Type<DType::bf16>());
    if (to.dtype == DType::f16) return vectorised(Type<DType::f16>());
  }
  for (int64_t r = 0; r < from.rows; ++r) {
    for (int64_t i = 0; i < from.lanes; ++i) {
      store_real(to.base, to.dtype, Moved(to, r, i).offset, from.row(r)[i]);
    }
  }
}

void RoundTile(const Tile& tile, DType to) {
  for (int64_t r = 0; r < tile.rows; ++r) {
    for (float *at = tile.row(r), *end = at + tile.lanes; at < end; at += kLanes) {
      const VF x = hn::LoadU(DF(), at);
      hn::StoreU(to == DType::bf16 ? ToF32<DType::bf16>(FromF32<DType::bf16>(x))
                                   : ToF32<DType::f16>(FromF32<DType::f16>(x)),
                 DF(), at);
    }
  }
}

void PairRows(const Tile& from, float* to) {
  const DF d;
  const auto [data, stride, rows, lanes] = from;
  for (int64_t r = 0; r < rows; r += 2) {
    const float* first = data + r * stride;
    for (int64_t i = 0; i < lanes; i += kLanes) {
      const VF second = r + 1 < rows ? hn::LoadU(d, first + stride + i) : hn::Zero(d);
      hn::StoreU(PairUp(hn::LoadU(d, first + i), second), d, to + r / 2 * stride + i);
    }
  }
}

constexpr Transfers kTransfers = {.fetch = Fetch,
                                  .dequantise = Dequantise,
                                  .store = StoreTile,
                                  .round = RoundTile,
                                  .pair_rows = PairRows};

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::attention {

const Transfers& transfers_for(Isa isa) { return *PLAIT_DISPATCH(isa, kTransfers); }

}  // namespace plait::cpu::attention
#endif
