// The reader of oneDNN Graph's JSON, with Plait's additions to it.
#pragma once

#include "graph/source.hpp"

namespace plait::formats {

// The result is not finalised.
graph::Source parse_graph_json(std::string_view contents);

}  // namespace plait::formats
