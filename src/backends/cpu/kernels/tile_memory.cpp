// The tile ops that move elements.
#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/kernels/tile_ops.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile_memory.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/convert-inl.hpp"
#include "backends/cpu/kernels/tile_plain-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE uint8_t* ByteOf(int64_t nibble) { return Place{nibble >> 1}.row<uint8_t>(0); }

template <DType kType>
void LoadNibbles(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  const Place source = places[op.from[0]];
  for (int64_t r = 0; r < rows; ++r) {
    float* to = places[op.to].row<float>(r);
    for (int64_t i = 0; i < lanes;) {
      const int64_t at = source.at + r * source.row_step + i * op.from_step;
      if (op.from_step == 1 && at % 2 == 0 && i + kLanes <= lanes) {
        hn::StoreU(LoadNibblesF32<kType>(ByteOf(at)), DF(), to + i);
        i += kLanes;
      } else {
        const int nibble = *ByteOf(at) >> (at & 1) * 4 & 15;
        to[i++] = static_cast<float>(kType == DType::s4 ? (nibble ^ 8) - 8 : nibble);
      }
    }
  }
}

// The tile holds whole numbers in the type's range.
void StoreNibbles(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  const Place target = places[op.to];
  for (int64_t r = 0; r < rows; ++r) {
    const float* from = places[op.from[0]].row<const float>(r);
    const auto code = [from](int64_t i) { return static_cast<int>(from[i]) & 15; };
    for (int64_t i = 0; i < lanes; ++i) {
      const int64_t at = target.at + r * target.row_step + i * op.to_step;
      if (op.to_step == 1 && at % 2 == 0 && i + 1 < lanes) {
        uint8_t* HWY_RESTRICT to = ByteOf(at);
        const int64_t pairs = (lanes - i) / 2;
        for (int64_t p = 0; p < pairs; ++p) to[p] = code(i + 2 * p) | code(i + 2 * p + 1) << 4;
        i += 2 * pairs - 1;
      } else {
        // Another task may be writing the byte's other half.
        const std::atomic_ref byte(*ByteOf(at));
        byte.fetch_and(0xF0 >> (at & 1) * 4, std::memory_order_relaxed);
        byte.fetch_or(code(i) << (at & 1) * 4, std::memory_order_relaxed);
      }
    }
  }
}

TileFn LoadNibblesOp(DType dtype) {
  return dtype == DType::s4 ? LoadNibbles<DType::s4> : LoadNibbles<DType::u4>;
}

// In pieces of the largest size that fits a row, the last of which overlaps the one before it.
// Unlike masked moves, these are as fast as any when they miss the cache.
template <int64_t kPiece = HWY_MAX_BYTES>
void CopyRows(Place source, Place target, int64_t rows, int64_t bytes) {
  constexpr int64_t kLongRun = 2048;
  if constexpr (kPiece > 1) {
    if (bytes < kPiece) return CopyRows<kPiece / 2>(source, target, rows, bytes);
  }
  for (int64_t r = 0; r < rows; ++r) {
    const auto* from = source.row<const uint8_t>(r);
    auto* to = target.row<uint8_t>(r);
    if (kPiece == HWY_MAX_BYTES && bytes >= kLongRun) {
      std::memmove(to, from, bytes);
      continue;
    }
    const hn::CappedTag<uint8_t, kPiece> d;
    HWY_UNROLL(1)
    for (int64_t i = 0; i < bytes - kPiece; i += kPiece)
      hn::StoreU(hn::LoadU(d, from + i), d, to + i);
    hn::StoreU(hn::LoadU(d, from + bytes - kPiece), d, to + bytes - kPiece);
  }
}

