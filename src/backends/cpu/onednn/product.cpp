// A product as blocks, each of which one thread gives to a single-threaded oneDNN matmul. The sums
// stay in the slot for the epilogue, and the bits cannot depend on the pool.
#include <algorithm>

#include "backends/cpu/kernels/tile_program.hpp"
#include "backends/cpu/matmul/blocking.hpp"
#include "backends/cpu/matmul/matmul.hpp"
#include "backends/cpu/onednn/library.hpp"
#include "backends/cpu/onednn/primitive.hpp"
#include "base/text.hpp"

namespace plait::cpu::onednn {
namespace {

using matmul::Factor;
using matmul::kPanelLanes;
using Layout = dnnl::memory::desc;

constexpr int64_t kBlockRows = 256, kBlockColumns = 256;
constexpr double kProductsPerNanosecond = 100;

// Not integers: on AMX, oneDNN 3.13 has given wrong sums for some blocks of u8 by s8.
bool has_types_for(const matmul::Product& product) {
  const DType a = product.factors[0].memory.dtype, b = product.factors[1].memory.dtype;
  return a == b && (a == DType::f32 || a == DType::bf16);
}

// On AMX, oneDNN pads a last tile of the depth with the start of the next row, and multiplies that
// by zero. So a NaN or an infinity there would spoil the row before it. It uses AMX whatever
// instruction set Plait is capped to.
bool has_depth_for(const Factor& factor) {
  constexpr int64_t kTileDepth = 32;
  return factor.memory.dtype != DType::bf16 || !matrix_unit_of(Isa::avx512_bf16) ||
         factor.depth() < kTileDepth || factor.depth() % kTileDepth == 0;
}

// Packed weights are oneDNN's own favourite layout, once the depth fills its blocks of 16 words.
bool has_layout_for(const Factor& factor) {
  if (factor.reader) return false;
  if (factor.panel_stride != 0) return factor.depth() % (16 * factor.group) == 0;
  const int64_t by_index = factor.index_stride(), by_depth = factor.depth_stride();
  return (by_depth == 1 && (by_index >= factor.depth() || factor.indices() == 1)) ||
         (by_index == 1 && by_depth >= factor.indices());
}

class ProductKernel final : public Kernel {
 public:
  ProductKernel(const matmul::Product& product, const matmul::Machine& machine)
      : factors_(product.factors),
        batch_(product.output.shape.begin(), product.output.shape.end() - 2) {
    const int64_t rows = factors_[0].indices(), columns = factors_[1].indices(),
                  batches = matmul::batch_count(product);
    block_[0] = std::min(rows, kBlockRows), block_[1] = std::min(columns, kBlockColumns);
    while (batches * blocks(0) * blocks(1) < machine.nthr && block_[1] > kPanelLanes) {
      block_[1] = round_up(block_[1] / 2, kPanelLanes);
    }
    int64_t scratchpad_bytes = 0;
    for (const int last_rows : {0, 1}) {
      for (const int last_columns : {0, 1}) {
        PrimitivePtr& primitive = primitives_[last_rows][last_columns];
        primitive = make_primitive(extent(0, last_rows * (blocks(0) - 1)),
                                   extent(1, last_columns * (blocks(1) - 1)));
        if (!primitive || primitive->is_reference()) return;
        scratchpad_bytes = std::max(scratchpad_bytes, primitive->scratchpad_bytes());
      }
    }
    const Epilogue epilogue = matmul::epilogue_or_store(product.epilogue);
    const int rank = product.output.rank();
    program_.emplace(epilogue.program, epilogue.inputs, &product.output, rank - 2, rank - 1,
                     block_[1], machine.isa);
    Carver slot(needs_.slot_bytes);
    sums_offset_ = slot.take(block_[0] * block_[1] * sizeof(float));
    scratchpad_offset_ = slot.take(std::max(scratchpad_bytes, program_->scratch_bytes()));
    needs_.name = text(product.name, ", ", factors_[1].memory.dtype, ": oneDNN ",
                       primitives_[0][0]->implementation());
    needs_.phases = {
        {batches * blocks(0) * blocks(1),
         1.0 * batches * rows * columns * factors_[0].depth() / kProductsPerNanosecond}};
  }

