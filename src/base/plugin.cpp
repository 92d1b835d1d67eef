#include "base/plugin.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace plait {

void* load_plugin(std::string_view name, std::string_view feature) {
  void* library = dlopen(text("$ORIGIN/libplait_", name, ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, text("plait_", name, "_plugin").c_str()) : nullptr;
  if (!entry) fail(ErrorKind::unsupported, feature, " is not available: ", dlerror());
  return entry;
}

}  // namespace plait
