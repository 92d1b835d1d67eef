#include "base/plugin.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "base/error.hpp"

namespace plait {
namespace {

// Not $ORIGIN: under a tool that intercepts dlopen, such as compute-sanitizer, that is the tool's.
std::filesystem::path own_folder() {
  Dl_info symbol{};
  void* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &symbol, &map, RTLD_DL_LINKMAP);
  const char* library = static_cast<link_map*>(map)->l_name;
  return (*library ? library : std::filesystem::read_symlink("/proc/self/exe")).parent_path();
}

}  // namespace

void* load_plugin(std::string_view name, std::string_view feature) {
  const std::filesystem::path file = own_folder() / text("libplait_", name, ".so");
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, text("plait_", name, "_plugin").c_str()) : nullptr;
  if (!entry) fail(ErrorKind::unsupported, feature, " is not available: ", dlerror());
  return entry;
}

}  // namespace plait
