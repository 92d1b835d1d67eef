// The one symbol that libplait_cuda.so exports.
#pragma once

#include "cache/cache.hpp"
#include "runtime/device.hpp"

// Null past the last GPU. Throws an unsupported Error that says what is missing if there is none.
extern "C" [[gnu::visibility("default")]] const plait::Device* plait_cuda_plugin(
    int ordinal, plait::cache::Cache& kernels);
