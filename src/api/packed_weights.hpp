// Stores weights as the CPU multiplies them, so that a loaded plan reads them from the mapped file.
#pragma once

#include "graph/source.hpp"
#include "runtime/options.hpp"

namespace plait::api {

// Gives each MatMul with constant weights a packed tensor, and the reshapes, transposes and slices
// that unpack it. The graph computes what it did, on any device. `source` is finalised and stays
// so, and `values` are any at which it is valid.
void pack_weights(graph::Source& source, const Dims& values, const Options& options);

}  // namespace plait::api
