#include "backends/cpu/matmul/product.hpp"

#include <algorithm>
#include <cstdlib>

namespace plait::cpu::matmul {

Factor stored_factor(Operand memory) {
  Factor factor{std::move(memory)};
  int64_t* strides = &factor.memory.strides.end()[-2];
  // The stride of an axis with one element is free.
  if (factor.depth() == 1) strides[1] = 1;
  if (factor.indices() == 1 && strides[1] != 1) strides[0] = 1;
  factor.runs_along_depth = strides[1] == 1 || factor.indices() == 1 ||
                            (strides[0] != 1 && std::abs(strides[1]) <= std::abs(strides[0]));
  return factor;
}

Epilogue epilogue_or_store(const std::optional<Epilogue>& epilogue) {
  return epilogue ? *epilogue : Epilogue{{{{.kind = Instruction::Kind::source}}, {0}}};
}

void fold_batches(Product& product) {
  const int rank = product.output.rank();
  for (const int side : {0, 1}) {
    Factor &longer = product.factors[side], &other = product.factors[1 - side];
    if (longer.reader || !longer.segment_offsets.empty() || longer.panel_stride != 0) continue;
    std::vector<std::pair<Operand*, int>> merged = {{&longer.memory, rank - 2},
                                                    {&product.output, rank - 2 + side}};
    if (product.epilogue) {
      for (Operand& input : product.epilogue->inputs) merged.emplace_back(&input, rank - 2 + side);
    }
    for (int axis = rank - 3; axis >= 0; --axis) {
      const int64_t extent = product.output.shape[axis], indices = longer.indices();
      const auto continues = [&](const std::pair<Operand*, int>& entry) {
        return indices == 1 ||
               entry.first->strides[axis] == entry.first->strides[entry.second] * indices;
      };
      if (extent == 1 || other.varies_on(axis) || !std::ranges::all_of(merged, continues)) continue;
      for (const auto& [operand, index_axis] : merged) {
        if (indices == 1) operand->strides[index_axis] = operand->strides[axis];
        operand->shape[index_axis] *= extent;
        operand->shape[axis] = 1;
      }
      other.memory.shape[axis] = 1;
      longer = stored_factor(longer.memory);
    }
  }
}

}  // namespace plait::cpu::matmul