  bool is_usable() const { return program_.has_value(); }

  void run(int, int64_t item, const Frame& frame) const override {
    int64_t origin[8 * sizeof(AxisSet)];
    const int64_t row_block = item % blocks(0), column_block = item / blocks(0) % blocks(1);
    item /= blocks(0) * blocks(1);
    for (size_t axis = batch_.size(); axis-- > 0; item /= batch_[axis])
      origin[axis] = item % batch_[axis];
    const int64_t row = origin[batch_.size()] = row_block * block_[0];
    const int64_t column = origin[batch_.size() + 1] = column_block * block_[1];

    const auto address = [&](const Factor& factor, int64_t index) {
      const int64_t offset = factor.panel_stride != 0 ? index / kPanelLanes * factor.panel_stride
                                                      : index * factor.index_stride();
      return frame.buffers[factor.memory.buffer] +
             (matmul::matrix_offset(factor.memory, origin) + offset) *
                 (bits_of(factor.memory.dtype) / 8);
    };
    auto* sums = reinterpret_cast<float*>(frame.slot + sums_offset_);
    const Argument arguments[] = {{DNNL_ARG_SRC, address(factors_[0], row)},
                                  {DNNL_ARG_WEIGHTS, address(factors_[1], column)},
                                  {DNNL_ARG_DST, sums}};
    std::byte* scratchpad = frame.slot + scratchpad_offset_;
    primitives_[row_block + 1 == blocks(0)][column_block + 1 == blocks(1)]->run(
        threading::sequential(), arguments, scratchpad);
    const int64_t columns = extent(1, column_block);
    program_->run(frame.buffers, origin, sums, columns, extent(0, row_block), columns, scratchpad);
  }

 private:
  int64_t blocks(int side) const { return ceil_div(factors_[side].indices(), block_[side]); }
  int64_t extent(int side, int64_t block) const {
    return std::min(block_[side], factors_[side].indices() - block * block_[side]);
  }

  PrimitivePtr make_primitive(int64_t rows, int64_t columns) const {
    using Tag = dnnl::memory::format_tag;
    const auto& [a, b] = factors_;
    const int64_t depth = a.depth();
    const auto index_stride = [&](const Factor& factor) {
      return factor.indices() == 1 && factor.depth_stride() == 1 ? depth : factor.index_stride();
    };
    const Layout left({rows, depth}, data_type_of(a.memory.dtype),
                      Dims{index_stride(a), a.depth_stride()});
    const auto type = data_type_of(b.memory.dtype);
    const Tag packed = b.group == 1 ? Tag::BA16a64b : Tag::BA16a64b2a;
    const Layout right = b.panel_stride != 0 ? Layout({depth, columns}, type, packed)
                                             : Layout({depth, columns}, type,
                                                      Dims{b.depth_stride(), index_stride(b)});
    const Layout sums({rows, columns}, dnnl::memory::data_type::f32, Tag::ab);
    return Primitive::get(Key("matmul") << left << right, 1, [&] {
      return dnnl::matmul::primitive_desc(engine(), left, right, sums, base_attributes(), true);
    });
  }

  std::array<Factor, 2> factors_;
  Dims batch_;
  int64_t block_[2];
  // By whether a block is the last of its rows, then of its columns.
  PrimitivePtr primitives_[2][2];
  std::optional<TileProgram> program_;
  int64_t sums_offset_ = 0, scratchpad_offset_ = 0;
};

}  // namespace

KernelPtr try_make_product(const matmul::Product& product, const matmul::Machine& machine) {
  if (!has_types_for(product) || !has_depth_for(product.factors[0]) ||
      !std::ranges::all_of(product.factors, has_layout_for))
    return nullptr;
  auto kernel = std::make_unique<ProductKernel>(product, machine);
  return kernel->is_usable() ? std::move(kernel) : nullptr;
}

}  // namespace plait::cpu::onednn
