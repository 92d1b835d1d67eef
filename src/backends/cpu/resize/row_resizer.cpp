#include "backends/cpu/resize/row_resizer.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/dims.hpp"

namespace plait::cpu::resize {
namespace {

// The floats in a strip's row: long enough to stream from memory, and a group of them fits in L2.
constexpr int64_t kStripSize = 4096;
// The vectors that one run transposes, unless a single block of results reads more.
constexpr int64_t kRunSize = 256;

int64_t source_span(const ir::Taps& taps, const RowLayout& source) {
  return (taps.end(taps.size() - 1) - taps.first[0]) * std::abs(source.pixel_stride);
}

double cost_across_rows(const ir::Taps& taps, const RowLayout& source, int64_t rows,
                        int64_t lanes) {
  const double results = round_up(taps.size() * source.channels, lanes);
  const double group = 5.0 * source_span(taps, source) + results * (4 + 1.5 * taps.width);
  return group / std::min(rows, lanes);
}

double cost_across_channels(const ir::Taps& taps, const RowLayout& source, int64_t lanes) {
  const bool vectors = source.channel_stride == 1;
  const double pieces = vectors ? ceil_div(source.channels, lanes) : source.channels;
  double count = taps.mean_count();
  if (source.pixel_stride == 1 && count > lanes) count = lanes / 2.0 + count / lanes;
  return taps.size() * (5 + count + pieces * (1 + count));
}

bool goes_across_rows(const ir::Taps& taps, const RowLayout& source, int64_t rows, int64_t lanes) {
  return source.channels <= 2 * lanes && taps.width * std::abs(source.pixel_stride) <= kStripSize &&
         cost_across_rows(taps, source, rows, lanes) < cost_across_channels(taps, source, lanes);
}

// An odd number of cache lines, so that the rows of a group fall in different sets.
int64_t pitch_for(int64_t size) { return ((ceil_div(size, 16) + 1) | 1) * 16; }

}  // namespace

double RowResizer::cost(const ir::Taps& taps, const RowLayout& source, int64_t rows,
                        int64_t lanes) {
  return goes_across_rows(taps, source, rows, lanes) ? cost_across_rows(taps, source, rows, lanes)
                                                     : cost_across_channels(taps, source, lanes);
}

RowResizer::RowResizer(ir::Taps taps, const RowLayout& source, int64_t rows, bool prefer_planar,
                       const Routines& routines)
    : taps_(std::move(taps)),
      source_(source),
      routines_(routines),
      group_(goes_across_rows(taps_, source, rows, routines.lanes) ? routines.lanes : 1),
      planar_(source.channels == 1 || (prefer_planar && group_ > 1)) {
  const int64_t size = taps_.size();
  const int64_t widest = std::max(source_span(taps_, source), size * source.channels);
  // Neighbouring strips both read the pixels between them, so a strip is many bands long.
  const int64_t limit =
      std::max(kStripSize * (group_ > 1 ? 1 : 4), 8 * taps_.width * std::abs(source.pixel_stride));
  int64_t pixels = ceil_div(size, ceil_div(widest, limit));
  if (pixels > 64) pixels = round_up(pixels, 16);
  for (int64_t x = 0; x < size; x += pixels) {
    Strip& strip = strips_.emplace_back(strip_of(x, std::min(pixels, size - x)));
    if (group_ > 1) add_runs(strip);
    source_pitch_ = std::max(source_pitch_, pitch_for(strip.source_size));
    result_pitch_ = std::max(result_pitch_, pitch_for(strip.pixels * source.channels));
  }
}

RowResizer::Strip RowResizer::strip_of(int64_t first_pixel, int64_t pixels) const {
  const int64_t first = taps_.first[first_pixel], end = taps_.end(first_pixel + pixels - 1);
  if (end == first) return {first_pixel, pixels, 0, 0};
  const auto [low, high] = std::minmax({source_offset(first, 0), source_offset(end - 1, 0)});
  const int64_t last_channel = source_offset(0, source_.channels - 1);
  return {first_pixel, pixels, low + std::min<int64_t>(last_channel, 0),
          high - low + std::abs(last_channel) + 1};
}

void RowResizer::add_runs(Strip& strip) {
  const int64_t lanes = routines_.lanes, channels = source_.channels;
  const int64_t results = strip.pixels * channels;
  const auto pixel_of = [&](int32_t i) {
    return strip.first_pixel + (planar_ ? i % int32_t(strip.pixels) : i / int32_t(channels));
  };
  const auto offset_of = [&](int32_t i, int64_t pixel) {
    const int32_t channel = planar_ ? i / int32_t(strip.pixels) : i % int32_t(channels);
    return source_offset(pixel, channel) - strip.source_start;
  };

  strip.first_run = runs_.size();
  for (int64_t start = 0, end = 0; start < results; start = end) {
    // With planar results, each channel sweeps the whole source: one run transposes it only once.
    const bool whole = planar_ && channels > 1;
    int64_t low = strip.source_size, high = 0;
    do {
      for (const int64_t stop = std::min(end + lanes, results); end < stop; ++end) {
        const int64_t x = pixel_of(end);
        if (taps_.count[x] == 0) continue;
        const int64_t first = offset_of(end, taps_.first[x]);
        const int64_t last = first + (taps_.count[x] - 1) * source_.pixel_stride;
        low = std::min({low, first, last});
        high = std::max({high, first + 1, last + 1});
      }
    } while (end < results && (whole || high - low < kRunSize));
    low = std::min(low, high) / lanes * lanes;
    runs_.push_back(
        {low, high - low, start, ceil_div(end - start, lanes), widths_.size(), table_.size()});
    scratch_bytes_ = std::max(scratch_bytes_, (1 + round_up(high - low, lanes)) * lanes * 4);

    for (int64_t block = start; block < end; block += lanes) {
      const int64_t used = std::min(lanes, end - block), base = std::ssize(table_);
      int32_t width = 1;
      for (int64_t r = 0; r < used; ++r) width = std::max(width, taps_.count[pixel_of(block + r)]);
      widths_.push_back(width);
      table_.resize(base + width * lanes);
      for (int64_t r = 0; r < used; ++r) {
        const int64_t x = pixel_of(block + r), first = offset_of(block + r, taps_.first[x]) - low;
        for (int64_t k = 0; k < taps_.count[x]; ++k) {
          const auto offset = static_cast<int32_t>((1 + first + k * source_.pixel_stride) * lanes);
          table_[base + k * lanes + r] = {offset * 4, taps_.weights_of(x)[k]};
        }
      }
    }
  }
  strip.end_run = runs_.size();
}

int64_t RowResizer::table_bytes() const {
  return taps_.bytes() + std::ssize(table_) * sizeof(AcrossRows::Tap);
}

void RowResizer::run(const Strip& strip, const float* source, float* result,
                     std::byte* scratch) const {
  if (group_ == 1) {
    const int64_t x = strip.first_pixel, origin = taps_.first[x];
    const int64_t start = strip.source_size > 0 ? source_offset(origin, 0) - strip.source_start : 0;
    routines_.across_channels({source + start, origin, source_.pixel_stride, source_.channel_stride,
                               source_.channels, result, strip.pixels, &taps_.first[x],
                               &taps_.count[x], taps_.weights_of(x), taps_.width});
    return;
  }
  for (size_t i = strip.first_run; i < strip.end_run; ++i) {
    const Run& run = runs_[i];
    routines_.across_rows({source + run.source_start, source_pitch_, run.source_size,
                           result + run.result_start, result_pitch_, run.blocks,
                           &widths_[run.first_width], &table_[run.first_tap],
                           reinterpret_cast<float*>(scratch)});
  }
}

}  // namespace plait::cpu::resize
