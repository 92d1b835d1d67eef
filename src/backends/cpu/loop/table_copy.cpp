#include "backends/cpu/loop/table_copy.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <ranges>

#include "backends/cpu/loop/tile_walk.hpp"

namespace plait::cpu {
namespace {

constexpr int64_t kLargestPiece = 16, kMostPieces = 128, kTilePieces = 2048;
constexpr size_t kGroup = 4;

struct Move {
  int64_t from, to;  // In bytes.
};

// A few moves at a time go through all the blocks, and so stay in registers.
template <size_t kPiece>
void copy_blocks(std::span<const Move> moves, Place from, Place to, int64_t blocks) {
  for (size_t next = 0; next < moves.size(); next += kGroup) {
    Move group[kGroup];
    std::copy_n(&moves[std::min(next, moves.size() - kGroup)], kGroup, group);
    for (int64_t block = 0; block < blocks; ++block) {
      for (const Move move : group)
        std::memcpy(to.row<std::byte>(block) + move.to, from.row<std::byte>(block) + move.from,
                    kPiece);
    }
  }
}

// Its axes that vary, the innermost first.
Dims inner_axes(const Operand& operand) {
  Dims distances = operand.strides;
  for (int64_t& distance : distances) distance = std::abs(distance);
  Dims axes = axis_order(distances);
  std::erase_if(axes, [&](int64_t axis) { return distances[axis] == 0; });
  std::ranges::reverse(axes);
  return axes;
}

class TableCopy final : public Kernel {
 public:
  TableCopy(LoopNest nest, int nthr)
      : nest_(std::move(nest)), element_(place_units(nest_.operands[0])) {
    const int64_t elements = element_count(nest_.shape);
    take_run();
    take_short_axes();
    std::ranges::sort(moves_, {}, &Move::to);

    // A tile is some blocks along the innermost axis that is left.
    int axis = static_cast<int>(nest_.shape.size()) - 1;
    while (axis > 1 && nest_.shape[axis] == 1) --axis;
    nest_.tiling = {.row_axis = axis,
                    .max_rows = std::min(nest_.shape[axis], kTilePieces / std::ssize(moves_))};
    walk_.emplace(nest_, false);
    const double nanoseconds = 0.6 * elements * element_ / piece_;
    needs_.name = "copy by table";
    needs_.own_bytes = std::ssize(moves_) * int64_t{sizeof(Move)};
    needs_.phases = {{std::min<int64_t>(walk_->count(), nthr == 1 ? 1 : 8 * nthr), nanoseconds}};
  }

  bool is_usable() const { return moves_.size() >= kGroup; }

  void run(int /*phase*/, int64_t item, const Frame& frame) const override {
    constexpr decltype(&copy_blocks<1>) kCopies[] = {copy_blocks<1>, copy_blocks<2>, copy_blocks<4>,
                                                     copy_blocks<8>, copy_blocks<kLargestPiece>};
    const auto copy = kCopies[std::countr_zero<uint64_t>(piece_)];
    const auto place_of = [&](const Operand& operand) {
      return Place{place_origin(operand, frame.buffers),
                   operand.strides[nest_.tiling.row_axis] * element_};
    };
    Place places[] = {place_of(nest_.operands[0]), place_of(nest_.operands[1])};
    TilePosition at{places, nest_.tiling.max_rows, 1};
    walk_->for_share(item, needs_.phases[0].items, at,
                     [&] { copy(moves_, places[0], places[1], at.rows); });
  }

 private:
  // What is consecutive on both sides goes in larger pieces, the last of which may overlap.
  void take_run() {
    const int64_t bytes =
        element_ * (nest_.has_consecutive_rows() ? std::exchange(nest_.shape.back(), 1) : 1);
    piece_ = std::min(kLargestPiece, static_cast<int64_t>(std::bit_floor<uint64_t>(bytes)));
    for (int64_t at = 0; at < bytes; at += piece_)
      moves_.push_back({std::min(at, bytes - piece_), std::min(at, bytes - piece_)});
  }

  // From the inside of each side in turn, until its next axis is too long.
  void take_short_axes() {
    Dims sides[] = {inner_axes(nest_.operands[1]), inner_axes(nest_.operands[0])};
    for (size_t depth = 0; depth < nest_.shape.size(); ++depth) {
      for (Dims& axes : sides) {
        if (depth < axes.size() && !try_take(axes[depth])) axes.clear();
      }
    }
  }

  bool try_take(int64_t axis) {
    const int64_t count = std::ssize(moves_);
    if (count * nest_.shape[axis] > kMostPieces) return false;
    const Move step{nest_.operands[0].strides[axis] * element_,
                    nest_.operands[1].strides[axis] * element_};
    for (int64_t i = 0, more = (std::exchange(nest_.shape[axis], 1) - 1) * count; i < more; ++i)
      moves_.push_back({moves_[i].from + step.from, moves_[i].to + step.to});
    return true;
  }

  LoopNest nest_;  // Without the axes of a block.
  int64_t element_, piece_ = 0;
  std::vector<Move> moves_;
  std::optional<TileWalk> walk_;
};

// Whether the innermost axes of the two sides make a good tile.
bool suits_tiles(const LoopNest& nest) {
  constexpr int64_t kLeastTile = 128, kLeastTileOfRows = 512, kLeastSide = 8, kLine = 64;
  const int64_t last = std::ssize(nest.shape) - 1, lanes = nest.shape[last];
  const Dims axes = inner_axes(nest.operands[0]);
  if (axes.empty() || axes[0] == last)
    return lanes * nest.shape[last - 1] >= kLeastTileOfRows ||
           (nest.has_consecutive_rows() && lanes * place_units(nest.operands[0]) >= kLine);
  const int64_t rows = nest.shape[axes[0]];
  // Pixels that lie end to end go to or from planes in vectors, however few their channels.
  const bool interleaves = lanes < rows ? axes[0] == last - 1 : axes.size() > 1 && axes[1] == last;
  return std::min(lanes, rows) >= kLeastSide || (interleaves && lanes * rows >= kLeastTile);
}

}  // namespace

KernelPtr try_make_table_copy(const KernelRequest& request) {
  constexpr int64_t kWorthATable = 1 << 11;
  const Step& step = request.step;
  if (!is_plain_copy(step) || element_count(step.outputs[0].shape) < kWorthATable) return nullptr;
  LoopNest nest(step);
  if (nest.has_sparse_output || suits_tiles(nest)) return nullptr;
  auto kernel = std::make_unique<TableCopy>(std::move(nest), request.options.nthr);
  return kernel->is_usable() ? std::move(kernel) : nullptr;
}

}  // namespace plait::cpu
