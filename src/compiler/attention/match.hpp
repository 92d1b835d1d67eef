// Finds attention, forward and backward, however it is spelled, and makes each one op.
#pragma once

#include <string>
#include <unordered_map>

#include "runtime/backend.hpp"

namespace plait::compiler {

// `graph` is tidy and canonical, and is left tidy. Where something looks like attention and is not
// fused, `notes` gets the reason, under the origin of its softmax.
void fuse_attention(ir::Graph& graph, const Options& options, const Backend& target,
                    std::unordered_map<int, std::string>& notes);

}  // namespace plait::compiler
