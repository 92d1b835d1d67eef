#include "backends/cpu/windows/depthwise_gradient.hpp"

#include <cstring>

#include "backends/cpu/kernels/simd.hpp"
#include "backends/cpu/windows/image_stager.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/windows/depthwise_gradient.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/tile_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

using namespace windows;

constexpr int64_t kChannelUnit = 16, kMostVectors = 4;

// Some rows and columns of windows, for one tap.
struct Patch {
  const float *image, *gradient;
  int64_t rows, columns;
  int64_t image_row_step, image_step, gradient_row_step;
};

// Neighbouring pixels have sums of their own, so that none waits for itself.
template <int kVectors>
void AddProducts(const Patch& patch, float* HWY_RESTRICT sums) {
  const DF d;
  VF totals[2][kVectors];
  Repeat<kVectors>(PLAIT_EACH(v) { totals[0][v] = totals[1][v] = hn::Zero(d); });
  for (int64_t row = 0; row < patch.rows; ++row) {
    const float* x = patch.image + row * patch.image_row_step;
    const float* dy = patch.gradient + row * patch.gradient_row_step;
    const auto take = PLAIT_EACH(side) {
      Repeat<kVectors>(PLAIT_EACH(v) {
        totals[side][v] =
            hn::MulAdd(hn::Load(d, x + v * kLanes), hn::Load(d, dy + v * kLanes), totals[side][v]);
      });
      x += patch.image_step, dy += kVectors * kLanes;
    };
    HWY_UNROLL(1)
    for (int64_t pairs = patch.columns / 2; pairs > 0; --pairs) take(0), take(1);
    if (patch.columns % 2 != 0) take(0);
  }
  Repeat<kVectors>(PLAIT_EACH(v) {
    float* at = sums + v * kLanes;
    hn::Store(hn::Add(hn::Load(d, at), hn::Add(totals[0][v], totals[1][v])), d, at);
  });
}

// An item is one part of one block of channels. Its lines of windows are staged a box at a time.
class DepthwiseGradient final : public Kernel {
 public:
  explicit DepthwiseGradient(const KernelRequest& request)
      : image_(with_three_axes(request.step.inputs[0]), request.options.isa),
        gradient_(with_three_axes(request.step.inputs[1]), request.options.isa),
        output_(request.step.outputs[0]) {
    const auto& op = request.op<ir::Conv>();
    const Dims& shape = request.step.inputs[1].shape;
    geometry_ = geometry_of(op.window, op.kernel, request.step.inputs[0].shape, shape);
    const auto& [depth, height, width] = geometry_;
    constexpr int64_t kPatchPixels = 96, kBoxPixels = 768;
    columns_ =
        ceil_div(width.outputs, ceil_div(width.outputs, std::max(kPatchPixels, width.reach())));
    patch_rows_ = std::max<int64_t>(kPatchPixels / columns_, 1);
    box_rows_ = std::min(height.outputs, std::max(kBoxPixels / columns_, 2 * height.reach()));
    lines_ = shape[0] * depth.outputs * ceil_div(width.outputs, columns_) * height.outputs;
    block_ = shape[1] > kChannelUnit ? kMostVectors * kLanes : kChannelUnit;

    const auto under = [](const Axis& axis, int64_t windows) {
      return std::min(axis.inputs, axis.reach_of(windows));
    };
    const int64_t pixel_bytes = bytes_of(DType::f32, block_), taps = output_.shape[1];
    Carver slot(needs_.slot_bytes);
    slot.take(taps * pixel_bytes);
    gradient_offset_ = slot.take(box_rows_ * columns_ * pixel_bytes);
    image_offset_ = slot.take(under(depth, 1) * under(height, box_rows_) * under(width, columns_) *
                              pixel_bytes);
    needs_.name = "depthwise convolution's weight gradient";
    needs_.phases = {{output_.shape[0] * ceil_div(shape[1], block_),
                      static_cast<double>(element_count(shape)) * (0.3 + 0.05 * taps)}};
  }

