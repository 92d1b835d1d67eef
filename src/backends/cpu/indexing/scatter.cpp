// Writes or adds at indices, in order, over a copy of the base.
#include "backends/cpu/indexing/indexed.hpp"

namespace plait::cpu {
namespace {

// `Combine` gives an element's new value from its old one and an update.
template <class T, class Combine>
class Scatter final : public IndexedKernel {
 public:
  Scatter(const KernelRequest& request, Combine combine)
      : IndexedKernel("scatter", request, request.op<ir::Scatter>().axis, Split::rows),
        combine_(combine) {}

 private:
  void run_block(Block block) const override {
    with_indices(block.views[1], [&](auto index_at) { scatter(block, index_at); });
  }

  template <class IndexAt>
  void scatter(const Block& block, IndexAt index_at) const {
    const auto [base, indices, updates, output] = block.views;
    const int64_t length = block.end, width = block.width, count = extent(1);
    const auto update = [=, this](int64_t p, int64_t lane, int64_t index) {
      T& element = *output.template at<T>(index, lane);
      element = combine_(element, *updates.template at<T>(p, lane));
    };
    if (lengthwise()) {
      for (int64_t first = 0; first < width; first += kGroup) {
        for (int64_t lane = first; lane < std::min(first + kGroup, width); ++lane) {
          copy_line(output.template at<T>(0, lane), output.along, base.template at<T>(0, lane),
                    base.along, length);
        }
        visit_lines(block, first, 0, count, index_at, update);
      }
      return;
    }
    for (int64_t p = block.begin; p < length; ++p)
      copy_line(output.template at<T>(p), output.across, base.template at<T>(p), base.across,
                width);
    for (int64_t p = 0; p < count; ++p) {
      if (!has_one_index_per_row()) {
        for (int64_t lane = 0; lane < width; ++lane) update(p, lane, index_at(p, lane));
      } else if (const int64_t row = index_at(p, 0); row >= block.begin && row < block.end) {
        update_row(output.template at<T>(row), updates.template at<T>(p), width);
      }
    }
  }

  void update_row(T* __restrict row, const T* __restrict updates, int64_t width) const {
    for (int64_t lane = 0; lane < width; ++lane) row[lane] = combine_(row[lane], updates[lane]);
  }

  Combine combine_;
};

template <class T, class Combine>
KernelPtr make_scatter(const KernelRequest& request, Combine combine) {
  return std::make_unique<Scatter<T, Combine>>(request, combine);
}

}  // namespace

KernelPtr make_scatter_kernel(const KernelRequest& request) {
  const DType dtype = request.step.outputs[0].dtype;
  const bool accumulates = request.op<ir::Scatter>().accumulate;
  if (accumulates && dtype == DType::f32) return make_scatter<float>(request, std::plus<float>());
  return by_element_size(dtype, [&]<class T>(T) {
    if (!accumulates) return make_scatter<T>(request, [](T, T update) { return update; });
    if (is_integer(dtype)) return make_scatter<T>(request, std::plus<T>());
    return make_scatter<T>(request, [dtype](T sum, T update) {
      store_real(&sum, dtype, 0, load_real(&sum, dtype, 0) + load_real(&update, dtype, 0));
      return sum;
    });
  });
}

}  // namespace plait::cpu
