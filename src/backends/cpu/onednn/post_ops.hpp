// An epilogue as a chain of oneDNN's post-ops.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/onednn/primitive.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu::onednn {

constexpr int kMostPostOps = 16;

struct PostOps {
  dnnl::post_ops chain;
  Dims key;                                       // Tells different chains apart.
  std::vector<std::pair<int, Operand>> operands;  // With the kind of argument that each is.
};

// Empty unless the epilogue is a chain of functions that oneDNN computes as Plait defines them,
// on operands that are laid out like `output` or follow its channels.
std::optional<PostOps> post_ops_of(const Epilogue& epilogue, const Operand& output);

}  // namespace plait::cpu::onednn
