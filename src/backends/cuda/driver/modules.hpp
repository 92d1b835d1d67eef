// Compiled kernels. They are kept in the kernel cache and on disk, and travel in artifacts.
#pragma once

#include <span>

#include "backends/cuda/driver/gpu.hpp"
#include "cache/cache.hpp"

namespace plait::cuda {

class Module {
 public:
  Module(std::string key, std::string binary) : key_(std::move(key)), binary_(std::move(binary)) {}
  ~Module();

  // A hash of the source, the options, the architecture and the toolkit's version.
  const std::string& key() const { return key_; }
  const std::string& binary() const { return binary_; }
  // Loads the binary on first use; nothing else here needs a GPU.
  cudaKernel_t kernel() const;

 private:
  std::string key_, binary_;
  mutable std::mutex mutex_;
  mutable cudaLibrary_t library_ = nullptr;
  mutable cudaKernel_t kernel_ = nullptr;
};
using ModulePtr = std::shared_ptr<const Module>;

class Modules {
 public:
  // With an empty `folder`, nothing is kept on disk.
  Modules(cache::Cache& cache, std::string folder) : cache_(cache), folder_(std::move(folder)) {}

  // PLAIT_CACHE_DIR, or plait in the user's cache folder, and cuda below that.
  static std::string default_folder();

  // One for each source. Those that no cache holds are compiled side by side.
  std::vector<ModulePtr> get(std::span<const std::string_view> sources, int architecture) const;

  static std::string pack(std::span<const ModulePtr> modules);
  // Puts packed modules in the kernel cache. Throws if the bytes are malformed.
  void unpack(std::string_view bytes) const;

 private:
  ModulePtr get(std::string_view source, int architecture) const;
  ModulePtr read_from_disk(const std::string& key) const;
  void write_to_disk(const ModulePtr& module) const;

  cache::Cache& cache_;
  std::string folder_;
};

}  // namespace plait::cuda
