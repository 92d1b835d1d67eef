// A place where plans run: its back end, what it can say about itself, and its memory.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/backend.hpp"

namespace plait {

// What a device cannot answer stays empty.
struct DeviceFacts {
  std::optional<std::string> name, instruction_sets;
  std::optional<int64_t> compute_units, memory_bytes;
  std::optional<int64_t> l1_cache_bytes, l2_cache_bytes, l3_cache_bytes;
  std::optional<int64_t> max_work_group_size, max_threads_per_compute_unit;
};

// Lives until the process ends.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Backend& backend() const = 0;
  virtual DeviceFacts facts() const = 0;

  virtual void* allocate(int64_t bytes) const = 0;
  virtual void release(void* memory) const = 0;
  // Both wait until the copy is complete.
  virtual void upload(void* to, const void* from, int64_t bytes) const = 0;
  virtual void download(void* to, const void* from, int64_t bytes) const = 0;
  virtual void synchronize(void* stream) const = 0;

  // The compiled code of one of this device's executables, for an artifact to carry.
  virtual std::string export_code(const Executable& /*executable*/) const { return {}; }
  // Makes exported code known, so that building the same steps needs no compiler. The bytes come
  // from a file: what is malformed is an error, and what is for other hardware is ignored.
  virtual void import_code(std::string_view /*code*/) const {}
};

}  // namespace plait
