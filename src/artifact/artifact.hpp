// The .plait file, which docs/formats.md specifies.
#pragma once

#include "base/function_ref.hpp"
#include "graph/source.hpp"
#include "threading/runtime.hpp"

namespace plait::artifact {

struct Artifact {
  graph::Source source;
  std::vector<std::pair<std::string, std::string>> options;  // nthr among them.
  std::optional<Dims> values;                                // Of the dimensions, if it is bound.
  // The scratchpad as it was laid out for `target`. Another target may lay it out otherwise.
  std::string target;
  int64_t scratchpad_bytes = 0, arena_bytes = 0, slot_bytes = 0;
  std::string device_code;
};

bool has_magic(const Blob& contents);

// Hands the file's bytes to `sink`, as pieces that last until it returns. The source is finalised.
void write(const Artifact& artifact, FunctionRef<void(const std::vector<std::string_view>&)> sink);

// Verifies the checksum, using `runtime`. The tensors' data points into `contents`, which is
// aligned to a cache line. The source is not finalised.
Artifact read(const BlobPtr& contents, threading::Runtime& runtime);

// The checksum of all that comes before it in a file.
uint64_t checksum(const std::vector<std::string_view>& pieces, threading::Runtime& runtime);

}  // namespace plait::artifact
