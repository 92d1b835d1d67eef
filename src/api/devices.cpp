#include "api/devices.hpp"

#include <unistd.h>

#include <charconv>
#include <cstring>
#include <fstream>

#include "api/boundary.hpp"
#include "backends/cpu/backend.hpp"
#include "base/plugin.hpp"
#include "cache/cache.hpp"
#include "threading/runtimes.hpp"

namespace plait::api {
namespace {

std::optional<std::string> cpu_model() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != line.npos) return line.substr(colon + 2);
  }
  return std::nullopt;
}

std::optional<int64_t> system_value(int name, int64_t unit = 1) {
  const int64_t value = sysconf(name);
  return value > 0 ? std::optional(value * unit) : std::nullopt;
}

class Cpu final : public Device {
 public:
  const Backend& backend() const override { return cpu::backend(); }
  DeviceFacts facts() const override {
    std::string isas;
    for (const Isa isa : available_isas()) isas += text(isas.empty() ? "" : " ", name_of(isa));
    return {.name = cpu_model(),
            .instruction_sets = isas,
            .compute_units = threading::default_thread_count(),
            .memory_bytes = system_value(_SC_PHYS_PAGES, sysconf(_SC_PAGESIZE)),
            .l1_cache_bytes = system_value(_SC_LEVEL1_DCACHE_SIZE),
            .l2_cache_bytes = system_value(_SC_LEVEL2_CACHE_SIZE),
            .l3_cache_bytes = system_value(_SC_LEVEL3_CACHE_SIZE)};
  }
  void* allocate(int64_t bytes) const override { return allocate_aligned(bytes).release(); }
  void release(void* memory) const override { plait_free(memory); }
  void upload(void* to, const void* from, int64_t bytes) const override {
    std::memmove(to, from, bytes);
  }
  void download(void* to, const void* from, int64_t bytes) const override {
    upload(to, from, bytes);
  }
  void synchronize(void* /*stream*/) const override {}
};

// Null past the last GPU.
const Device* cuda_device(int ordinal) {
  using Entry = const Device*(int ordinal, cache::Cache& kernels);
  static Entry* const entry = reinterpret_cast<Entry*>(load_plugin("cuda", "CUDA"));
  return entry(ordinal, cache::kernels());
}

size_t device_count() {
  int gpus = 0;
  try {
    while (cuda_device(gpus)) ++gpus;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
  }
  return 1 + gpus;
}

struct Query {
  const char* name;
  std::optional<std::string> DeviceFacts::* text;
  std::optional<int64_t> DeviceFacts::* integer;
};
constexpr Query kQueries[PLAIT_DEVICE_QUERY_COUNT] = {
    {"name", &DeviceFacts::name},
    {"instruction_sets", &DeviceFacts::instruction_sets},
    {"compute_units", nullptr, &DeviceFacts::compute_units},
    {"memory_bytes", nullptr, &DeviceFacts::memory_bytes},
    {"l1_cache_bytes", nullptr, &DeviceFacts::l1_cache_bytes},
    {"l2_cache_bytes", nullptr, &DeviceFacts::l2_cache_bytes},
    {"l3_cache_bytes", nullptr, &DeviceFacts::l3_cache_bytes},
    {"max_work_group_size", nullptr, &DeviceFacts::max_work_group_size},
    {"max_threads_per_compute_unit", nullptr, &DeviceFacts::max_threads_per_compute_unit}};

const Device& device_of(const char* name) { return device_named(&deref(name, "the device")); }

template <class Field>
auto answer(const char* device, plait_device_query query, Field Query::* field) {
  const char* name = plait_device_query_name(query);
  require(name != nullptr, query, " is not a plait_device_query");
  require(kQueries[query].*field != nullptr, "the answer to '", name, "' is of another type");
  DeviceFacts facts;
  try {
    facts = device_of(device).facts();
  } catch (const Error& error) {  // Unsupported is kept for a query that has no answer.
    require(error.kind() != ErrorKind::unsupported, error.what());
    throw;
  }
  const auto& value = facts.*(kQueries[query].*field);
  if (!value) fail(ErrorKind::unsupported, "device ", device, " cannot answer '", name, "'");
  return *value;
}

plait_status transfer(const char* device, decltype(&Device::upload) copy, void* to,
                      const void* from, int64_t bytes) {
  return guarded([&] {
    const Device& target = device_of(device);
    require(bytes >= 0, "cannot copy ", bytes, " bytes");
    require(bytes == 0 || (to && from), "an address to copy from or to is null");
    if (bytes > 0) (target.*copy)(to, from, bytes);
  });
}

}  // namespace

std::optional<int> cuda_ordinal(std::string_view name) {
  if (name == "cpu" || name == "reference") return std::nullopt;
  constexpr std::string_view kPrefix = "cuda:";
  int ordinal = name == "cuda" ? 0 : -1;
  if (name.starts_with(kPrefix)) {
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, ordinal).ptr != end) ordinal = -1;
  }
  require(ordinal >= 0, "the device is '", name, "'; expected cpu, cuda, cuda:N or reference");
  return ordinal;
}

const Device& device_named(std::string_view name) {
  static const Cpu* const cpu = new Cpu;
  const std::optional<int> ordinal = cuda_ordinal(name);
  const Device* device = ordinal ? cuda_device(*ordinal) : cpu;
  if (!device) {
    fail(ErrorKind::unsupported, "there is no device ", name, ": this machine has ",
         device_count() - 1, " CUDA GPUs");
  }
  return *device;
}

}  // namespace plait::api

using namespace plait;
using namespace plait::api;

plait_status plait_device_count(size_t* count) { return produce(count, device_count); }

plait_status plait_device_get(size_t index, char** device) {
  return produce(device, [&] {
    require(index == 0 || index < device_count(), "there is no device number ", index);
    return export_text(index == 0 ? "cpu" : text("cuda:", index - 1));
  });
}

const char* plait_device_query_name(plait_device_query query) {
  return query >= 0 && query < PLAIT_DEVICE_QUERY_COUNT ? kQueries[query].name : nullptr;
}

plait_status plait_device_query_integer(const char* device, plait_device_query query,
                                        int64_t* value) {
  return produce(value, [&] { return answer(device, query, &Query::integer); });
}

plait_status plait_device_query_text(const char* device, plait_device_query query, char** text) {
  return produce(text, [&] { return export_text(answer(device, query, &Query::text)); });
}

plait_status plait_device_allocate(const char* device, int64_t bytes, void** memory) {
  return produce(memory, [&] {
    require(bytes >= 0 && bytes <= 8 * kMaxElements, "cannot allocate ", bytes, " bytes");
    return device_of(device).allocate(bytes);
  });
}

plait_status plait_device_free(const char* device, void* memory) {
  return guarded([&] {
    if (memory) device_of(device).release(memory);
  });
}

plait_status plait_device_upload(const char* device, void* to, const void* from, int64_t bytes) {
  return transfer(device, &Device::upload, to, from, bytes);
}

plait_status plait_device_download(const char* device, void* to, const void* from, int64_t bytes) {
  return transfer(device, &Device::download, to, from, bytes);
}

plait_status plait_device_synchronize(const char* device, void* stream) {
  return guarded([&] { device_of(device).synchronize(stream); });
}
