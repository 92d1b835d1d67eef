// cuBLASLt and cuDNN on one GPU. Each starts when a plan first needs it.
#pragma once

#include "backends/cuda/driver/gpu.hpp"
#include "backends/cuda/lower/libraries.hpp"
#include "cache/cache.hpp"

struct cublasLtContext;

namespace plait::cuda {

namespace cudnn {
struct Session;
}

class Vendor final : public Libraries {
 public:
  Vendor(const Gpu& gpu, cache::Cache& cache) : gpu_(gpu), cache_(cache) {}

  std::optional<LibraryCall> plan(const Gemm& problem) const override;
  std::optional<LibraryCall> plan(const Convolution& problem) const override;
  std::optional<LibraryCall> plan(const Prefill& problem) const override;

 private:
  cudnn::Session& cudnn_session() const;

  const Gpu& gpu_;
  cache::Cache& cache_;
  mutable std::mutex mutex_;
  mutable cublasLtContext* cublas_ = nullptr;
  mutable cudnn::Session* cudnn_ = nullptr;
};

}  // namespace plait::cuda
