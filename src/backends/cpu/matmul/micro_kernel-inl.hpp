// The one loop behind every register tile. A `Math` says how to load and multiply its words.
#include <algorithm>
#include <atomic>
#include <utility>

#include "backends/cpu/matmul/micro_kernel.hpp"

#if defined(PLAIT_MICRO_KERNEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_MICRO_KERNEL_INL
#undef PLAIT_MICRO_KERNEL_INL
#else
#define PLAIT_MICRO_KERNEL_INL
#endif

#include "backends/cpu/kernels/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::matmul::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;
using Words = VF;  // Each lane holds 1, 2 or 4 elements.
// With 32 registers: 24 sums, 4 vectors of lanes and a broadcast. With 16: 12, 2 and one.
constexpr int kTileVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;

// Loads for factors that are stored as whole words.
template <Spread kSpread>
struct WordLoads {
  static constexpr Spread spread = kSpread;
  static constexpr int kLaneBytes = kWordBytes;
  static constexpr bool kPacksWords = false;  // With several elements of the rows.
  static constexpr int kStepsPerLoad = 1;     // How many steps the same memory of the lanes serves.
  static constexpr int kRowStepBytes =
      kWordBytes * (kSpread == Spread::one ? 1 : (kSpread == Spread::quad ? 4 : kLanes));

  // Without an instruction for whole words, a step takes their odd elements and then the even.
  static constexpr int kParts = 1;
  static HWY_INLINE Words part_of_row(Words words, int /*part*/) { return words; }
  static HWY_INLINE Words part_of_lanes(Words words, int /*part*/) { return words; }

  static HWY_INLINE Words load_lanes(const std::byte* at, int /*step*/ = 0) {
    return hn::LoadU(DF(), reinterpret_cast<const float*>(at));
  }
  static HWY_INLINE Words load_row(const std::byte* at) {
    if constexpr (kSpread == Spread::one) {
      float word;
      hwy::CopyBytes<kWordBytes>(at, &word);
      return hn::Set(DF(), word);
    } else if constexpr (kSpread == Spread::quad) {
      return hn::LoadDup128(DF(), reinterpret_cast<const float*>(at));
    } else {
      return load_lanes(at);
    }
  }
};

// `first` counts the rows of the strips before.
template <class Math, int kRows, int kVectors, class Sum>
HWY_INLINE void store_sums(const Tile& tile, int64_t first, Sum (&sums)[kRows][kVectors]) {
  const DF d;
  const size_t last_lanes = tile.lane_count - (kVectors - 1) * kLanes;
  // Masked moves are slow without mask registers, so whole vectors avoid them there.
  const bool last_is_whole = !HWY_NATIVE_MASK && last_lanes == kLanes;
  const int64_t rows = Math::spread == Spread::one ? kRows : tile.row_count;
  const auto is_whole = [&](int v) { return v + 1 < kVectors || last_is_whole; };
  const auto store = [&](auto* to, int64_t stride, auto tag, const auto& convert) HWY_ATTR
      __attribute__((always_inline)) {
        const int64_t addend_stride = tile.addend_stride;
        const float* addend = tile.addend;
        to += first * stride;
        HWY_UNROLL(6)
        for (int r = 0; r < kRows; ++r, to += stride) {
          if (r >= rows) break;
          Words values[kVectors];
          HWY_UNROLL(4)
          for (int v = 0; v < kVectors; ++v) values[v] = Math::finish(sums[r][v]);
          if (addend) {
            HWY_UNROLL(4)
            for (int v = 0; v < kVectors; ++v) {
              const float* at = addend + (first + r) * addend_stride + v * kLanes;
              values[v] =
                  hn::Add(values[v], is_whole(v) ? hn::LoadU(d, at) : hn::LoadN(d, at, last_lanes));
            }
          }
          HWY_UNROLL(4)
          for (int v = 0; v < kVectors; ++v) {
            if (is_whole(v)) {
              hn::StoreU(convert(values[v]), tag, to + v * kLanes);
            } else {
              StoreFirst(convert(values[v]), tag, to + v * kLanes, last_lanes);
            }
          }
        }
      };
  if constexpr (Math::spread == Spread::one && std::is_same_v<Sum, Words>) {
    if (tile.narrow_sums) {
      const auto narrow = [is_f16 = tile.narrow_type == DType::f16](Words value) HWY_ATTR {
        return is_f16 ? FromF32<DType::f16>(value) : FromF32<DType::bf16>(value);
      };
      return store(tile.narrow_sums, tile.narrow_stride, StorageTag<DType::bf16>(), narrow);
    }
  }
  store(tile.sums, tile.sum_stride, d, [](Words value) HWY_ATTR { return value; });
}

template <class Math>
constexpr bool kIsPlainF32 = Math::spread == Spread::one && Math::kLaneBytes == kWordBytes &&
                             !Math::kPacksWords && Math::kStepsPerLoad == 1;