  void run(int /*phase*/, int64_t item, const Frame& frame) const override {
    const auto& [depth, height, width] = geometry_;
    const int64_t parts = output_.shape[0], part = item % parts, first = item / parts * block_;
    const Range channels{first, std::min(first + block_, output_.shape[2])};
    // Lanes without a channel must not hold subnormals, which are slow.
    std::memset(frame.slot, 0, channels.size() < block_ ? needs_.slot_bytes : gradient_offset_);
    const int64_t strips = ceil_div(width.outputs, columns_), end = lines_ * (part + 1) / parts;
    for (int64_t line = lines_ * part / parts; line < end;) {
      const int64_t h = line % height.outputs, strip = line / height.outputs;
      const int64_t w = strip % strips * columns_, d = strip / strips % depth.outputs;
      const int64_t rows = std::min({box_rows_, height.outputs - h, end - line});
      add_box({strip / strips / depth.outputs,
               channels,
               {{{d, d + 1}, {h, h + rows}, {w, std::min(w + columns_, width.outputs)}}}},
              frame);
      line += rows;
    }
    const Dims& strides = output_.strides;
    float* to = address_of<float>(output_, frame.buffers) + part * strides[0] + first * strides[2];
    const auto* sums = reinterpret_cast<const float*>(frame.slot);
    for (int64_t tap = 0; tap < output_.shape[1]; ++tap) {
      for (int64_t c = 0; c < channels.size(); ++c)
        to[tap * strides[1] + c * strides[2]] = sums[tap * block_ + c];
    }
  }

 private:
  void add_box(const Box& windows, const Frame& frame) const {
    const auto& [depth, height, width] = geometry_;
    const auto in_slot = [&](int64_t offset) {
      return reinterpret_cast<float*>(frame.slot + offset);
    };
    Box inputs = windows;
    for (int i = 0; i < kAxes; ++i) inputs.along[i] = geometry_[i].inputs_under(windows.along[i]);
    const Pixels x = image_.copy(frame.buffers, inputs, in_slot(image_offset_), block_);
    const Pixels dy = gradient_.copy(frame.buffers, windows, in_slot(gradient_offset_), block_);
    const auto add =
        // NOLINTNEXTLINE(misc-redundant-expression): they differ on wider vectors.
        block_ == kChannelUnit ? AddProducts<kChannelUnit / kLanes> : AddProducts<kMostVectors>;

    const auto& [planes, box_rows, box_columns] = windows.along;
    const Range plane_taps = depth.taps_of(planes.begin);
    for (int64_t top = box_rows.begin; top < box_rows.end; top += patch_rows_) {
      for (int64_t tap_d = plane_taps.begin; tap_d < plane_taps.end; ++tap_d) {
        for (int64_t tap_h = 0; tap_h < height.kernel; ++tap_h) {
          const Range rows =
              height.outputs_of(tap_h).within({top, std::min(top + patch_rows_, box_rows.end)});
          for (int64_t tap_w = 0; tap_w < width.kernel && rows.size() > 0; ++tap_w) {
            const Range columns = width.outputs_of(tap_w).within(box_columns);
            if (columns.size() == 0) continue;
            const int64_t corner =
                x.offset(depth.input_at(planes.begin, tap_d), height.input_at(rows.begin, tap_h),
                         width.input_at(columns.begin, tap_w));
            add({x.data + corner, dy.data + dy.offset(planes.begin, rows.begin, columns.begin),
                 rows.size(), columns.size(), height.stride * x.steps[1], width.stride * block_,
                 dy.steps[1]},
                in_slot(0) + ((tap_d * height.kernel + tap_h) * width.kernel + tap_w) * block_);
          }
        }
      }
    }
  }

  ImageStager image_, gradient_;
  Operand output_;
  Geometry geometry_;
  int64_t block_;                            // Of channels.
  int64_t columns_, box_rows_, patch_rows_;  // A patch's pixels stay in L1 for all the taps.
  int64_t lines_;                            // Of up to `columns_` windows each.
  int64_t gradient_offset_, image_offset_;   // In the slot, after the sums.
};

KernelPtr MakeDepthwiseGradient(const KernelRequest& request) {
  return std::make_unique<DepthwiseGradient>(request);
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

KernelPtr windows::make_depthwise_gradient_kernel(const KernelRequest& request) {
  return PLAIT_DISPATCH(request.options.isa, MakeDepthwiseGradient)(request);
}

}  // namespace plait::cpu
#endif
