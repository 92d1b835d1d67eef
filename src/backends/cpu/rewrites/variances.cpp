#include "backends/cpu/rewrites/variances.hpp"

#include <unordered_set>

#include "backends/cpu/rewrites/facts.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Expr;

std::optional<AxisSet> summed_axes(Expr x) {
  const auto* op = x.node().as<ir::Reduce>();
  return op && op->fn == Fn::add && x.dtype() == DType::f32 ? std::optional(op->axes)
                                                            : std::nullopt;
}

// `squares` adds up those of `deviations`, which are x less `mean`, a multiple of x's `sum`.
struct Variance {
  Expr squares, deviations, x, mean, sum;
  AxisSet axes;
};

std::optional<Variance> match_variance(Expr squares) {
  const std::optional<AxisSet> axes = summed_axes(squares);
  if (!axes || !applies(squares.arg(0), Fn::mul)) return std::nullopt;
  const Expr deviations = squares.arg(0).arg(0);
  if (deviations != squares.arg(0).arg(1) || !applies(deviations, Fn::sub)) return std::nullopt;
  const Expr x = deviations.arg(0), mean = unbroadcast(deviations.arg(1));
  if (!applies(mean, Fn::mul) || !literal_value(mean.arg(1))) return std::nullopt;
  const Expr sum = mean.arg(0);
  if (summed_axes(sum) != axes || sum.arg(0) != x) return std::nullopt;
  return Variance{squares, deviations, x, mean, sum, *axes};
}

// How many means lie side by side in memory, times the elements that each has there. That is the
// channels of a channels-last image, and 1 if each mean has a run of memory to itself.
int64_t interleaved_elements(const Variance& variance, int inner) {
  constexpr int64_t kLongRun = 256;
  const Dims shape = variance.x.shape();
  if (!contains(variance.axes, inner)) return shape[inner];
  const bool is_group = inner > 0 && !contains(variance.axes, inner - 1) && shape[inner - 1] > 1 &&
                        shape[inner] < kLongRun;
  return is_group ? shape[inner - 1] * shape[inner] : 1;
}

// x reshaped so that `within` are the axes of one block, and `across` the rest of those summed.
struct Blocks {
  Dims shape;
  AxisSet within = 0, across = 0;
  int64_t size = 1;
};

// The largest blocks of up to `most` elements along the last of `axes`, which are among `summed`.
Blocks cut_into_blocks(const Dims& shape, AxisSet summed, AxisSet axes, int64_t most) {
  Blocks blocks{shape};
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (!contains(axes, axis)) continue;
    int64_t part = std::min(shape[axis], most / blocks.size);
    while (shape[axis] % part != 0) --part;
    blocks.size *= part;
    if (part == shape[axis]) {
      blocks.within |= axis_bit(axis);
      continue;
    }
    blocks.shape = spliced(shape, axis, axis + 1, {shape[axis] / part, part});
    blocks.across = after_splitting(summed & ~blocks.within, axis);
    blocks.within = after_splitting(blocks.within, axis) | axis_bit(axis + 1);
    return blocks;
  }
  blocks.across = summed & ~blocks.within;
  return blocks;
}

// `inner` is the axis that is contiguous in memory.
std::optional<Blocks> choose_blocks(const Variance& variance, int inner, bool keeps_mean) {
  const Dims shape = variance.x.shape();
  if (element_count(shape) == 0 || shape.empty() || shape.size() >= kMaxRank) return std::nullopt;
  // A block of a channels-last image is some whole pixels, with a result for each channel.
  const int64_t channels = interleaved_elements(variance, inner);
  const bool by_pixel = channels > 1;
  const AxisSet axes = by_pixel ? variance.axes & ~axis_bit(inner) : variance.axes;
  int64_t swept = channels;
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    swept *= contains(axes, axis) ? shape[axis] : 1;
  constexpr int64_t kUncachedImage = 1 << 19, kUncachedRun = 1 << 20, kWorthSteps = 1 << 13;
  // One loop that also stored each group's mean would have only that group's channels as lanes.
  const bool would_be_narrow =
      keeps_mean && axes != variance.axes && element_count(shape) >= kWorthSteps;
  if (!would_be_narrow && swept < (by_pixel ? kUncachedImage : kUncachedRun)) return std::nullopt;
  // Blocks divide the extents exactly, which may leave only larger ones than would be best.
  const int64_t best = by_pixel ? std::max<int64_t>(128, (64 << 10) / channels) : 16384;
  for (const int64_t most : {best, 4 * best}) {
    Blocks blocks = cut_into_blocks(shape, variance.axes, axes, most);
    if (blocks.across != 0 && blocks.size >= (by_pixel ? 16 : 256)) return blocks;
  }
  return std::nullopt;
}

// Each block's squares are taken about its own mean, so nothing cancels.
void combine_blocks(const Variance& variance, const Blocks& blocks) {
  const auto size = static_cast<double>(blocks.size);
  const Expr x = reshape(variance.x, blocks.shape);
  const Expr sums = reduce(Fn::add, x, blocks.within), means = sums * (1 / size);
  const Expr deviations = x - means;
  const Expr squares = reduce(Fn::add, deviations * deviations, blocks.within);
  const Expr sum = reduce(Fn::add, sums, blocks.across);
  const Expr offsets = means - sum * literal_value(variance.mean.arg(1))->real;
  const Expr all = reduce(Fn::add, offsets * offsets * size + squares, blocks.across);
  x.graph().replace(variance.sum.id(), reshape(sum, variance.sum.shape()).id());
  x.graph().replace(variance.squares.id(), reshape(all, variance.squares.shape()).id());
}

// Deviations times their group's scale, with both the mean and the scale spread out to one for each
// channel. A loop's lanes can then run through all the groups.
Expr scaled_by_channel(Expr scaled, int inner) {
  const auto by_channel = [&](Expr statistic) {
    const Expr by_group = unbroadcast(statistic);
    return materialise(
        broadcast(by_group, spliced(by_group.shape(), inner, inner + 1, {scaled.extent(inner)})));
  };
  const Expr deviations = scaled.arg(0).arg(0) - by_channel(scaled.arg(0).arg(1));
  return with_type(deviations * by_channel(scaled.arg(1)), scaled.dtype());
}

}  // namespace

void take_variances_by_block(ir::Graph& graph) {
  Facts facts;
  const std::vector<int> uses = graph.use_counts();
  std::unordered_set<ir::NodeId> in_groups;  // Deviations in a channels-last group norm.
  for (ir::NodeId id = 0, count = graph.size(); id < count; ++id) {
    const Expr node(graph, id);
    graph.current_origin = node.node().origin;
    if (applies(node, Fn::mul) && in_groups.contains(node.arg(0).id()) &&
        unbroadcast(node.arg(1)).shape() == unbroadcast(node.arg(0).arg(1)).shape()) {
      graph.replace(id, scaled_by_channel(node, facts.inner_axis(node.arg(0))).id());
    }
    const std::optional<Variance> variance = match_variance(node);
    if (!variance) continue;
    const int inner = facts.inner_axis(variance->x);
    const std::optional<Blocks> blocks =
        choose_blocks(*variance, inner, uses[variance->mean.id()] > 1);
    if (!blocks) continue;
    combine_blocks(*variance, *blocks);
    if (contains(variance->axes, inner) && interleaved_elements(*variance, inner) > 1)
      in_groups.insert(variance->deviations.id());
  }
}

}  // namespace plait::cpu
