// Lowers graphs for an H100 with no GPU present.
#pragma once

#include "backends/cpu/backend.hpp"
#include "backends/cuda/lower/policy.hpp"
#include "backends/cuda/lower/program.hpp"
#include "compiler/compile.hpp"

namespace plait::testing {

constexpr cuda::Limits kH100{90, 132, 2048, 65536, 1024, INT32_MAX};

struct Lowered {
  Schedule schedule;
  cuda::Program program;

  std::string names() const {
    std::string all;
    for (const cuda::Launch& launch : program.launches)
      all += (all.empty() ? "" : ", ") + launch.name;
    return all;
  }
};

// The libraries take every problem, or with `has_cudnn` off only matmuls.
inline Lowered lower_for(const ir::Graph& graph, const Options& options = {},
                         const cuda::Limits& limits = kH100, bool has_cudnn = true) {
  struct Recorder final : cuda::Policy, cuda::Libraries {
    using Answer = std::optional<cuda::LibraryCall>;
    static Answer call(const char* name, bool exists) {
      return exists ? Answer({name, 0, [](void* const*, void*) {}}) : std::nullopt;
    }
    Answer plan(const cuda::Gemm&) const override { return call("cuBLASLt", true); }
    Answer plan(const cuda::Convolution&) const override { return call("cuDNN", has_cudnn); }
    Answer plan(const cuda::Prefill&) const override { return call("cuDNN", has_cudnn); }
    std::unique_ptr<Executable> build(Schedule schedule, const Options& given) const override {
      result = {schedule, cuda::lower(schedule, given, {limits, *this})};
      return nullptr;
    }
    cuda::Limits limits;
    bool has_cudnn = true;
    mutable Lowered result;
  } recorder;
  recorder.limits = limits;
  recorder.has_cudnn = has_cudnn;
  compiler::compile(graph, options, {recorder, cpu::backend(), threading::sequential()});
  return std::move(recorder.result);
}

}  // namespace plait::testing
