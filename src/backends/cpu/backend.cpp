#include "backends/cpu/backend.hpp"

#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/executor/executable.hpp"
#include "backends/cpu/loop/reused_inputs.hpp"
#include "backends/cpu/loop/transposing_loops.hpp"
#include "backends/cpu/onednn/library.hpp"
#include "backends/cpu/resize/layout.hpp"
#include "backends/cpu/rewrites/narrow_reductions.hpp"
#include "backends/cpu/rewrites/specialise.hpp"
#include "backends/cpu/rewrites/variances.hpp"
#include "backends/cpu/windows/convolution.hpp"

namespace plait::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  std::string declines(const ir::Graph& graph, ir::NodeId node,
                       const Options& options) const override {
    return attention_declines(graph, node, options);
  }

  void specialise(ir::Graph& graph, const Options& options) const override {
    specialise_products(graph, options);
    if (!options.fuse) return;
    take_variances_by_block(graph);
    widen_narrow_reductions(graph);
  }

  Dims required_order(const ir::Graph& graph, ir::NodeId node, int index) const override {
    if (graph[node].as<ir::Resize>()) return resize::required_order(graph, node);
    return ir::is<ir::Conv, ir::Pool>(graph[node].op) ? window_order(graph, node, index) : Dims{};
  }

  bool accepts_epilogue(const Step& step, const Options& /*options*/) const override {
    const ir::Op& op = std::get<Call>(step.work).op;
    const auto* conv = std::get_if<ir::Conv>(&op);
    if (conv && conv->method == ir::Conv::Method::library) return onednn::accepts_epilogue(step);
    if (conv && conv->method == ir::Conv::Method::product && !windows::suits_product(step))
      return false;
    if (conv && conv->method == ir::Conv::Method::depthwise)
      return conv->direction == ir::Conv::Direction::forward;
    if (ir::is<ir::Resize>(op)) return resize::suits_epilogue(step);
    return ir::is<ir::MatMul, ir::Conv, ir::Pool, ir::Attention>(op);
  }

  void add_layout_copies(Schedule& schedule, const Options& options) const override {
    resize::separate_turns(schedule);
    separate_transpositions(schedule);
    pack_reused_inputs(schedule, options.isa);
  }

  // Within the second-level cache of any recent server core.
  int64_t slice_budget_bytes() const override { return 768 << 10; }
  bool splits_reductions() const override { return true; }

  std::unique_ptr<Executable> build(Schedule schedule, const Options& options) const override {
    return make_executable(schedule, options);
  }
};

}  // namespace

const Backend& backend() {
  // Never destroyed, so that a host's static destructors may still compile.
  static const auto* const instance = new CpuBackend;
  return *instance;
}

}  // namespace plait::cpu
