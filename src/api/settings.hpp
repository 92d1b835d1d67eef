// Options as users give them: by name, as text.
#pragma once

#include <plait/plait.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.hpp"
#include "runtime/options.hpp"

namespace plait::api {

class Settings {
 public:
  using Pairs = std::vector<std::pair<std::string, std::string>>;

  void set(std::string_view name, std::string_view value);
  void set(const Pairs& pairs);
  // Those that have been set.
  Pairs pairs() const;

  int nthr() const { return nthr_; }  // 0 until it is known.
  // Asks the runtime, unless nthr has been set.
  void settle_nthr(plait_runtime* runtime);
  const std::string& device() const;
  bool uses_cache() const;

  // Appends all that resolve() reads, bar the graph and the machine.
  void append_to_key(std::string& key) const;
  Options resolve(const graph::Graph& graph) const;

  static constexpr size_t kChoiceCount = 6;

 private:
  int nthr_ = 0;
  bool nthr_is_set_ = false;
  std::string device_;  // Empty until it is set.
  // For each option that is a choice of words, which word, and whether it has been set.
  std::array<uint8_t, kChoiceCount> choices_ = {};
  std::array<bool, kChoiceCount> is_set_ = {};
};

}  // namespace plait::api

struct plait_options {
  plait::api::Settings settings;
};
