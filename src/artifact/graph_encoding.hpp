// A graph as bytes. Its structure, which leaves out ids and names, is also its key in the cache.
#pragma once

#include "artifact/wire.hpp"
#include "graph/source.hpp"

namespace plait::artifact {

// Data up to this size is always copied, and is keyed by its contents.
constexpr int64_t kSmallDataBytes = 256;

struct EncodedStructure {
  std::string bytes;
  std::vector<const graph::Tensor*> tensors;  // By number.
  std::vector<BlobPtr> data;                  // By number.
};
// `source` is finalised.
EncodedStructure encode_structure(const graph::Source& source);

// Writes the ids and names, then the structure.
void encode_graph(const graph::Source& source, const EncodedStructure& structure, Writer& out);
// The result is not finalised.
graph::Source decode_graph(Reader& in, const std::vector<BlobPtr>& data);

}  // namespace plait::artifact
