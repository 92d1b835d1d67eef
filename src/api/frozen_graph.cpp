#include "api/frozen_graph.hpp"

#include "artifact/graph_encoding.hpp"
#include "base/error_context.hpp"
#include "formats/file.hpp"
#include "graph/lower.hpp"

namespace plait::api {

FrozenGraph::FrozenGraph(graph::Source&& source) {
  finalise(source);
  artifact::EncodedStructure structure = artifact::encode_structure(source);
  artifact::Writer key{std::move(structure.bytes)};
  for (const BlobPtr& data : structure.data) {
    const bool is_small = data->size() <= artifact::kSmallDataBytes;
    key.put_unsigned(is_small ? 0 : data->identity());
    if (is_small) key.put_string(formats::view_of(*data));
    keyed_by_identity_ |= !is_small;
  }
  stem_ = std::make_shared<cache::Stem>(std::move(key.bytes));
  data_.insert_range(structure.data);
  data_.insert_range(source.prepared);
  dimensions_.reserve(source.dimensions.size());

  source_ = std::move(source);
  for (const graph::Dimension& each : source_.dimensions) {
    dimensions_.push_back({each.name.c_str(), each.min, each.max, each.example});
  }
}

// No later graph will have this one's weights, and cached plans would keep them alive.
FrozenGraph::~FrozenGraph() {
  if (keyed_by_identity_) cache::programs().erase(*stem_);
}

const FrozenGraph::Example& FrozenGraph::example() const {
  const auto infer = [&] {
    Example example{bind_dimensions(source_, example_values(source_))};
    example.reasons = infer_shapes(example.graph);
    return example;
  };
  return example_.get([&] {
    return dimensions_.empty() ? infer() : with_context(infer, "at the dimensions' example values");
  });
}

int64_t FrozenGraph::charge_for(const std::vector<BlobPtr>& constants) const {
  std::unordered_set<BlobPtr> distinct(constants.begin(), constants.end());
  const auto& held = dimensions_.empty() ? data_ : first_constants_.get([&] { return distinct; });
  int64_t bytes = 0;
  for (const BlobPtr& data : distinct) {
    if (!data_.contains(data) && !held.contains(data)) bytes += data->size();
  }
  return bytes;
}

}  // namespace plait::api

plait::graph::Source& plait_graph::edit() {
  if (const auto* current = frozen_.peek()) draft_ = (*current)->source();
  view.reset();
  frozen_.reset();
  return draft_;
}

const plait::api::FrozenPtr& plait_graph::frozen() const {
  return frozen_.get([&] { return std::make_shared<plait::api::FrozenGraph>(std::move(draft_)); });
}
