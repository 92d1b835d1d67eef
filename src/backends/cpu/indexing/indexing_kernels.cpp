// Gather, scatter and cumsum.
#include <algorithm>
#include <cstring>

#include "backends/cpu/indexing/lines.hpp"
#include "backends/cpu/kernel_factories.hpp"
#include "base/error.hpp"

namespace plait::cpu {
namespace {

std::vector<Operand> operands_of(const Step& step) {
  std::vector<Operand> operands = step.inputs;
  operands.push_back(step.outputs[0]);
  return operands;
}

template <class T>
void copy_line(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, count * sizeof(T));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

// Operand 1 holds indices into operand 0.
class IndexedKernel : public LinesKernel {
 protected:
  IndexedKernel(const char* name, const KernelRequest& request, int axis, bool split_axis)
      : LinesKernel(name, operands_of(request.step), axis, split_axis, request.options.nthr),
        index_type_(request.step.inputs[1].dtype),
        limit_(extent(0)) {}

  int64_t index_at(const View& indices, int64_t position, int64_t lane) const {
    const int64_t at = position * indices.along + lane * indices.across;
    const int64_t index =
        index_type_ == DType::s64   ? reinterpret_cast<const int64_t*>(indices.data)[at]
        : index_type_ == DType::s32 ? reinterpret_cast<const int32_t*>(indices.data)[at]
                                    : load_integer(indices.data, index_type_, at);
    if (index < -limit_ || index >= limit_) {
      fail(ErrorKind::invalid_input, needs_.name, " index ", index,
           " is out of range for an axis of ", limit_, " elements");
    }
    return index < 0 ? index + limit_ : index;
  }

 private:
  DType index_type_;
  int64_t limit_;
};

template <class T>
class Gather final : public IndexedKernel {
 public:
  explicit Gather(const KernelRequest& request)
      : IndexedKernel("gather", request, request.op<ir::Gather>().axis, true) {}

 private:
  void run_block(const Block& block) const override {
    const auto& [data, indices, output, unused] = block.views;
    for (int64_t p = block.begin; p < block.end; ++p) {
      T* to = output.template line<T>(p);
      if (indices.across == 0) {
        copy_line(to, output.across, data.template line<T>(index_at(indices, p, 0)), data.across,
                  block.width);
        continue;
      }
      for (int64_t i = 0; i < block.width; ++i) {
        to[i * output.across] = data.template line<T>(index_at(indices, p, i))[i * data.across];
      }
    }
  }
};

template <class T>
class Scatter final : public IndexedKernel {
 public:
  explicit Scatter(const KernelRequest& request)
      : IndexedKernel("scatter", request, request.op<ir::Scatter>().axis, false),
        dtype_(request.step.outputs[0].dtype),
        accumulate_(request.op<ir::Scatter>().accumulate) {}

 private:
  void run_block(const Block& block) const override {
    const auto& [base, indices, updates, output] = block.views;
    for (int64_t p = 0; p < block.end; p += block.width == 1 ? block.end : 1) {
      const bool by_axis = block.width == 1;
      copy_line(output.template line<T>(p), by_axis ? output.along : output.across,
                base.template line<T>(p), by_axis ? base.along : base.across,
                by_axis ? block.end : block.width);
    }
    const int64_t run = indices.across == 0 ? block.width : 1;
    for (int64_t p = 0; p < extent(1); ++p) {
      for (int64_t i = 0; i < block.width; i += run) {
        update(output.template line<T>(index_at(indices, p, i)) + i * output.across, output.across,
               updates.template line<T>(p) + i * updates.across, updates.across, run);
      }
    }
  }

  void update(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t count) const {
    const auto add = [&](auto* sums, const auto* terms) {
      for (int64_t i = 0; i < count; ++i) sums[i * to_stride] += terms[i * from_stride];
    };
    if (!accumulate_) return copy_line(to, to_stride, from, from_stride, count);
    if (is_integer(dtype_)) return add(to, from);
    if (dtype_ == DType::f32)
      return add(reinterpret_cast<float*>(to), reinterpret_cast<const float*>(from));
    for (int64_t i = 0; i < count; ++i) {
      store_real(to, dtype_, i * to_stride,
                 load_real(to, dtype_, i * to_stride) + load_real(from, dtype_, i * from_stride));
    }
  }

  DType dtype_;
  bool accumulate_;
};

template <class T, class Total>
class CumSum final : public LinesKernel {
 public:
  explicit CumSum(const KernelRequest& request)
      : LinesKernel("cumsum", operands_of(request.step), request.op<ir::CumSum>().axis, false,
                    request.options.nthr) {}

 private:
  void run_block(const Block& block) const override {
    const View &input = block.views[0], &output = block.views[1];
    if (block.width == 1) {
      Total total = 0;
      for (int64_t p = 0; p < block.end; ++p)
        *output.line<T>(p) = static_cast<T>(total += *input.line<T>(p));
      return;
    }
    constexpr int64_t kAtOnce = 256;
    for (int64_t first = 0; first < block.width; first += kAtOnce) {
      const int64_t count = std::min(kAtOnce, block.width - first);
      Total totals[kAtOnce] = {};
      for (int64_t p = 0; p < block.end; ++p) {
        const T* from = input.line<T>(p) + first * input.across;
        T* to = output.line<T>(p) + first * output.across;
        for (int64_t i = 0; i < count; ++i)
          to[i * output.across] = static_cast<T>(totals[i] += from[i * input.across]);
      }
    }
  }
};

template <template <class> class Sized>
KernelPtr by_element_size(const KernelRequest& request) {
  switch (bits_of(request.step.outputs[0].dtype)) {
    case 64:
      return std::make_unique<Sized<uint64_t>>(request);
    case 32:
      return std::make_unique<Sized<uint32_t>>(request);
    case 16:
      return std::make_unique<Sized<uint16_t>>(request);
    default:
      return std::make_unique<Sized<uint8_t>>(request);
  }
}

}  // namespace

KernelPtr make_gather_kernel(const KernelRequest& request) {
  return by_element_size<Gather>(request);
}
KernelPtr make_scatter_kernel(const KernelRequest& request) {
  return by_element_size<Scatter>(request);
}

KernelPtr make_cumsum_kernel(const KernelRequest& request) {
  if (request.step.outputs[0].dtype == DType::f32)
    return std::make_unique<CumSum<float, double>>(request);
  return std::make_unique<CumSum<uint64_t, uint64_t>>(request);
}

}  // namespace plait::cpu