template <class Math, int kRows, int kVectors>
class Strip {
 public:
  // `first` counts the rows of the strips before.
  HWY_INLINE Strip(const Tile& tile, int64_t first)
      : lanes_(tile.lanes),
        lane_step_(tile.lane_step),
        row_step_(kSingle && tile.row_step != 0 ? tile.row_step : Math::kRowStepBytes),
        first_(first) {
    const std::byte* row = tile.rows + first * tile.row_stride;
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      rows_[r] = row;
      // Or else the loop works out each row from the last, on ports that the multiplications need.
      hwy::PreventElision(rows_[r]);
      // Spread tiles come in one height, and repeat their last row to fill it.
      if (kSingle || r + 1 < tile.row_count) row += tile.row_stride;
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) sums_[r][v] = typename Math::Sum{};
      odd_sums_[r] = hn::Zero(DF());
    }
  }

  // For a tile whose rows are whole and in one piece, with nothing to prefetch.
  HWY_INLINE void multiply_at_once(const Tile& tile) {
    take_steps<false>(0, tile.steps * row_step_);
    store(tile);
  }

  // For a tile with segments, whose turns are too short to bear any other work.
  HWY_INLINE void multiply_segments(const Tile& tile) {
    const int64_t end = tile.steps * row_step_, turn = tile.steps_per_turn * row_step_;
    const bool of_lanes = tile.lane_offsets != nullptr;
    const int64_t* offset = of_lanes ? tile.lane_offsets : tile.segment_offsets;
    const std::byte* const origin = lanes_;
    for (int64_t done = 0; done < end; done += turn, ++offset) {
      if (of_lanes) lanes_ = origin + *offset;
      const int64_t at = of_lanes ? done : *offset;
      take_steps<false>(at, at + turn);
    }
    store(tile);
  }

  HWY_INLINE void multiply_in_turns(Tile& tile) {
    const int64_t end = tile.steps * row_step_, turn = tile.steps_per_turn * row_step_;
    const int64_t whole = kMayBeRagged && tile.ragged_bytes > 0 ? end - row_step_ : end;
    const int64_t* segment_offsets = tile.segment_offsets;
    for (int64_t index = 0, runs = kSingle ? tile.run_count : 1; index < runs; ++index) {
      const int64_t stop = kSingle && tile.runs ? start_run(tile, tile.runs[index]) : whole;
      for (int64_t done = 0; done < stop; done += turn) {
        // Keeps the prefetchers in memory, and so the general registers for the steps.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        tile.next_rows.take_turn();
        tile.next_lanes.take_turn();
        const int64_t at = segment_offsets ? *segment_offsets++ : done;
        take_steps(at, at + std::min(turn, stop - done));
      }
    }
    if constexpr (kMayBeRagged) {
      if (whole < end) take_ragged_step(whole, tile.ragged_bytes);
    }
    store(tile);
  }

 private:
  static constexpr bool kSingle = Math::spread == Spread::one;
  static constexpr bool kMayBeRagged = !kSingle || Math::kPacksWords;
  // One sum for each row would wait for the step before, so odd steps have their own.
  static constexpr bool kAlternates = kIsPlainF32<Math> && kVectors == 1;

  // Returns the bytes that it takes of each row.
  HWY_INLINE int64_t start_run(const Tile& tile, const DepthRun& run) {
    const int64_t shift = tile.run_shift + first_ * tile.row_stride;
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) rows_[r] = run.starts[r] + shift;
    lanes_ = tile.lanes + run.first_step * lane_step_;
    return run.steps * Math::kRowStepBytes;
  }

  HWY_INLINE void store(const Tile& tile) {
    if constexpr (kAlternates) {
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) sums_[r][0] = hn::Add(sums_[r][0], odd_sums_[r]);
    }
    store_sums<Math>(tile, first_, sums_);
  }

  // Takes whole fours of consecutive steps, and returns where they end.
  HWY_INLINE int64_t alternate_steps(int64_t at, int64_t stop) {
    constexpr int64_t kBytes = 4 * kWordBytes;
    const std::byte* rows[kRows];
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) rows[r] = rows_[r] + at;
    HWY_UNROLL(1)
    for (; at + kBytes <= stop; at += kBytes) {
      HWY_UNROLL(4)
      for (int64_t step = 0; step < 4; ++step, lanes_ += lane_step_) {
        const Words across = Math::load_lanes(lanes_);
        HWY_UNROLL(6)
        for (int r = 0; r < kRows; ++r) {
          Words& sum = step % 2 == 0 ? sums_[r][0] : odd_sums_[r];
          sum = Math::add_product(Math::load_row(rows[r] + step * kWordBytes), across, sum);
        }
      }
      // An address with an index would make each multiplication two operations.
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) hwy::PreventElision(rows[r] += kBytes);
    }
    return at;
  }

  template <int kPart = 0, class LoadRow>
  HWY_INLINE void take_step(int step, const LoadRow& load_row) {
    Words across[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v)
      across[v] = Math::part_of_lanes(
          Math::load_lanes(lanes_ + v * kLanes * Math::kLaneBytes, step), kPart);
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      const Words row = Math::part_of_row(load_row(r), kPart);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v)
        sums_[r][v] = Math::add_product(row, across[v], sums_[r][v]);
    }
    // Loading again is cheaper than the registers that keeping the words would take.
    if constexpr (Math::kParts * Math::kStepsPerLoad > 1)
      std::atomic_signal_fence(std::memory_order_seq_cst);
    if constexpr (kPart + 1 < Math::kParts) take_step<kPart + 1>(step, load_row);
  }

  // From `at` to `stop`, which count bytes of the rows. Short sums would mostly prefetch past their
  // lanes, where an untouched page costs a walk of the page tables each time.
  template <bool kPrefetches = true>
  HWY_INLINE void take_steps(int64_t at, int64_t stop) {
    if constexpr (kAlternates) {
      if (row_step_ == kWordBytes) at = alternate_steps(at, stop);
      if (at == stop) return;
    }
    HWY_UNROLL(1)
    do {
      HWY_UNROLL(2)
      for (int step = 0; step < Math::kStepsPerLoad; ++step, at += row_step_) {
        take_step(step, [&](int r) HWY_ATTR { return Math::load_row(rows_[r] + at); });
      }
      // A tile that is one line wide skips the rest of its panel, which L1 is slow to foresee.
      if constexpr (kPrefetches && kSingle && kRows == kTileRows && kVectors * kLanes == 16 &&
                    kTileVectors == 2)
        __builtin_prefetch(lanes_ + 8 * lane_step_);
      lanes_ += lane_step_;
    } while (at < stop);
  }

  HWY_INLINE void take_ragged_step(int64_t at, int64_t bytes) {
    const hn::CappedTag<uint8_t, Math::kRowStepBytes> d;
    HWY_ALIGN uint8_t ends[kRows][Math::kRowStepBytes];
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r)
      hn::StoreU(hn::LoadN(d, reinterpret_cast<const uint8_t*>(rows_[r] + at), bytes), d, ends[r]);
    take_step(0, [&](int r) HWY_ATTR {
      return Math::load_row(reinterpret_cast<const std::byte*>(ends[r]));
    });
  }

  typename Math::Sum sums_[kRows][kVectors];
  Words odd_sums_[kRows];
  const std::byte *rows_[kRows], *lanes_;
  int64_t lane_step_, row_step_, first_;
};

