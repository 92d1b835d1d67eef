#include "compiler/index_map.hpp"

#include <algorithm>

namespace plait::compiler {
namespace {

using Followed = std::variant<std::monostate, IndexMap, Split>;

Followed through_reshape(const Dims& shape, const Dims& arg_shape, const Dims& domain,
                         const IndexMap& map) {
  const Dims strides = dense_strides(shape), arg_strides = dense_strides(arg_shape);
  const int64_t start = offset_of(map.start, strides);
  IndexMap result{map.moves, Dims(arg_shape.size())};
  for (size_t axis = 0; axis < arg_shape.size(); ++axis) {
    result.start[axis] = start / arg_strides[axis] % arg_shape[axis];
  }
  Dims lowest = result.start, highest = result.start;
  for (int dimension = 0; dimension < std::ssize(domain); ++dimension) {
    IndexMap::Move& move = result.moves[dimension];
    if (move.axis < 0) continue;
    const int64_t distance = move.step * strides[move.axis];
    int axis = 0;
    while (arg_shape[axis] == 1 || arg_strides[axis] > std::abs(distance)) ++axis;
    if (distance % arg_strides[axis] != 0) return {};
    move = {axis, distance / arg_strides[axis]};
    const int64_t reach = move.step * (domain[dimension] - 1);
    if (std::abs(reach) >= arg_shape[axis]) {
      const int64_t inner = arg_shape[axis] / std::abs(move.step);
      if (arg_shape[axis] % move.step != 0 || domain[dimension] % inner != 0) return {};
      return Split{dimension, inner};
    }
    (reach < 0 ? lowest : highest)[axis] += reach;
  }
  // An index that would carry into the next axis is not a sum of moves.
  for (size_t axis = 0; axis < arg_shape.size(); ++axis) {
    if (lowest[axis] < 0 || highest[axis] >= arg_shape[axis]) return {};
  }
  return result;
}

}  // namespace

std::pair<Dims, IndexMap> domain_of(const Dims& shape) {
  Dims domain;
  IndexMap map{{}, Dims(shape.size())};
  domain.reserve(shape.size());
  map.moves.reserve(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    domain.push_back(shape[axis]);
    map.moves.push_back({axis, 1});
  }
  return {std::move(domain), std::move(map)};
}

void split_dimension(IndexMap& map, Split split) {
  const IndexMap::Move inner = map.moves[split.dimension];
  map.moves.insert(map.moves.begin() + split.dimension,
                   {inner.axis, inner.step * split.inner_extent});
}

Followed map_through(const ir::Node& view, const Dims& arg_shape, const Dims& domain,
                     const IndexMap& map) {
  if (view.as<ir::Reshape>()) return through_reshape(view.shape, arg_shape, domain, map);
  const auto* transpose = view.as<ir::Transpose>();
  const auto* slice = view.as<ir::Slice>();
  IndexMap result = map;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (transpose) {
      result.start[transpose->order[axis]] = map.start[axis];
    } else if (slice) {
      result.start[axis] = slice->starts[axis] + map.start[axis] * slice->steps[axis];
    } else if (arg_shape[axis] == 1) {
      result.start[axis] = 0;
    }
  }
  for (IndexMap::Move& move : result.moves) {
    if (move.axis < 0) continue;
    if (transpose) {
      move.axis = static_cast<int>(transpose->order[move.axis]);
    } else if (slice) {
      move.step *= slice->steps[move.axis];
    } else if (arg_shape[move.axis] == 1) {
      move = {};
    }
  }
  return result;
}

AxisSet idle_dimensions(const IndexMap& map) {
  AxisSet idle = 0;
  for (size_t dimension = 0; dimension < map.moves.size(); ++dimension) {
    if (map.moves[dimension].axis < 0) idle |= axis_bit(dimension);
  }
  return idle;
}

int64_t elements_reached(const IndexMap& map, const Dims& domain) {
  int64_t count = 1;
  for (size_t dimension = 0; dimension < domain.size(); ++dimension) {
    if (map.moves[dimension].axis >= 0) count *= domain[dimension];
  }
  return count;
}

Operand over_domain(const Operand& operand, const IndexMap& map, const Dims& domain) {
  Operand result{operand.buffer,      operand.offset + offset_of(map.start, operand.strides),
                 operand.dtype,       domain,
                 Dims(domain.size()), operand.is_index};
  std::ranges::transform(map.moves, result.strides.begin(), [&](IndexMap::Move move) {
    return move.axis < 0 ? 0 : move.step * operand.strides[move.axis];
  });
  return result;
}

std::optional<Operand> over_node(const Operand& operand, const IndexMap& map, const Dims& shape) {
  Operand result{operand.buffer, operand.offset,     operand.dtype,
                 shape,          Dims(shape.size()), operand.is_index};
  for (size_t dimension = 0; dimension < map.moves.size(); ++dimension) {
    const IndexMap::Move move = map.moves[dimension];
    if (move.step <= 0) return std::nullopt;
    if (move.step == 1) result.strides[move.axis] = operand.strides[dimension];
  }
  for (size_t dimension = 0; dimension < map.moves.size(); ++dimension) {
    const IndexMap::Move move = map.moves[dimension];
    if (operand.strides[dimension] != move.step * result.strides[move.axis]) return std::nullopt;
  }
  return result;
}

}  // namespace plait::compiler
