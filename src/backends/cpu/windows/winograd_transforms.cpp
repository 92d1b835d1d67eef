#include "backends/cpu/windows/winograd_transforms.hpp"

#include "backends/cpu/kernels/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/windows/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void to_points(VF& a, VF& b, VF& c, VF& e) {
  const VF sum = hn::Add(b, c), difference = hn::Sub(c, b);
  a = hn::Sub(a, c), e = hn::Sub(b, e), b = sum, c = difference;
}

// Leaves the two results in `a` and `b`.
HWY_INLINE void from_points(VF& a, VF& b, VF c, VF e) {
  a = hn::Add(hn::Add(a, b), c), b = hn::Sub(hn::Sub(b, c), e);
}

void transform_input(const float* const* pixels, int64_t channels, float* points,
                     int64_t point_stride) {
  for (int64_t start = 0; start < channels; start += kLanes) {
    // The last vector overlaps the one before it rather than pass the end of the channels.
    const int64_t c = HWY_MIN(start, channels - kLanes);
    VF v[16];
    HWY_UNROLL(16)
    for (int i = 0; i < 16; ++i) v[i] = hn::LoadU(DF(), pixels[i] + c);
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) to_points(v[i], v[4 + i], v[8 + i], v[12 + i]);
    HWY_UNROLL(4)
    for (int i = 0; i < 16; i += 4) to_points(v[i], v[i + 1], v[i + 2], v[i + 3]);
    HWY_UNROLL(16)
    for (int i = 0; i < 16; ++i) hn::StoreU(v[i], DF(), points + i * point_stride + c);
  }
}

bool transform_output(const float* points, int64_t point_stride, int64_t channels,
                      const windows::WinogradResults& results) {
  VF total = hn::Zero(DF());
  for (int64_t c = 0; c < channels; c += kLanes) {
    VF v[16];
    HWY_UNROLL(16)
    for (int i = 0; i < 16; ++i) v[i] = hn::LoadU(DF(), points + i * point_stride + c);
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) from_points(v[i], v[4 + i], v[8 + i], v[12 + i]);
    HWY_UNROLL(2)
    for (int row = 0; row < 2; ++row) {
      VF* line = v + 4 * row;
      from_points(line[0], line[1], line[2], line[3]);
      hn::StoreU(line[0], DF(), results.at(row, 0) + c);
      hn::StoreU(line[1], DF(), results.at(row, 1) + c);
      total = hn::Add(total, hn::Add(line[0], line[1]));
    }
  }
  return hn::AllTrue(DF(), hn::IsFinite(total));
}

// Undoes the weights' transform. The first of the four points is the first tap as it stands.
HWY_INLINE void to_taps(VF& b, VF& c, VF e) { b = hn::Sub(b, c), c = e; }

void repair(const float* const* pixels, int64_t inputs, const float* weights, int64_t point_stride,
            int64_t channels, const windows::WinogradResults& results) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    VF sums[4] = {};
    for (int64_t input = 0; input < inputs; ++input) {
      const float* first = weights + input * matmul::kPanelLanes + c;
      VF w[16];
      HWY_UNROLL(16)
      for (int i = 0; i < 16; ++i) w[i] = hn::LoadU(DF(), first + i * point_stride);
      HWY_UNROLL(4)
      for (int i = 0; i < 4; ++i) to_taps(w[4 + i], w[8 + i], w[12 + i]);
      HWY_UNROLL(3)
      for (int i = 0; i < 12; i += 4) to_taps(w[i + 1], w[i + 2], w[i + 3]);
      HWY_UNROLL(36)
      for (int i = 0; i < 36; ++i) {
        const int tap = i / 12 * 4 + i / 4 % 3, corner = i % 4 / 2 * 4 + i % 2;
        sums[i % 4] = hn::MulAdd(hn::Set(DF(), pixels[corner + tap][input]), w[tap], sums[i % 4]);
      }
    }
    for (int i = 0; i < 4; ++i) {
      float* at = results.at(i / 2, i % 2) + c;
      const VF result = hn::LoadU(DF(), at);
      hn::StoreU(hn::IfThenElse(hn::IsFinite(result), result, sums[i]), DF(), at);
    }
  }
}

}  // namespace

windows::WinogradTransforms winograd_transforms() {
  return {transform_input, transform_output, repair};
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

windows::WinogradTransforms windows::winograd_transforms_of(Isa isa) {
  return PLAIT_DISPATCH(isa, winograd_transforms)();
}

}  // namespace plait::cpu
#endif
