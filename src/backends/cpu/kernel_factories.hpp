// One function for each kind of step, which picks and builds its kernel.
#pragma once

#include "backends/cpu/kernel.hpp"
#include "runtime/options.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu {

struct KernelRequest {
  const Step& step;
  const std::vector<Buffer>& buffers;  // To see which operands are constants, and read them.
  const Options& options;
  // In the body of a decomposed step, where nthr is 1 and the kernel must offer phases.
  bool in_slice = false;

  template <class Op>
  const Op& op() const {
    return std::get<Op>(std::get<Call>(step.work).op);
  }
};

KernelPtr make_kernel(const KernelRequest& request);

KernelPtr make_loop_kernel(const KernelRequest& request);
KernelPtr make_matmul_kernel(const KernelRequest& request);
KernelPtr make_convolution_kernel(const KernelRequest& request);
KernelPtr make_pool_kernel(const KernelRequest& request);
KernelPtr make_decomposed_kernel(const KernelRequest& request);
KernelPtr make_resize_kernel(const KernelRequest& request);
KernelPtr make_gather_kernel(const KernelRequest& request);
KernelPtr make_scatter_kernel(const KernelRequest& request);
KernelPtr make_cumsum_kernel(const KernelRequest& request);

}  // namespace plait::cpu
