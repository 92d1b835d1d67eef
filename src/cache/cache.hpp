// The one cache behind both programs and kernels: thread-safe, bounded in bytes, and single-flight.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/function_ref.hpp"

namespace plait::cache {

// The long part of many keys, such as a graph's structure: hashed once, and shared by its entries.
struct Stem {
  explicit Stem(std::string contents);
  std::string bytes;
  uint64_t hash;
};
using StemPtr = std::shared_ptr<const Stem>;

// Appends a number or an enumerator to a key.
template <class Number>
  requires std::is_arithmetic_v<Number> || std::is_enum_v<Number>
void append_key(std::string& key, Number value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class Value>
struct Made {
  std::shared_ptr<const Value> value;
  int64_t bytes = 0;  // What keeping it costs. The cache adds the key's own.
};

struct Stats {
  int64_t hits = 0, misses = 0, evictions = 0, entries = 0, bytes = 0, capacity_bytes = 0;
};

// Keys are compared in full, so a hash collision cannot return the wrong value. Eviction only drops
// the cache's reference, so it is safe while a value is in use.
class Cache {
 public:
  explicit Cache(int64_t capacity_bytes);
  ~Cache();

  // The value for `key`. On a miss one caller runs `make`, which returns a Made<Value> and may use
  // the cache; the others wait and share its result or its exception. Each Value type needs keys
  // of its own, so start them with a word such as "onednn".
  template <class Value, class Make>
  std::shared_ptr<const Value> get(std::string_view key, const Make& make,
                                   const StemPtr& stem = nullptr) {
    return std::static_pointer_cast<const Value>(get_untyped(stem, key, [&] {
      Made<Value> made = make();
      return Made<void>{std::move(made.value), made.bytes};
    }));
  }

  // Drops the entries that were made with this very stem.
  void erase(const Stem& stem);
  // Drops all entries and zeroes the counts.
  void clear();
  void set_capacity(int64_t bytes);
  Stats stats() const;

 private:
  std::shared_ptr<const void> get_untyped(const StemPtr& stem, std::string_view key,
                                          FunctionRef<Made<void>()> make);

  struct State;
  std::unique_ptr<State> state_;
};

// Neither is ever destroyed, so the process can exit with entries in them.
Cache& programs();  // Plans.
Cache& kernels();   // oneDNN primitives and GPU modules.

}  // namespace plait::cache
