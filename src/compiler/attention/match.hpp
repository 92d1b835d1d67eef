// Finds attention, forward and backward, however it is spelled, and makes each one op.
#pragma once

#include "compiler/remarks.hpp"
#include "runtime/backend.hpp"

namespace plait::compiler {

// `graph` is tidy and canonical, and is left tidy. Where something looks like attention and is not
// fused, the reason is noted under the origin of its softmax.
void fuse_attention(ir::Graph& graph, const Options& options, const Backend& target,
                    Remarks& remarks);

}  // namespace plait::compiler
