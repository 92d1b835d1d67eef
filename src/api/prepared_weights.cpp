#include "api/prepared_weights.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_set>

#include "api/derivations.hpp"
#include "api/host_toolchain.hpp"
#include "api/inverses.hpp"
#include "compiler/folded_store.hpp"
#include "graph/lower.hpp"

namespace plait::api {
namespace {

// Less data than this takes little more room than its derivation.
constexpr int64_t kLeastDerivedBytes = 1024;

bool rounds(const compiler::Recipe& recipe) {
  return std::ranges::any_of(recipe.nodes, [](const ir::Node& node) {
    return node.as<ir::MatMul>() || node.op == ir::Op(ir::Apply{Fn::div});
  });
}

// Only the roundings of f32 are forgiven, as a scale or a Winograd transform leaves them.
bool restores(const compiler::Recipe& inverse, const Blob& derived, const Blob& original) {
  if (std::memcmp(derived.data(), original.data(), original.size()) == 0) return true;
  if (inverse.nodes.back().dtype != DType::f32 || !rounds(inverse)) return false;
  const auto* given = reinterpret_cast<const float*>(original.data());
  const auto* found = reinterpret_cast<const float*>(derived.data());
  float largest = 0, worst = 0;
  for (int64_t i = 0; i < original.size() / 4; ++i) {
    const float error = std::abs(found[i] - given[i]);
    if (!std::isfinite(error)) return false;
    largest = std::max(largest, std::abs(given[i]));
    worst = std::max(worst, error);
  }
  return worst <= 0x1p-19F * largest;
}

}  // namespace

void prepare_weights(artifact::Artifact& saved, const Options& options) {
  ir::Graph graph = graph::lower(
      bind_dimensions(saved.source, saved.values.value_or(example_values(saved.source))));
  std::vector<compiler::Folded> folds, kept;
  compiler::Toolchain toolchain = host_toolchain();
  toolchain.folds = &folds;
  optimise(graph, options, toolchain);

  std::unordered_set<BlobPtr> in_file, read_as_stored;
  for (const auto& [id, tensor] : saved.source.graph.tensors) in_file.insert(tensor.data);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (const auto* constant = graph[id].as<ir::Constant>()) read_as_stored.insert(constant->data);
  }
  for (compiler::Folded& fold : folds) {
    auto [recipe, sources, unspelled] = spell(fold.recipe);
    if (!unspelled.empty() || sources.empty() ||
        !std::ranges::all_of(sources,
                             [&](const BlobPtr& data) { return in_file.contains(data); })) {
      read_as_stored.insert_range(sources);
      continue;
    }
    in_file.insert(fold.data);
    read_as_stored.insert(fold.data);
    saved.prepared.push_back({std::move(recipe), std::move(sources), fold.data});
    kept.push_back(std::move(fold));
  }

  const auto is_redundant = [&](const BlobPtr& data) {
    return data->size() >= kLeastDerivedBytes && !data->is_literal() &&
           !read_as_stored.contains(data) && !saved.derivations.contains(data);
  };
  for_each_inverse(kept, is_redundant, [&](const BlobPtr& data, const compiler::Recipe& inverse) {
    graph::Source derivation = derivation_of(inverse);
    if (restores(inverse, *derive(derivation, data->size()), *data)) {
      saved.derivations.emplace(data, std::move(derivation));
    }
  });
}

artifact::Artifact read_artifact(const BlobPtr& contents, threading::Runtime& runtime) {
  artifact::Artifact saved = artifact::read(contents, runtime, derive);
  for (artifact::Prepared& each : saved.prepared) {
    // A recipe that reads nothing has the same key in every graph, which no file should decide.
    if (each.sources.empty()) continue;
    saved.source.prepared.push_back(compiler::share_folded(
        {std::move(each.recipe), std::move(each.sources)}, [&] { return each.data; }));
  }
  return saved;
}

}  // namespace plait::api
