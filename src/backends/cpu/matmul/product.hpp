// A batch of matrix products: what matmuls and convolutions come down to.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/matmul/micro_kernel.hpp"
#include "backends/cpu/matmul/movers.hpp"
#include "runtime/options.hpp"
#include "runtime/schedule.hpp"

namespace plait::cpu::matmul {

// A rectangle of a factor, in elements.
struct Block {
  int64_t index, indices, depth, depths;
};

// The offset of element (0, 0) of one matrix of a batch.
inline int64_t matrix_offset(const Operand& operand, const int64_t* batch_index) {
  int64_t offset = operand.offset;
  for (int axis = 0; axis < operand.rank() - 2; ++axis) {
    offset += batch_index[axis] * operand.strides[axis];
  }
  return offset;
}

// One matrix of a factor's batch.
struct Source {
  BufferTable buffers;
  const int64_t* batch_index;
  int64_t offset;  // Of its first element in the factor's buffer.
};

// Computes the elements of a factor that is not simply stored: a quantised or windowed one.
class Reader {
 public:
  virtual ~Reader() = default;
  // Writes the block's runs as rows, in the product's element type for this factor.
  virtual void read(const Source& source, const Block& block, DType element, Rows out) const = 0;
  struct LocatedRuns {
    // From a block's first index on, this many have all their runs equally far apart, in bytes.
    int64_t even_indices = 0, stride = 0;
    int64_t count = 0;
  };
  // For a factor with a `run_depth`, which is `steps` steps: lists the runs of a block of at most
  // kTileRows indices. It leaves out those that are all zeros, and joins those that follow on.
  virtual LocatedRuns locate_runs(const Source& /*source*/, const Block& /*block*/,
                                  int64_t /*steps*/, DepthRun* /*runs*/) const {
    return {};
  }
};

// One side of a product, as [batch..., index, depth].
struct Factor {
  Operand memory;
  bool runs_along_depth = true;  // Or along the index: which way it is best read.
  // Not 0 for packed weights, which are [index / 64, depth / group, 64, group].
  int64_t panel_stride = 0;
  int group = 1;
  std::shared_ptr<const Reader> reader;
  AxisSet reader_axes = 0;  // Batch axes on which it varies, whatever the strides of `memory`.
  bool has_matrix_strides = true;  // If not, only the batch strides of `memory` mean anything.
  // If not empty, the depth is this many equal segments, which start at these offsets in bytes.
  // Such a factor has the type of the arithmetic, and is read in place: as the rows, or if it
  // does not run along the depth also as the lanes, in whole vectors.
  Dims segment_offsets;
  // If not 0, the depth is runs of this many consecutive elements, which the reader can locate.
  int64_t run_depth = 0;

  int64_t indices() const { return memory.shape.end()[-2]; }
  int64_t depth() const { return memory.shape.back(); }
  int64_t index_stride() const { return memory.strides.end()[-2]; }
  int64_t depth_stride() const { return memory.strides.back(); }
  bool varies_on(int axis) const {
    return memory.shape[axis] > 1 && (memory.strides[axis] != 0 || contains(reader_axes, axis));
  }
};

// The factor whose elements are `memory`, read along its finer stride.
Factor stored_factor(Operand memory);

// output[..., i, j] = epilogue(the sum over k of factors[0][..., i, k] * factors[1][..., j, k])
struct Product {
  std::array<Factor, 2> factors;
  // Both factors have 8 bits, and the second is s8. The first is read as u8: s8 gains 128.
  bool in_integers = false;
  Operand output;
  std::optional<Epilogue> epilogue;
  std::string name = "matmul";
};

// The epilogue if there is one, or else one that just stores its source.
Epilogue epilogue_or_store(const std::optional<Epilogue>& epilogue);

// Where one factor is the same along a batch axis, lengthens the other's index by that axis.
void fold_batches(Product& product);

constexpr int64_t kCachedBytes = 10 << 20;  // A modest share of a last-level cache.

struct Machine {
  Isa isa;
  int nthr;
  // Tests set it where bf16 dot products are only emulated.
  bool prefers_bf16_pairs = isa == Isa::avx512_bf16;
  bool weights_stay_cached = false;  // From one execution to the next, unless they are large.
  bool plan_fits_cache = false;      // Its own tensors do, in this machine's last level.
  bool follows_streams = false;      // As hardware_follows_streams() says.
  const MatrixUnit* matrix_unit = nullptr;
};

KernelPtr make_product_kernel(Product product, const Machine& machine);

}  // namespace plait::cpu::matmul
