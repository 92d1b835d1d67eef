#include "compiler/folded_store.hpp"

#include <pthread.h>

#include <mutex>

namespace plait::compiler {
namespace {

struct Key {
  std::vector<ir::Node> nodes;
  std::vector<Dims> strides;  // Of each input, then of the result.
  std::vector<uint64_t> identities;
  bool operator==(const Key&) const = default;
};

struct HashKey {
  size_t operator()(const Key& key) const {
    size_t hash = 0;
    for (const ir::Node& node : key.nodes) hash = hash * 31 + hash_of(node);
    for (const uint64_t identity : key.identities) hash = hash * 31 + identity;
    return hash;
  }
};

struct Store {
  std::mutex mutex;
  std::unordered_map<Key, std::weak_ptr<const Blob>, HashKey> entries;
  size_t sweep_at = 0;
};

Store& store() {
  static Store* const instance = [] {
    // Another thread must not hold the lock while the process forks.
    const auto unlock = [] { store().mutex.unlock(); };
    pthread_atfork([] { store().mutex.lock(); }, unlock, unlock);
    return new Store;
  }();
  return *instance;
}

}  // namespace

BlobPtr share_folded(const Recipe& recipe, FunctionRef<BlobPtr()> compute) {
  Key key;
  for (ir::NodeId id = 0; id < recipe.graph.size(); ++id) key.nodes.push_back(recipe.graph[id]);
  for (const ir::Port& port : recipe.graph.inputs) key.strides.push_back(port.strides);
  key.strides.push_back(recipe.graph.outputs[0].strides);
  for (const BlobPtr& blob : recipe.blobs) key.identities.push_back(blob->identity());

  auto& [mutex, entries, sweep_at] = store();
  std::unique_lock lock(mutex);
  if (const auto found = entries.find(key); found != entries.end()) {
    if (BlobPtr held = found->second.lock()) return held;
  }
  lock.unlock();
  BlobPtr made = compute();
  lock.lock();
  if (entries.size() >= sweep_at) {
    std::erase_if(entries, [](const auto& entry) { return entry.second.expired(); });
    sweep_at = 2 * entries.size() + 64;
  }
  // If another thread got there first, its copy is the one that stays.
  std::weak_ptr<const Blob>& entry = entries[std::move(key)];
  if (BlobPtr held = entry.lock()) return held;
  entry = made;
  return made;
}

}  // namespace plait::compiler
