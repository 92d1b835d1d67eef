// What the two forward kernels share: their operands, the split of the keys, and the results.
#pragma once

#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/attention/kv_reader.hpp"
#include "backends/cpu/attention/modifier.hpp"

namespace plait::cpu::attention {

// The operands of a step.
struct ForwardProblem {
  explicit ForwardProblem(const KernelRequest& request);

  Primitives simd;
  Operand q;
  KvReader k, v;
  Geometry geometry;
  bool in_pairs;
};

class Forward : public Kernel, protected ForwardProblem {
 public:
  void run(int phase, int64_t item, const Frame& frame) const final;

 protected:
  Forward(const ForwardProblem& problem, const KernelRequest& request, bool rows_in_lanes);

  // The softmax of a block of rows, so far.
  struct Softmax {
    alignas(64) float maximum[kMaxBlockRows], sum[kMaxBlockRows], rescale[kMaxBlockRows];

    void start();
    Running from(int64_t row) { return {maximum + row, sum + row, rescale + row}; }
  };

  // Each unit has `parts` items for each split of the keys.
  void plan_phases(int64_t parts, std::string_view method);
  virtual void attend(Site& site, int64_t unit, int64_t part, int64_t split,
                      const Frame& frame) const = 0;

  // Split number `split` of the live keys.
  Span share_of(Span live_keys, int64_t split) const;
  // Divides the patch's rows by their sums.
  void normalise(const Patch& patch, const float* sums) const;
  // Writes a block's results, or keeps them for merging if the keys are split.
  void deliver(Site& site, int64_t unit, int64_t split, const Patch& sums, const Softmax& softmax,
               const Frame& frame) const;

  Modifier modifier_, weights_;
  Operand output_;
  // The weights program needs normalised probabilities, so all the keys form one tile.
  bool whole_rows_;
  // Depends on shapes alone, so that the bits do not depend on the thread count.
  int64_t splits_ = 1;
  Carver slot_{needs_.slot_bytes};

 private:
  float* partial(const Frame& frame, int64_t unit, int64_t row, int64_t split) const;
  void merge(int64_t item, const Frame& frame) const;
  void write(Site& site, const Patch& sums, const Softmax& softmax, const Frame& frame) const;

  std::optional<Operand> lse_;
  std::optional<TileProgram> epilogue_;
  bool inf_as_zero_;
  int64_t parts_ = 1, row_stride_, rows_offset_ = 0, epilogue_offset_ = 0;
};

// Queries lie across the lanes; K and V are broadcast.
KernelPtr make_blocked_forward(const ForwardProblem& problem, const KernelRequest& request);
// For a handful of queries: keys lie across the lanes, and K and V stream from memory.
KernelPtr make_decode_forward(const ForwardProblem& problem, const KernelRequest& request);

}  // namespace plait::cpu::attention
