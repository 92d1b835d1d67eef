#include "backends/cpu/resize/one_pass.hpp"

#include <algorithm>

#include "backends/cpu/kernels/tile_ops.hpp"
#include "backends/cpu/last_level_cache.hpp"

namespace plait::cpu::resize {
namespace {

using Pair = OnePass::Pair;

constexpr int64_t kLeastChannels = 4;  // Fewer leave most of a vector idle.

bool has_one_or_two(const ir::Taps& taps) {
  return taps.width <= 2 && std::ranges::min(taps.count) > 0;
}

bool only_picks(const ir::Taps& taps) {
  return taps.width == 1 && std::ranges::count(taps.weights, 1.0F) == taps.size();
}

// A single tap counts twice at half its weight, since a weight of 0 would turn infinity into NaN.
std::vector<Pair> pairs_of(const ir::Taps& taps, int64_t stride) {
  std::vector<Pair> pairs;
  pairs.reserve(taps.size());
  for (int64_t i = 0; i < taps.size(); ++i) {
    const float* weights = taps.weights_of(i);
    const int64_t first = taps.first[i] * stride;
    pairs.push_back(taps.count[i] == 2 ? Pair{{first, first + stride}, {weights[0], weights[1]}}
                                       : Pair{{first, first}, {weights[0] / 2, weights[0] / 2}});
  }
  return pairs;
}

class OnePassKernel final : public Kernel {
 public:
  OnePassKernel(const Geometry& geometry, const Options& options, const Routines& routines)
      : geometry_(geometry),
        rows_(pairs_of(geometry.height(), geometry.input.strides[kHeight])),
        pixels_(pairs_of(geometry.along, geometry.row.pixel_stride)) {
    const RowLayout& row = geometry.row;
    job_ = {.to_stride = geometry.output.strides[kHeight],
            .from_size = (geometry.input.shape[kWidth] - 1) * row.pixel_stride + row.channels,
            .channels = row.channels,
            .pixels = pixels_};
    const bool picks = only_picks(geometry.height()) && only_picks(geometry.along);
    if (row.channels < routines.lanes && add_shuffles(routines.lanes)) {
      pass_ = routines.shuffled[picks];
    } else if (row.channels >= kLeastChannels) {
      pass_ = routines.by_pixels[picks];
      if (geometry.result == DType::f32 && row.channels % routines.lanes == 0)
        vector_bytes_ = bytes_of(DType::f32, routines.lanes);
    } else if (picks && job_.from_size <= INT32_MAX) {
      add_picks();
      pass_ = routines.picked;
    }

    const int64_t vectors = ceil_div(row_size(), picks_.empty() ? routines.lanes : 2);
    const double nanoseconds = total_rows() * (1 + vectors * (picks ? 1.0 : 1.5));
    const int64_t per_thread = std::clamp<double>(nanoseconds / options.nthr / 40e3, 1, 16);
    rows_per_item_ = ceil_div(total_rows(), options.nthr * per_thread);
    needs_.name = "resize in one pass";
    needs_.phases = {{ceil_div(total_rows(), rows_per_item_), nanoseconds}};
    needs_.own_bytes = (rows_.size() + pixels_.size()) * sizeof(Pair) +
                       shuffles_.size() * sizeof(OnePass::Shuffle) +
                       picks_.size() * sizeof(int32_t);
    plan_streaming(options.isa);
  }

  bool is_usable() const { return pass_ != nullptr; }

  void run(int /*phase*/, int64_t item, const Frame& frame) const override {
    const Operand &input = geometry_.input, &output = geometry_.output;
    const int64_t element = bits_of(input.dtype) / 8, height = std::ssize(rows_);
    const std::byte* from = address_of(input, frame.buffers);
    std::byte* to = address_of(output, frame.buffers);
    const int64_t begin = item * rows_per_item_;
    RowCursor plane(geometry_, 1, begin / height);
    OnePass job = job_;
    for (int64_t y = begin % height, left = std::min(rows_per_item_, total_rows() - begin);
         left > 0; left -= std::ssize(job.rows), y = 0, plane.advance()) {
      const auto start_in = [&](const Operand& operand, int64_t z) {
        return element *
               (plane.index[kBatch] * operand.strides[kBatch] +
                plane.index[kChannel] * operand.strides[kChannel] + z * operand.strides[kDepth]);
      };
      const int64_t z = plane.index[kDepth];
      job.from = from + start_in(input, geometry_.depth.first[z]);
      job.to = to + start_in(output, z) + y * job.to_stride * element;
      job.rows = std::span(rows_).subspan(y, std::min(left, height - y));
      job.streams = stream_.run && has_aligned_vectors(job);
      stream_.run && !job.streams ? pass_through_slot(job, frame.slot) : pass_(job);
    }
    if (stream_.run) finish_streaming();
  }

