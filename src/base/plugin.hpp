// Parts of Plait that need a library which a host may lack, and so are loaded on demand.
#pragma once

#include <string_view>

namespace plait {

// Loads libplait_<name>.so from the folder of the binary that holds this code, for the rest of the
// process, and returns its symbol plait_<name>_plugin. If it or a library that it needs is missing,
// throws an unsupported Error that starts with `feature` and names the file.
void* load_plugin(std::string_view name, std::string_view feature);

}  // namespace plait
