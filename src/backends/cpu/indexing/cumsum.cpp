// Running sums. Reals are totalled in f64, so that a long line loses no accuracy.
#include <algorithm>

#include "backends/cpu/indexing/lines.hpp"
#include "backends/cpu/kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/indexing/cumsum.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {
namespace {

template <class T>
using Total = hwy::If<std::is_same_v<T, float>, double, T>;

// Each lane becomes the sum of those up to it.
template <size_t kReach = 1, class D>
HWY_INLINE hn::Vec<D> ScanLanes(D d, hn::Vec<D> x) {
  if constexpr (kReach >= hn::MaxLanes(D())) {
    return x;
  } else {
    return ScanLanes<2 * kReach>(d, hn::Add(x, hn::SlideUpLanes(d, x, kReach)));
  }
}

template <class T>
HWY_INLINE void SumLine(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t length) {
  Total<T> total = 0;
  int64_t i = 0;
  // One real at a time would wait for each addition. Here only one for each vector is waited for.
  if constexpr (std::is_same_v<T, float>) {
    const hn::ScalableTag<double> d;
    const hn::Rebind<float, decltype(d)> narrow;
    constexpr int64_t kCount = hn::MaxLanes(d);
    auto before = hn::Zero(d);
    for (; from_step == 1 && to_step == 1 && i + kCount <= length; i += kCount) {
      const auto sums = ScanLanes(d, hn::PromoteTo(d, hn::LoadU(narrow, from + i)));
      hn::StoreU(hn::DemoteTo(narrow, hn::Add(sums, before)), narrow, to + i);
      before = hn::Add(before, hn::BroadcastLane<kCount - 1>(sums));
    }
    total = hn::GetLane(before);
  }
  HWY_UNROLL(4)
  for (; i < length; ++i) to[i * to_step] = static_cast<T>(total += from[i * from_step]);
}

template <class T>
HWY_INLINE void SumRow(Total<T>* HWY_RESTRICT totals, const T* from, int64_t from_step, T* to,
                       int64_t to_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    to[i * to_step] = static_cast<T>(totals[i] += from[i * from_step]);
}

template <class T>
class CumSum final : public LinesKernel {
 public:
  explicit CumSum(const KernelRequest& request)
      : LinesKernel("cumsum", request, request.op<ir::CumSum>().axis, Split::never) {}

 private:
  void run_block(Block block) const override {
    const View input = block.views[0], output = block.views[1];
    if (lengthwise()) {
      for (int64_t lane = 0; lane < block.width; ++lane)
        SumLine(input.at<T>(0, lane), input.along, output.at<T>(0, lane), output.along, block.end);
      return;
    }
    constexpr int64_t kAtOnce = 1024;
    Total<T> totals[kAtOnce];
    for (int64_t lane = 0; lane < block.width; lane += kAtOnce) {
      const int64_t count = std::min(kAtOnce, block.width - lane);
      std::fill_n(totals, count, 0);
      for (int64_t p = 0; p < block.end; ++p) {
        const T* from = input.at<T>(p, lane);
        T* to = output.at<T>(p, lane);
        // The compiler vectorises only the steps that it knows.
        input.across == 1 && output.across == 1
            ? SumRow(totals, from, 1, to, 1, count)
            : SumRow(totals, from, input.across, to, output.across, count);
      }
    }
  }
};

KernelPtr MakeCumSum(const KernelRequest& request) {
  if (request.step.outputs[0].dtype == DType::f32) return std::make_unique<CumSum<float>>(request);
  return std::make_unique<CumSum<uint64_t>>(request);
}

}  // namespace
}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu {

KernelPtr make_cumsum_kernel(const KernelRequest& request) {
  return PLAIT_DISPATCH(request.options.isa, MakeCumSum)(request);
}

}  // namespace plait::cpu
#endif
