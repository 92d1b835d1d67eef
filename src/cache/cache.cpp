#include "cache/cache.hpp"

#define XXH_INLINE_ALL
#include <pthread.h>
#include <xxhash.h>

#include <array>
#include <future>
#include <list>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "base/blob.hpp"
#include "base/error.hpp"

namespace plait::cache {
namespace {

using Value = std::shared_ptr<const void>;

struct Key {
  const Stem* stem;
  std::string_view rest;
  uint64_t hash;

  Key(const Stem* stem, std::string_view rest)
      : stem(stem),
        rest(rest),
        hash(XXH3_64bits_withSeed(rest.data(), rest.size(), stem ? stem->hash : 0)) {}
  bool operator==(const Key& other) const {
    return hash == other.hash && rest == other.rest &&
           (stem == other.stem || (stem && other.stem && stem->bytes == other.stem->bytes));
  }
};
struct HashOfKey {
  size_t operator()(const Key& key) const noexcept { return key.hash; }
};

// Owns what its key points to.
struct Entry {
  Entry(StemPtr stem, std::string_view rest)
      : stem(std::move(stem)), rest(rest), key(this->stem.get(), this->rest) {}
  StemPtr stem;
  std::string rest;
  Key key;
  int64_t bytes = 0;
};
using Entries = std::list<Entry>;

// A value that is being made.
struct Flight {
  std::promise<Value> promise;
  std::shared_future<Value> result = promise.get_future();
  std::thread::id maker = std::this_thread::get_id();
};

struct Slot {
  Value value;
  bool referenced = false;  // Since the eviction hand last passed. A hit moves no list node.
  std::shared_ptr<Flight> flight;
};

// The latest hit for each few bits of the hash is found without the map, whose chains and scattered
// buckets would make a hot entry dearer as the cache fills.
class alignas(kCacheLine) Shard {
 public:
  Slot* find(const Key& key) {
    Recent& recent = recent_[key.hash % recent_.size()];
    if (recent.hash != key.hash || !recent.item || recent.item->first != key) {
      const auto found = slots_.find(key);
      if (found == slots_.end()) return nullptr;
      recent = {key.hash, &*found};
    }
    return &recent.item->second;
  }
  void insert(const Key& key, Slot slot) { slots_.emplace(key, std::move(slot)); }
  Value remove(const Key& key) {
    recent_[key.hash % recent_.size()] = {};
    return std::move(slots_.extract(key).mapped().value);
  }
  void forget_flights() {
    recent_ = {};
    std::erase_if(slots_, [](const auto& item) { return item.second.flight != nullptr; });
  }

  std::mutex mutex;
  int64_t hits = 0, misses = 0;

 private:
  struct Recent {
    uint64_t hash = 0;
    std::pair<const Key, Slot>* item = nullptr;
  };
  std::unordered_map<Key, Slot, HashOfKey> slots_;
  std::array<Recent, 128> recent_;
};

constexpr int kShardBits = 4;
constexpr int64_t kEntryOverhead = 256;

}  // namespace

// Lock order: the registry, then `mutex`, then a shard. Values are released with no lock held,
// since that may run the host's code.
struct Cache::State {
  std::array<Shard, 1 << kShardBits> shards;
  std::mutex mutex;
  Entries ring;  // Finished entries. The eviction hand is at the front.
  int64_t bytes = 0, capacity = 0, evictions = 0;

  Shard& shard_of(const Key& key) { return shards[key.hash >> (64 - kShardBits)]; }

  // Removes the entry that `next` picks under the lock, until it picks the end.
  template <class Next>
  void remove_while(const Next& next) {
    while (true) {
      Value released;
      const std::lock_guard lock(mutex);
      const auto entry = next();
      if (entry == ring.end()) return;
      Shard& shard = shard_of(entry->key);
      const std::lock_guard shard_lock(shard.mutex);
      released = shard.remove(entry->key);
      bytes -= entry->bytes;
      ring.erase(entry);
    }
  }

  // Second chance: an entry that has been hit goes round once more.
  void evict() {
    remove_while([&] {
      if (bytes <= capacity) return ring.end();
      for (size_t spared = 0; spared < ring.size(); ++spared) {
        Shard& shard = shard_of(ring.front().key);
        const std::lock_guard lock(shard.mutex);
        if (!std::exchange(shard.find(ring.front().key)->referenced, false)) break;
        ring.splice(ring.end(), ring, ring.begin());
      }
      ++evictions;
      return ring.begin();
    });
  }

  void abandon(const Key& key) {
    Shard& shard = shard_of(key);
    const std::lock_guard lock(shard.mutex);
    shard.remove(key);
  }

