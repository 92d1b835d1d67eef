// One GPU, as the CUDA runtime shows it: its limits, memory and errors.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <mutex>

#include "backends/cuda/driver/entry_points.hpp"
#include "backends/cuda/lower/geometry.hpp"
#include "base/blob.hpp"
#include "base/error.hpp"

namespace plait::cuda {

// Throws an Error that says what failed, and why.
template <class... Parts>
void check(cudaError_t status, const Parts&... doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::out_of_memory : ErrorKind::runtime,
       "CUDA failed to ", doing..., ": ", cudaGetErrorString(status));
}

// Owns a handle of the runtime or of a library.
template <auto kDestroy>
struct Destroy {
  template <class Object>
  void operator()(Object* object) const {
    kDestroy(object);
  }
};
template <class Pointer, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroy<kDestroy>>;

// Makes a context the calling thread's current one, and then puts back the host's, or none.
// cudaSetDevice cannot: going back to a thread's default would create a context on GPU 0.
class InContext {
 public:
  // If this fails, so does the next call, which reports it.
  explicit InContext(CUcontext context) : pushed_(driver_.push_context(context) == CUDA_SUCCESS) {}
  InContext(const InContext&) = delete;
  ~InContext() {
    CUcontext own = nullptr;
    if (pushed_) driver_.pop_context(&own);
  }

 private:
  const EntryPoints& driver_ = driver();
  bool pushed_;
};

// Lets this thread allocate, load and free while the host is capturing a stream.
class OutsideCapture {
 public:
  OutsideCapture() { driver_.exchange_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  ~OutsideCapture() { driver_.exchange_capture_mode(&mode_); }

 private:
  const EntryPoints& driver_ = driver();
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Memory that exists for the work that is put on a stream during the object's life.
class StreamMemory {
 public:
  StreamMemory(cudaMemPool_t pool, int64_t bytes, cudaStream_t stream);
  StreamMemory(const StreamMemory&) = delete;
  ~StreamMemory() { cudaFreeAsync(data_, stream_); }
  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  void* data_ = nullptr;
  cudaStream_t stream_;
};

// Never destroyed. Its methods expect its context to be current.
class Gpu {
 public:
  explicit Gpu(int ordinal);

  int ordinal() const { return ordinal_; }
  CUcontext context() const { return context_; }  // The primary one, which the runtime uses.
  const Limits& limits() const { return limits_; }
  cudaMemPool_t pool() const { return pool_; }

  void* allocate(int64_t bytes) const;
  // Waits until the bytes have arrived.
  void upload(void* to, const void* from, int64_t bytes) const;
  // The blob in the GPU's memory. All the plans that hold it share one copy, and keep the blob
  // for longer than that.
  std::shared_ptr<std::byte> resident(const Blob& blob) const;

  // Host memory in which kernels report an index out of range.
  std::byte* fault_record() const { return reinterpret_cast<std::byte*>(fault_); }
  // Throws once for a report that has arrived.
  void throw_if_faulted() const;

 private:
  int ordinal_;
  CUcontext context_ = nullptr;
  Limits limits_;
  cudaMemPool_t pool_ = nullptr;
  cudaStream_t uploads_ = nullptr;
  int64_t* fault_ = nullptr;
  mutable std::mutex mutex_;
  // Not by identity, since the plug-in and its host each count their own.
  mutable std::map<const Blob*, std::weak_ptr<std::byte>> resident_;
};

// Throws an unsupported Error that says what is missing if there is no driver or no GPU.
int gpu_count();
cudaDeviceProp properties_of(int ordinal);

}  // namespace plait::cuda
