// An item transforms a run of tiles once, then multiplies it by some panels of the weights.
#include "backends/cpu/windows/winograd.hpp"

#include <array>

#include "backends/cpu/kernels/tile_program.hpp"
#include "backends/cpu/matmul/blocking.hpp"
#include "backends/cpu/matmul/matmul.hpp"
#include "backends/cpu/windows/geometry.hpp"
#include "backends/cpu/windows/winograd_transforms.hpp"

namespace plait::cpu::windows {
namespace {

using matmul::kPanelLanes;
using matmul::kTileRows;
using matmul::kWordBytes;

// Enough for the weights to stream past at leisure, and few enough for the points to stay in L2.
constexpr int64_t kMostTiles = 54;
constexpr int64_t kLineFloats =
    16;  // Added to strides, to spread the points over the cache's sets.
constexpr double kProductsPerNanosecond = 70;

class WinogradKernel final : public Kernel {
 public:
  explicit WinogradKernel(const KernelRequest& request)
      : image_(request.step.inputs[0]),
        weights_(request.step.inputs[1]),
        shape_(request.step.outputs[0].shape),
        pads_(request.op<ir::Conv>().window.pads_begin),
        channels_(image_.shape[1]),
        row_floats_(round_up(channels_, kLineFloats) + kLineFloats),
        tile_rows_(ceil_div(shape_[2], 2)),
        tile_columns_(ceil_div(shape_[3], 2)),
        registers_(matmul::registers_of(request.options.isa)),
        kernels_(matmul::real_kernels(request.options.isa, matmul::Arithmetic::f32,
                                      matmul::Spread::one)),
        transforms_(winograd_transforms_of(request.options.isa)),
        zeros_(channels_) {
    const int nthr = matmul::machine_of(request).nthr;
    tiles_ = {.indices = shape_[0] * tile_rows_ * tile_columns_, .unit = kTileRows};
    outputs_ = {.indices = shape_[1], .unit = kPanelLanes};
    tiles_.items = ceil_div(tiles_.indices, kMostTiles);
    if (tiles_.items > 1) tiles_.items = std::min(round_up(tiles_.items, nthr), tiles_.units());
    if (nthr > 1) outputs_.items = std::min(ceil_div(2 * nthr, tiles_.items), outputs_.units());
    tiles_.items = std::min(std::max(tiles_.items, ceil_div(nthr, outputs_.items)), tiles_.units());

    const Epilogue epilogue = matmul::epilogue_or_store(std::get<Call>(request.step.work).epilogue);
    program_.emplace(epilogue.program, epilogue.inputs, request.step.outputs.data(), 3, 1,
                     kPanelLanes, request.options.isa);
    const int64_t most = tiles_.most_per_item();
    input_stride_ = most * row_floats_ + kLineFloats;
    sum_stride_ = most * kPanelLanes + kLineFloats;
    Carver slot(needs_.slot_bytes);
    inputs_offset_ = slot.take(kWinogradPoints * input_stride_ * kWordBytes);
    sums_offset_ = slot.take(kWinogradPoints * sum_stride_ * kWordBytes);
    pixels_offset_ = slot.take(4 * std::min(most, tile_columns_) * kPanelLanes * kWordBytes);
    scratch_offset_ = slot.take(program_->scratch_bytes());
    needs_.name = "convolution, Winograd";
    needs_.phases = {
        {tiles_.items * outputs_.items,
         1.0 * kWinogradPoints * tiles_.indices * channels_ * shape_[1] / kProductsPerNanosecond}};
  }

  void run(int, int64_t item, const Frame& frame) const override {
    const int64_t tile_item = item % tiles_.items, output_item = item / tiles_.items;
    const Range tiles{tiles_.item_start(tile_item), tiles_.item_start(tile_item + 1)};
    const Range outputs{outputs_.item_start(output_item), outputs_.item_start(output_item + 1)};
    transform_inputs(tiles, frame);
    for (int64_t first = outputs.begin; first < outputs.end; first += kPanelLanes) {
      const Range panel{first, std::min(first + kPanelLanes, outputs.end)};
      for (int point = 0; point < kWinogradPoints; ++point)
        multiply(tiles.size(), point, panel, frame);
      store_outputs(tiles, panel, frame);
    }
  }

 private:
  static float* in_slot(const Frame& frame, int64_t offset) {
    return reinterpret_cast<float*>(frame.slot + offset);
  }

  // Calls visit(position in `tiles`, image, first row, columns of tiles) for each row of tiles.
  template <class Visit>
  void for_each_line(const Range& tiles, const Visit& visit) const {
    for (int64_t tile = tiles.begin; tile < tiles.end;) {
      const int64_t line = tile / tile_columns_, column = tile % tile_columns_;
      const int64_t count = std::min(tile_columns_ - column, tiles.end - tile);
      visit(tile - tiles.begin, line / tile_rows_, line % tile_rows_ * 2,
            Range{column, column + count});
      tile += count;
    }
  }