  // A value that could never fit is not kept, and so does not flush the others.
  void admit(Entries& pending, const Made<void>& made) {
    Entry& entry = pending.front();
    entry.bytes = made.bytes + kEntryOverhead + std::ssize(entry.rest) +
                  (entry.stem ? std::ssize(entry.stem->bytes) : 0);
    {
      const std::lock_guard lock(mutex);
      if (entry.bytes > capacity) return abandon(entry.key);
      Shard& shard = shard_of(entry.key);
      const std::lock_guard shard_lock(shard.mutex);
      *shard.find(entry.key) = {made.value};
      bytes += entry.bytes;
      ring.splice(ring.end(), pending);
    }
    evict();
  }

  // Every live cache, so that a fork finds none of them locked, and leaves the child no flight to
  // wait for: the threads that were making them are gone.
  struct Registry {
    std::mutex mutex;
    std::unordered_set<State*> states;
  };
  static Registry& registry() {
    static Registry* const instance = [] {
      pthread_atfork(lock_all, [] { unlock_all(false); }, [] { unlock_all(true); });
      return new Registry;
    }();
    return *instance;
  }
  static void lock_all() {
    registry().mutex.lock();
    for (State* state : registry().states) {
      state->mutex.lock();
      for (Shard& shard : state->shards) shard.mutex.lock();
    }
  }
  static void unlock_all(bool in_child) {
    for (State* state : registry().states) {
      for (Shard& shard : state->shards) {
        if (in_child) shard.forget_flights();
        shard.mutex.unlock();
      }
      state->mutex.unlock();
    }
    registry().mutex.unlock();
  }
};

Stem::Stem(std::string contents)
    : bytes(std::move(contents)), hash(XXH3_64bits(bytes.data(), bytes.size())) {}

Cache::Cache(int64_t capacity_bytes) : state_(std::make_unique<State>()) {
  state_->capacity = capacity_bytes;
  const std::lock_guard lock(State::registry().mutex);
  State::registry().states.insert(state_.get());
}

Cache::~Cache() {
  const std::lock_guard lock(State::registry().mutex);
  State::registry().states.erase(state_.get());
}

Value Cache::get_untyped(const StemPtr& stem, std::string_view rest,
                         FunctionRef<Made<void>()> make) {
  const Key key(stem.get(), rest);
  Shard& shard = state_->shard_of(key);
  std::unique_lock lock(shard.mutex);
  if (Slot* found = shard.find(key)) {
    Slot& slot = *found;
    ++shard.hits;
    if (!slot.referenced) slot.referenced = true;  // A store would take the line from other cores.
    if (!slot.flight) return slot.value;
    const std::shared_ptr<const Flight> flight = slot.flight;
    lock.unlock();
    // A work-stealing runtime can bring the maker back here from inside its own `make`.
    return flight->maker == std::this_thread::get_id() ? make().value : flight->result.get();
  }

  ++shard.misses;
  Entries pending;
  const auto flight = std::make_shared<Flight>();
  shard.insert(pending.emplace_back(stem, rest).key, Slot{.flight = flight});
  lock.unlock();
  Made<void> made;
  try {
    made = make();
  } catch (...) {
    state_->abandon(key);
    flight->promise.set_exception(std::current_exception());
    throw;
  }
  flight->promise.set_value(made.value);
  state_->admit(pending, made);
  return made.value;
}

void Cache::erase(const Stem& stem) {
  // Gathered at the front first, so that the ring is searched once.
  Entries& ring = state_->ring;
  state_->remove_while([&] {
    const auto matches = [&](const Entry& entry) { return entry.stem.get() == &stem; };
    if (!ring.empty() && !matches(ring.front())) {
      for (auto entry = ring.begin(); entry != ring.end();) {
        const auto current = entry++;
        if (matches(*current)) ring.splice(ring.begin(), ring, current);
      }
    }
    return !ring.empty() && matches(ring.front()) ? ring.begin() : ring.end();
  });
}

void Cache::clear() {
  state_->remove_while([&] {
    state_->evictions = 0;
    return state_->ring.begin();
  });
  for (Shard& shard : state_->shards) {
    const std::lock_guard lock(shard.mutex);
    shard.hits = shard.misses = 0;
  }
}

void Cache::set_capacity(int64_t bytes) {
  require(bytes >= 0, "a cache's capacity cannot be ", bytes, " bytes");
  {
    const std::lock_guard lock(state_->mutex);
    state_->capacity = bytes;
  }
  state_->evict();
}

Stats Cache::stats() const {
  const std::lock_guard lock(state_->mutex);
  Stats stats{.evictions = state_->evictions,
              .entries = std::ssize(state_->ring),
              .bytes = state_->bytes,
              .capacity_bytes = state_->capacity};
  for (Shard& shard : state_->shards) {
    const std::lock_guard shard_lock(shard.mutex);
    stats.hits += shard.hits;
    stats.misses += shard.misses;
  }
  return stats;
}

Cache& programs() {
  static Cache* const cache = new Cache(int64_t{512} << 20);
  return *cache;
}

Cache& kernels() {
  static Cache* const cache = new Cache(int64_t{1} << 30);
  return *cache;
}

}  // namespace plait::cache