template <class T>
void Copy(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kCount = hn::MaxLanes(d), kSize = sizeof(T);
  const Place source = places[op.from[0]], target = places[op.to];
  const int64_t from_step = op.from_step / kSize, to_step = op.to_step / kSize;
  Flatten(op, places, {op.to_step, op.from_step}, rows, lanes);
  if (to_step == 1 && from_step == 1) return CopyRows(source, target, rows, lanes * kSize);
  constexpr int64_t kFewLanes = 4;
  if (from_step != 0 && lanes <= kFewLanes && rows > lanes) {
    // One long loop for each lane has fewer branches to miss.
    for (int64_t i = 0; i < lanes; ++i) {
      for (int64_t r = 0; r < rows; ++r)
        std::memcpy(target.row<T>(r) + i * to_step, source.row<const T>(r) + i * from_step, kSize);
    }
    return;
  }
  for (int64_t r = 0; r < rows; ++r) {
    const T* from = source.row<const T>(r);
    T* to = target.row<T>(r);
    int64_t i = 0;
    if (to_step == 1 && from_step == 0) {
      T element;
      std::memcpy(&element, from, kSize);
      const auto value = hn::Set(d, element);
      for (; i + kCount <= lanes; i += kCount) hn::StoreU(value, d, to + i);
      if (i < lanes) StoreFirst(value, d, to + i, lanes - i);
      continue;
    }
    if (to_step == 1 && from_step == 2) {
      // Stops short of the last element, past which nothing may be read.
      for (; i + kCount < lanes; i += kCount) {
        const auto low = hn::LoadU(d, from + 2 * i), high = hn::LoadU(d, from + 2 * i + kCount);
        hn::StoreU(hn::ConcatEven(d, high, low), d, to + i);
      }
    }
    if (to_step == 1 && from_step == -1) {
      for (; i + kCount <= lanes; i += kCount) {
        hn::StoreU(hn::Reverse(d, hn::LoadU(d, from - i - (kCount - 1))), d, to + i);
      }
    }
    for (; i < lanes; ++i) std::memcpy(to + i * to_step, from + i * from_step, kSize);
  }
}

TileFn CopyOp(int bytes) {
  return bytes == 8   ? Copy<uint64_t>
         : bytes == 4 ? Copy<uint32_t>
         : bytes == 2 ? Copy<uint16_t>
                      : Copy<uint8_t>;
}

// Interleaving rows half a block apart, as often as the side has bits, transposes it.
template <class D, int64_t kSide>
HWY_INLINE void TransposeSquare(D d, hn::Vec<D> (&block)[kSide]) {
  if constexpr (std::is_same_v<D, DF>) {
    TransposeBlock(block);
  } else {
    HWY_UNROLL(4)
    for (int64_t round = 1; round < kSide; round *= 2) {
      hn::Vec<D> next[kSide];
      HWY_UNROLL(8)
      for (int64_t i = 0; i < kSide / 2; ++i) {
        next[2 * i] = hn::InterleaveWholeLower(d, block[i], block[i + kSide / 2]);
        next[2 * i + 1] = hn::InterleaveWholeUpper(d, block[i], block[i + kSide / 2]);
      }
      std::copy_n(next, kSide, block);
    }
  }
}

// Between `count` pixels of kChannels each, which lie end to end, and a plane for each channel.
template <class T, int kChannels, bool kToPlanes>
void Interleave(T* pixels, Place planes, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kCount = hn::MaxLanes(d);
  for (int64_t next = 0; next < count; next += kCount) {
    const int64_t i = HWY_MIN(next, count - kCount);
    T* at = pixels + i * kChannels;
    hn::Vec<decltype(d)> v[kChannels];
    if constexpr (kToPlanes) {
      if constexpr (kChannels == 2) hn::LoadInterleaved2(d, at, v[0], v[1]);
      if constexpr (kChannels == 3) hn::LoadInterleaved3(d, at, v[0], v[1], v[2]);
      if constexpr (kChannels == 4) hn::LoadInterleaved4(d, at, v[0], v[1], v[2], v[3]);
      for (int c = 0; c < kChannels; ++c) hn::StoreU(v[c], d, planes.row<T>(c) + i);
    } else {
      for (int c = 0; c < kChannels; ++c) v[c] = hn::LoadU(d, planes.row<const T>(c) + i);
      if constexpr (kChannels == 2) hn::StoreInterleaved2(v[0], v[1], d, at);
      if constexpr (kChannels == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, at);
      if constexpr (kChannels == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, at);
    }
  }
}

// A few channels would leave most of each square empty.
template <class T, bool kToPlanes>
HWY_INLINE bool TryInterleave(Place pixels, Place planes, int64_t channels, int64_t count) {
  if (channels < 2 || channels > 4 || pixels.row_step != channels * int64_t{sizeof(T)} ||
      count * sizeof(T) < HWY_MAX_BYTES) {
    return false;
  }
  (channels == 2   ? Interleave<T, 2, kToPlanes>
   : channels == 3 ? Interleave<T, 3, kToPlanes>
                   : Interleave<T, 4, kToPlanes>)(pixels.row<T>(0), planes, count);
  return true;
}