 private:
  int64_t total_rows() const { return geometry_.planes * std::ssize(rows_); }

  int64_t row_size() const { return std::ssize(pixels_) * job_.channels; }

  bool has_aligned_vectors(const OnePass& job) const {
    return vector_bytes_ > 0 && reinterpret_cast<int64_t>(job.to) % vector_bytes_ == 0 &&
           bytes_of(DType::f32, job.to_stride) % vector_bytes_ == 0;
  }

  void add_picks() {
    for (const Pair& pixel : pixels_) {
      for (int64_t channel = 0; channel < job_.channels; ++channel)
        picks_.push_back(static_cast<int32_t>(pixel.offsets[0] + channel));
    }
    job_.picks = picks_;
  }

  void plan_streaming(Isa isa) {
    constexpr int64_t kSlotBytes = 8 << 10, kLongestRowBytes = 128 << 10;
    const DType dtype = geometry_.result;
    const int64_t row_bytes = bytes_of(dtype, row_size()), bytes = total_rows() * row_bytes;
    if (row_bytes > kLongestRowBytes ||
        !is_worth_streaming(bytes, bytes + bytes_of(dtype, element_count(geometry_.input.shape))))
      return;
    stream_ = {.run = stream_op(isa), .to = 0, .from = {1, -1, -1}, .to_step = bytes_of(dtype, 1)};
    rows_per_slot_ = ceil_div(kSlotBytes, row_bytes);
    needs_.slot_bytes = round_up(rows_per_slot_ * row_bytes, 64);
  }

  void pass_through_slot(const OnePass& whole, std::byte* slot) const {
    const int64_t element = stream_.to_step, rows = std::ssize(whole.rows);
    OnePass part = whole;
    part.to = slot, part.to_stride = row_size();
    for (int64_t row = 0; row < rows; row += rows_per_slot_) {
      part.rows = whole.rows.subspan(row, std::min(rows_per_slot_, rows - row));
      pass_(part);
      const int64_t step = whole.to_stride * element;
      const Place places[] = {{reinterpret_cast<int64_t>(whole.to) + row * step, step},
                              {reinterpret_cast<int64_t>(slot), row_size() * element}};
      stream_.run(stream_, places, std::ssize(part.rows), row_size());
    }
  }

  // False if some vector of results reads more than a vector of the source.
  bool add_shuffles(int64_t lanes) {
    const int64_t channels = job_.channels, size = row_size();
    for (int64_t next = 0; next < size; next += lanes) {
      // The last vector moves back to end with its row, in the source too.
      const int64_t to = std::max<int64_t>(std::min(next, size - lanes), 0);
      const int64_t lowest = pixels_[to / channels].offsets[0];
      OnePass::Shuffle shuffle{std::max<int64_t>(std::min(lowest, job_.from_size - lanes), 0), to};
      for (int64_t i = 0; i < std::min(lanes, size); ++i) {
        const Pair& pair = pixels_[(to + i) / channels];
        for (int k = 0; k < 2; ++k) {
          const int64_t lane = pair.offsets[k] + (to + i) % channels - shuffle.from;
          if (lane >= lanes) return false;
          shuffle.lanes[k][i] = static_cast<int32_t>(lane);
          shuffle.weights[k][i] = pair.weights[k];
        }
      }
      shuffles_.push_back(shuffle);
    }
    job_.shuffles = shuffles_;
    return true;
  }

  Geometry geometry_;
  std::vector<Pair> rows_, pixels_;
  std::vector<OnePass::Shuffle> shuffles_;
  std::vector<int32_t> picks_;
  OnePass job_;
  OnePassFn pass_ = nullptr;
  TileOp stream_;  // From the slot to an output that is too large to cache.
  int64_t rows_per_item_ = 1, rows_per_slot_ = 0;
  int64_t vector_bytes_ = 0;  // Not 0 if the pass can store past the caches by itself.
};

}  // namespace

KernelPtr try_make_one_pass(const KernelRequest& request, const Geometry& geometry) {
  const RowLayout& row = geometry.row;
  const bool dense = geometry.has_dense_pixels() && geometry.gather_step == 1 &&
                     row.pixel_stride > 0 && (row.channels == 1 || row.channel_stride == 1);
  if (!dense || std::get<Call>(request.step.work).epilogue || geometry.clamps ||
      geometry.input.dtype != geometry.result || !only_picks(geometry.depth) ||
      !has_one_or_two(geometry.height()) || !has_one_or_two(geometry.along)) {
    return nullptr;
  }
  auto kernel = std::make_unique<OnePassKernel>(
      geometry, request.options,
      routines_for(geometry.result, geometry.result, request.options.isa));
  return kernel->is_usable() ? std::move(kernel) : nullptr;
}

}  // namespace plait::cpu::resize
