// Everything besides the graph that decides what a plan is. All of it is in the cache key.
#pragma once

#include <string>

#include "base/isa.hpp"

namespace plait {

constexpr int kMaxThreads = 4096;

struct Options {
  // `fused_in_pairs` takes the bf16 dot-product path even where it is emulated, to test it
  // anywhere.
  enum class Attention : uint8_t { automatic, fused, decomposed, fused_in_pairs };

  int nthr = 1;
  std::string device = "cpu";  // cpu, cuda, cuda:N or reference.
  Isa isa = best_isa();
  Attention attention = Attention::automatic;
  // Off, every core op is a step of its own: for telling a fusion fault from a kernel fault.
  bool fuse = true;
  // Off, steps are not merged into shared parallel regions or recorded as a command graph.
  bool in_order = true;
  // Implies !in_order, and lets an execution time each step.
  bool profile = false;
  // The graph lets f32 products be computed as tf32.
  bool allow_tf32 = false;

  bool operator==(const Options&) const = default;
};

}  // namespace plait