// Short sums would otherwise take less time than what comes between them.
template <class Math, int kVectors>
HWY_NOINLINE void multiply_plain_strips(const Tile& HWY_RESTRICT tile) {
  for (int64_t strip = 0; strip < tile.strips; ++strip)
    Strip<Math, kTileRows, kVectors>(tile, strip * kTileRows).multiply_at_once(tile);
}

template <class Math, int kRows, int kVectors>
HWY_NOINLINE void multiply_segmented_strips(const Tile& HWY_RESTRICT tile) {
  for (int64_t strip = 0; strip < tile.strips; ++strip)
    Strip<Math, kRows, kVectors>(tile, strip * kTileRows).multiply_segments(tile);
}

template <class Math, int kRows, int kVectors>
void multiply_tile(Tile& tile) {
  if constexpr (kIsPlainF32<Math>) {
    constexpr int64_t kShortTurn = 12;
    if (tile.lane_offsets || (tile.segment_offsets && tile.steps_per_turn <= kShortTurn))
      return multiply_segmented_strips<Math, kRows, kVectors>(tile);
  }
  if constexpr (kRows == kTileRows && Math::spread == Spread::one &&
                Math::kLaneBytes == kWordBytes) {
    if (tile.strips > 1 && tile.steps > 0 && !tile.runs && !tile.segment_offsets &&
        tile.ragged_bytes == 0)
      return multiply_plain_strips<Math, kVectors>(tile);
  }
  int64_t strip = 0;
  do {
    Strip<Math, kRows, kVectors>(tile, strip * kTileRows).multiply_in_turns(tile);
  } while (kRows == kTileRows && ++strip < tile.strips);
}

template <class Math, int kRows, int kVectors>
constexpr MicroKernel kernel_of() {
  if constexpr (kVectors >
                Registers{kLanes, kTileVectors}.for_product(kRows, Math::spread).tile_vectors) {
    return nullptr;
  } else {
    return multiply_tile < Math, Math::spread == Spread::one ? kRows : kTileRows, kVectors > ;
  }
}

template <class Math>
const MicroKernels& kernels_of() {
  static constexpr MicroKernels kKernels =
      []<int... kShapes>(std::integer_sequence<int, kShapes...>) {
        MicroKernels kernels;
        ((kernels.of[kShapes / kMaxTileVectors][kShapes % kMaxTileVectors] =
              kernel_of<Math, kShapes / kMaxTileVectors + 1, kShapes % kMaxTileVectors + 1>()),
         ...);
        return kernels;
      }(std::make_integer_sequence<int, kTileRows * kMaxTileVectors>());
  return kKernels;
}

template <template <Spread> class Math>
const MicroKernels& kernels_of(Spread spread) {
  if (spread == Spread::one) return kernels_of<Math<Spread::one>>();
  if (spread == Spread::quad || kLanes == 4) return kernels_of<Math<Spread::quad>>();
  return kernels_of<Math<kLanes == 4 ? Spread::quad : Spread::vector>>();
}

}  // namespace plait::cpu::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
