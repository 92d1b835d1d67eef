// Where the compiler and the back ends meet.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "runtime/options.hpp"
#include "runtime/schedule.hpp"
#include "threading/runtime.hpp"

namespace plait {

struct StepTime {
  double start_us = 0, duration_us = 0;  // From the start of the execution.
};

// The arguments of one execution. Addresses are in the memory of the plan's device.
struct Invocation {
  std::span<void* const> inputs, outputs;
  std::span<std::byte> scratchpad;  // With null data, the library provides one.
  threading::Runtime* runtime = &threading::sequential();
  void* stream = nullptr;     // The host's CUDA stream.
  std::span<StepTime> times;  // If not empty, one for each step of a plan compiled to profile.
};

// What a back end chose, for `explain`.
struct BuildReport {
  std::string target;                // Such as "cpu avx512".
  std::string order;                 // How the steps are dispatched.
  std::vector<std::string> kernels;  // For each step.
  int64_t scratchpad_bytes = 0, arena_bytes = 0, peak_live_bytes = 0, slot_bytes = 0;
  // What the executable keeps alive besides the schedule's constants, for the cache's limit.
  int64_t own_bytes = 0;
};

// Immutable: any number of threads may run one at once.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual const BuildReport& report() const = 0;
  // The counts of addresses and the size of a given scratchpad have been checked.
  virtual void run(const Invocation& invocation) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Why a node that a pattern has built should not be used; empty if it should.
  virtual std::string declines(const ir::Graph& graph, ir::NodeId node,
                               const Options& options) const = 0;
  // The back end's own rewrites, such as packing weights. They follow the patterns, and come
  // before constant folding.
  virtual void specialise(ir::Graph& graph, const Options& options) const = 0;
  // The order in memory, outermost axis first, that an op needs for argument `index`, or for its
  // result if `index` is -1. Empty if any strides will do. The compiler copies where it must.
  virtual Dims required_order(const ir::Graph& graph, ir::NodeId node, int index) const = 0;
  // Whether a Call step can run with the epilogue and output that it has been given.
  virtual bool accepts_epilogue(const Step& step, const Options& options) const = 0;
  // Adds copies that put operands in the layouts that its kernels are quickest on.
  virtual void add_layout_copies(Schedule& /*schedule*/, const Options& /*options*/) const {}
  // The memory that one slice of a decomposed step should stay within; 0 for no decomposition.
  virtual int64_t slice_budget_bytes() const = 0;
  // Whether its loops spread a reduction with few results over the threads by themselves.
  virtual bool splits_reductions() const { return false; }

  virtual std::unique_ptr<Executable> build(Schedule schedule, const Options& options) const = 0;
};

}  // namespace plait
