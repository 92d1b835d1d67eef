// Fused attention on the CPU: tiled, with an online softmax.
#pragma once

#include "backends/cpu/attention/geometry.hpp"
#include "backends/cpu/kernel_factories.hpp"
#include "ir/graph.hpp"

namespace plait::cpu {

KernelPtr make_attention_kernel(const KernelRequest& request);
KernelPtr make_attention_backward_kernel(const KernelRequest& request);

// Why an Attention or AttentionBackward node is better left unfused; empty if it is not.
std::string attention_declines(const ir::Graph& graph, ir::NodeId id, const Options& options);

// Whether multiplying bf16 in pairs beats widening it to f32.
bool prefers_pairs(const Options& options);
// Null if there is none, or the products of bf16 would be too small to fill its tiles.
const MatrixUnit* matrix_unit_for(const Options& options, const attention::Geometry& geometry);

}  // namespace plait::cpu
