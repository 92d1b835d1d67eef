// Reads at indices.
#include "backends/cpu/indexing/indexed.hpp"

namespace plait::cpu {
namespace {

template <class T>
class Gather final : public IndexedKernel {
 public:
  explicit Gather(const KernelRequest& request)
      : IndexedKernel("gather", request, request.op<ir::Gather>().axis, Split::anywhere) {}

 private:
  void run_block(Block block) const override {
    with_indices(block.views[1], [&](auto index_at) { gather(block, index_at); });
  }

  template <class IndexAt>
  void gather(const Block& block, IndexAt index_at) const {
    const auto [data, indices, output, unused] = block.views;
    const int64_t begin = block.begin, end = block.end, width = block.width;
    const auto move = [=](int64_t p, int64_t lane, int64_t index) {
      *output.template at<T>(p, lane) = *data.template at<T>(index, lane);
    };
    if (lengthwise()) {
      for (int64_t lane = 0; lane < width; lane += kGroup)
        visit_lines(block, lane, begin, end, index_at, move);
    } else if (indices.across == 0) {
      for (int64_t p = begin; p < end; ++p) {
        copy_line(output.template at<T>(p), output.across, data.template at<T>(index_at(p, 0)),
                  data.across, width);
      }
    } else {
      for (int64_t p = begin; p < end; ++p) {
        for (int64_t lane = 0; lane < width; ++lane) move(p, lane, index_at(p, lane));
      }
    }
  }
};

}  // namespace

KernelPtr make_gather_kernel(const KernelRequest& request) {
  return by_element_size(request.step.outputs[0].dtype,
                         [&]<class T>(T) { return std::make_unique<Gather<T>>(request); });
}

}  // namespace plait::cpu
