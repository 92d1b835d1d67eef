// What the compiler asks of the CUDA back end before it builds. None of it needs a GPU.
#pragma once

#include "runtime/backend.hpp"

namespace plait::cuda {

class Policy : public Backend {
 public:
  std::string declines(const ir::Graph& graph, ir::NodeId node,
                       const Options& options) const override;
  void specialise(ir::Graph& /*graph*/, const Options& /*options*/) const override {}
  Dims required_order(const ir::Graph& graph, ir::NodeId node, int index) const override;
  bool accepts_epilogue(const Step& step, const Options& options) const override;
  int64_t slice_budget_bytes() const override { return 0; }
};

}  // namespace plait::cuda
