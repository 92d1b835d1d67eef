// Running sums. Reals are totalled in f64, so that a long line loses no accuracy.
#include <algorithm>

#include "backends/cpu/indexing/lines.hpp"

namespace plait::cpu {
namespace {

template <class T, class Total>
class CumSum final : public LinesKernel {
 public:
  explicit CumSum(const KernelRequest& request)
      : LinesKernel("cumsum", request, request.op<ir::CumSum>().axis, Split::never) {}

 private:
  void run_block(Block block) const override {
    int64_t lane = 0;
    if (lengthwise()) {
      // Each addition of reals waits for the last one of its line, so a few lines go side by side.
      for (; std::is_floating_point_v<T> && lane + 4 <= block.width; lane += 4)
        sum<4>(block, lane, 4);
      for (; lane < block.width; ++lane) sum<1>(block, lane, 1);
    }
    constexpr int64_t kAtOnce = 256;
    for (; lane < block.width; lane += kAtOnce)
      sum<kAtOnce>(block, lane, std::min(kAtOnce, block.width - lane));
  }

  template <int64_t kMost>
  [[gnu::always_inline]] static void sum(const Block& block, int64_t first, int64_t count) {
    const View input = block.views[0], output = block.views[1];
    Total totals[kMost] = {};
    for (int64_t p = 0, end = block.end; p < end; ++p) {
      const T* from = input.at<T>(p, first);
      T* to = output.at<T>(p, first);
      for (int64_t i = 0; i < count; ++i)
        to[i * output.across] = static_cast<T>(totals[i] += from[i * input.across]);
    }
  }
};

}  // namespace

KernelPtr make_cumsum_kernel(const KernelRequest& request) {
  if (request.step.outputs[0].dtype == DType::f32)
    return std::make_unique<CumSum<float, double>>(request);
  return std::make_unique<CumSum<uint64_t, uint64_t>>(request);
}

}  // namespace plait::cpu