  std::array<const float*, kWinogradPoints> pixels_of(int64_t n, int64_t row, int64_t tile,
                                                      const Frame& frame) const {
    const float* image = address_of<float>(image_, frame.buffers) + n * image_.strides[0];
    const Range rows{0, image_.shape[2]}, columns{0, image_.shape[3]};
    const int64_t row_stride = image_.strides[2], pixel_stride = image_.strides[3];
    const int64_t top = row - pads_[0], left = 2 * tile - pads_[1];
    std::array<const float*, kWinogradPoints> pixels;
    for (int i = 0; i < kWinogradPoints; ++i) {
      const int64_t h = top + i / 4, w = left + i % 4;
      pixels[i] = rows.contains(h) && columns.contains(w)
                      ? image + h * row_stride + w * pixel_stride
                      : zeros_.data();
    }
    return pixels;
  }

  const float* weights_at(int point, int64_t output, const Frame& frame) const {
    return address_of<float>(weights_, frame.buffers) + point * weights_.strides[0] +
           output * channels_;
  }

  void transform_inputs(const Range& tiles, const Frame& frame) const {
    for_each_line(tiles, [&](int64_t position, int64_t n, int64_t row, const Range& line) {
      for (int64_t tile = line.begin; tile < line.end; ++tile, ++position) {
        transforms_.input(pixels_of(n, row, tile, frame).data(), channels_,
                          in_slot(frame, inputs_offset_) + position * row_floats_, input_stride_);
      }
    });
  }

  void multiply(int64_t tiles, int point, const Range& panel, const Frame& frame) const {
    constexpr int64_t kStepBytes = kPanelLanes * kWordBytes, kStepsPerTurn = 16;
    const auto bytes_at = [&](int at_point, int64_t output) {
      return reinterpret_cast<const std::byte*>(weights_at(at_point, output, frame));
    };
    matmul::Tile tile{.row_stride = row_floats_ * kWordBytes,
                      .lane_step = kStepBytes,
                      .steps = channels_,
                      .sum_stride = kPanelLanes,
                      .steps_per_turn = kStepsPerTurn};
    const std::byte* next = point + 1 < kWinogradPoints
                                ? bytes_at(point + 1, panel.begin)
                                : bytes_at(0, panel.end < shape_[1] ? panel.end : 0);
    tile.next_lanes = matmul::Prefetcher::of(next, 1, channels_ * kStepBytes, 0);
    tile.next_lanes.lines_per_turn =
        ceil_div(kStepsPerTurn * kStepBytes / 64,
                 ceil_div(tiles, kTileRows) * ceil_div(panel.size(), registers_.tile_lanes()));

    const std::byte* inputs = frame.slot + inputs_offset_ + point * input_stride_ * kWordBytes;
    float* sums = in_slot(frame, sums_offset_) + point * sum_stride_;
    for (int64_t row = 0; row < tiles; row += kTileRows) {
      tile.rows = inputs + row * tile.row_stride;
      tile.row_count = std::min<int64_t>(kTileRows, tiles - row);
      for (int64_t lane = 0; lane < panel.size(); lane += registers_.tile_lanes()) {
        const int64_t vectors = std::min<int64_t>(
            registers_.tile_vectors, ceil_div(panel.size() - lane, registers_.vector_lanes));
        tile.lanes = bytes_at(point, panel.begin) + lane * kWordBytes;
        tile.lane_count = vectors * registers_.vector_lanes;
        tile.sums = sums + row * kPanelLanes + lane;
        kernels_.of[tile.row_count - 1][vectors - 1](tile);
      }
    }
  }

  void store_outputs(const Range& tiles, const Range& panel, const Frame& frame) const {
    float* pixels = in_slot(frame, pixels_offset_);
    for_each_line(tiles, [&](int64_t position, int64_t n, int64_t row, const Range& line) {
      const int64_t row_stride = 2 * line.size() * kPanelLanes;
      for (int64_t i = 0; i < line.size(); ++i) {
        const WinogradResults results{pixels + 2 * i * kPanelLanes, row_stride};
        if (!transforms_.output(in_slot(frame, sums_offset_) + (position + i) * kPanelLanes,
                                sum_stride_, panel.size(), results)) {
          transforms_.repair(pixels_of(n, row, line.begin + i, frame).data(), channels_,
                             weights_at(0, panel.begin, frame), weights_.strides[0], panel.size(),
                             results);
        }
      }
      for (int64_t h = row; h < std::min(row + 2, shape_[2]); ++h) {
        const int64_t origin[] = {n, panel.begin, h, 2 * line.begin};
        program_->run(frame.buffers, origin, pixels + (h - row) * row_stride, kPanelLanes,
                      std::min(2 * line.end, shape_[3]) - 2 * line.begin, panel.size(),
                      frame.slot + scratch_offset_);
      }
    });
  }

  Operand image_, weights_;
  Dims shape_, pads_;
  int64_t channels_, row_floats_, tile_rows_, tile_columns_;
  matmul::Registers registers_;
  const matmul::MicroKernels& kernels_;
  WinogradTransforms transforms_;
  std::vector<float> zeros_;  // A pixel of the padding.
  matmul::Side tiles_, outputs_;
  std::optional<TileProgram> program_;
  int64_t input_stride_ = 0, sum_stride_ = 0;  // From one point to the next, in floats.
  int64_t inputs_offset_ = 0, sums_offset_ = 0, pixels_offset_ = 0, scratch_offset_ = 0;
};

}  // namespace

KernelPtr make_winograd_kernel(const KernelRequest& request) {
  return std::make_unique<WinogradKernel>(request);
}

}  // namespace plait::cpu::windows
