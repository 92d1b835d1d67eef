#include "backends/cpu/kernel_factories.hpp"

#include "backends/cpu/attention/attention.hpp"
#include "base/error.hpp"

namespace plait::cpu {

KernelPtr make_kernel(const KernelRequest& request) {
  if (std::holds_alternative<Loop>(request.step.work)) return make_loop_kernel(request);
  if (std::holds_alternative<Decomposed>(request.step.work)) return make_decomposed_kernel(request);
  const ir::Op& op = std::get<Call>(request.step.work).op;
  if (ir::is<ir::MatMul>(op)) return make_matmul_kernel(request);
  if (ir::is<ir::Attention>(op)) return make_attention_kernel(request);
  if (ir::is<ir::AttentionBackward>(op)) return make_attention_backward_kernel(request);
  if (ir::is<ir::Conv>(op)) return make_convolution_kernel(request);
  if (ir::is<ir::Pool>(op)) return make_pool_kernel(request);
  if (ir::is<ir::Resize>(op)) return make_resize_kernel(request);
  if (ir::is<ir::Gather>(op)) return make_gather_kernel(request);
  if (ir::is<ir::Scatter>(op)) return make_scatter_kernel(request);
  if (ir::is<ir::CumSum>(op)) return make_cumsum_kernel(request);
  fail(ErrorKind::unsupported, "the CPU has no kernel for ", name_of(op));
}

}  // namespace plait::cpu