template <class D, bool kPrefetches = false>
void Transpose(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  using T = hn::TFromD<D>;
  if constexpr (!kPrefetches) {
    if (TryInterleave<T, true>(places[op.from[0]], places[op.to], rows, lanes) ||
        TryInterleave<T, false>(places[op.to], places[op.from[0]], lanes, rows)) {
      return;
    }
    if (op.is_uncached) return Transpose<D, true>(op, places, rows, lanes);
  }
  const D d;
  constexpr int64_t kSide = hn::MaxLanes(d);
  const Place source = places[op.from[0]], target = places[op.to];
  for (int64_t row = 0; row < rows; row += kSide) {
    for (int64_t lane = 0; lane < lanes; lane += kSide) {
      // The last blocks overlap their neighbours, rather than pass the edge.
      const int64_t r = HWY_MAX(HWY_MIN(row, rows - kSide), 0), height = HWY_MIN(kSide, rows);
      const int64_t i = HWY_MAX(HWY_MIN(lane, lanes - kSide), 0), width = HWY_MIN(kSide, lanes);
      hn::Vec<D> block[kSide];
      HWY_UNROLL(16)
      for (int64_t k = 0; k < kSide; ++k) {
        const T* from = source.row<const T>(i + HWY_MIN(k, width - 1)) + r;
        // More rows are read side by side than the hardware follows.
        if (kPrefetches) __builtin_prefetch(reinterpret_cast<const char*>(from) + 128);
        block[k] = height == kSide ? hn::LoadU(d, from) : hn::LoadN(d, from, height);
      }
      TransposeSquare(d, block);
      HWY_UNROLL(16)
      for (int64_t k = 0; k < kSide; ++k) {
        if (k >= height) break;
        T* to = target.row<T>(r + k) + i;
        StoreFirst(block[k], d, to, width);
      }
    }
  }
}

TileFn TransposeOp(int bytes) {
  return bytes == 8   ? Transpose<hn::ScalableTag<uint64_t>>
         : bytes == 4 ? Transpose<DF>
         : bytes == 2 ? Transpose<hn::CappedTag<uint16_t, HWY_MAX(kLanes, 8)>>
                      : Transpose<hn::Full128<uint8_t>>;
}

void Stream(const TileOp& op, const Place* places, int64_t rows, int64_t lanes) {
  const hn::ScalableTag<uint8_t> d;
  constexpr int64_t kLine = 64;
  const Place source = places[op.from[0]], target = places[op.to];
  Flatten(op, places, {op.to_step, op.to_step}, rows, lanes);
  const int64_t bytes = lanes * op.to_step;
  for (int64_t r = 0; r < rows; ++r) {
    const auto* from = source.row<const uint8_t>(r);
    auto* to = target.row<uint8_t>(r);
    // Only whole cache lines go past the caches.
    const int64_t head = std::min(bytes, -reinterpret_cast<int64_t>(to) & (kLine - 1));
    const int64_t end = head + (bytes - head) / kLine * kLine;
    if (head > 0) std::memcpy(to, from, head);
    for (int64_t i = head; i < end; i += hn::MaxLanes(d))
      hn::Stream(hn::LoadU(d, from + i), d, to + i);
    if (end < bytes) std::memcpy(to + end, from + end, bytes - end);
  }
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

TileFn load_nibbles_op(Isa isa, DType dtype) { return PLAIT_DISPATCH(isa, LoadNibblesOp)(dtype); }
TileFn store_nibbles_op(Isa isa) { return PLAIT_DISPATCH(isa, StoreNibbles); }
TileFn copy_op(Isa isa, int bytes) { return PLAIT_DISPATCH(isa, CopyOp)(bytes); }
TileFn transpose_op(Isa isa, int bytes) { return PLAIT_DISPATCH(isa, TransposeOp)(bytes); }
TileFn stream_op(Isa isa) { return PLAIT_DISPATCH(isa, Stream); }
void finish_streaming() { hwy::FlushStream(); }

}  // namespace plait::cpu
#endif
