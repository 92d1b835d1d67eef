// One way to give a product's factors to the rows and lanes of the register tiles, with its cost:
// a rough count of cycles on a core with two vector multipliers and two load ports.
#pragma once

#include "backends/cpu/matmul/blocking.hpp"

namespace plait::cpu::matmul {

class Arrangement {
 public:
  static Arrangement cheapest(const Product& product, const Machine& machine);

  Arrangement(const Product& product, const Machine& machine, DType element, int lane_factor,
              Spread spread, const MatrixUnit* unit = nullptr);

  // For one matrix of the batch. Infinite if the factors cannot be arranged so.
  double cycles() const;

 protected:
  int64_t lane_vectors() const {
    return ceil_div(lanes_.indices() * spread_, registers_.vector_lanes);
  }
  double row_vectors() const {
    return static_cast<double>(rows_.indices()) * steps_ * spread_ / registers_.vector_lanes;
  }
  bool may_join_strips() const;
  // Multiplying one pair of matrices that are ready, and storing the result.
  double work_cycles() const;
  // For each vector that is written.
  double copy_cycles(const Factor& factor, const Side& side, bool to_lanes) const;

  const Product& product_;
  const Machine& machine_;
  Registers registers_;
  const Factor &rows_, &lanes_;
  int group_, spread_;  // The elements in a word, and the words in a step.
  int64_t steps_;
  Blocking b_;

 private:
  void choose_row_supply();
  void choose_lane_supply();
  void choose_finish();
  int64_t output_stride(const Side& side) const;
  double finish_cycles() const;  // For each vector of sums.
  double unit_cycles() const;
  double step_cycles(int64_t rows, int64_t vectors) const;
};

}  // namespace plait::cpu::matmul
