// Which attention the CPU fuses, and how it multiplies bf16.
#include <hwy/targets.h>

#include <algorithm>

#include "backends/cpu/attention/attention.hpp"
#include "base/text.hpp"

namespace plait::cpu {
namespace {

// Programs that need whole rows of probabilities hold a block of them in the second cache.
constexpr int64_t kMaxWholeRow = 4096;

bool applies_any(const LoopProgram& program, Fn fn) {
  return std::ranges::any_of(program.code, [&](const Instruction& step) {
    return step.kind == Instruction::Kind::apply && step.fn == fn;
  });
}

}  // namespace

// Intel's dot product is no faster than its f32 multiply-add; AMD's is twice as fast.
bool prefers_pairs(const Options& options) {
  return options.attention == Options::Attention::fused_in_pairs ||
         (options.isa == Isa::avx512_bf16 && (hwy::SupportedTargets() & HWY_AVX3_SPR) == 0);
}

const MatrixUnit* matrix_unit_for(const Options& options, const attention::Geometry& geometry) {
  constexpr int64_t kLeastKeys = 32;
  return geometry.keys >= kLeastKeys ? matrix_unit_of(options.isa) : nullptr;
}

std::string attention_declines(const ir::Graph& graph, ir::NodeId id, const Options& options) {
  const ir::Node& node = graph[id];
  const int64_t keys = graph[node.args[1]].shape.end()[-2];
  if (keys > INT32_MAX / 2) return text("it has ", keys, " keys, and the kernel counts in 32 bits");
  const auto* op = node.as<ir::Attention>();
  if (!op || options.attention != Options::Attention::automatic) return {};
  if (keys > kMaxWholeRow && !op->weights.code.empty() && !applies_any(op->weights, Fn::philox)) {
    return text("its probabilities are changed after the softmax, in rows longer than ",
                kMaxWholeRow);
  }
  return {};
}

}  // namespace plait::cpu
