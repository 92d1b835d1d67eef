// Reading and writing at indices that are themselves tensors.
#include "graph/ops/spellings.hpp"

namespace plait::graph {
namespace {

// Index tensors for consecutive axes of some data, as one index into those axes merged.
struct Lookup {
  Lookup(const Call& op, size_t first_index) : axis(op[0].axis(op.integer("axis"))) {
    const std::span<const Expr> indices = op.inputs().subspan(first_index);
    const Dims shape = op[0].shape();
    const int end = axis + std::ssize(indices);
    require(end <= op[0].rank(), indices.size(), " indices from axis ", axis, " leave shape ",
            shape);
    const int64_t extent = element_count({shape.begin() + axis, shape.begin() + end});
    data = reshape(op[0], spliced(shape, axis, end, {extent}));
    for (const Expr& one : indices) {
      require(is_integer(one.dtype()), "indices must be integers, not ", one.dtype());
    }
    index = indices.size() == 1 ? indices[0] : merge(indices, shape, extent);
    selection = spliced(shape, axis, end, index.shape());
    Dims line(data.rank(), 1);
    line[axis] = element_count(index.shape());
    index = reshape(index, line);
  }

  // An index that leaves its own axis must leave the merged one too, to be reported.
  Expr merge(std::span<const Expr> indices, const Dims& shape, int64_t extent) const {
    Expr merged = ir::integer_literal(data.graph(), 0), valid = equal(merged, 0);
    for (size_t i = 0; i < indices.size(); ++i) {
      const double length = shape[axis + i];
      const Expr given = cast(indices[i], DType::s64),
                 place = select(given < 0, given + length, given);
      valid = minimum(valid, minimum(place >= 0, place < length));
      merged = merged * length + place;
    }
    return select(valid, merged, like(merged, extent));
  }

  int axis;
  Expr data, index;
  Dims selection;  // The shape of what the indices select.
};

// The leading part of x that has the shape of `indices`, except on axis `whole`.
Expr trimmed(Expr x, Expr indices, int whole) {
  require(x.rank() == indices.rank(), "indices of shape ", indices.shape(),
          " do not have the rank of shape ", x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != whole) x = slice(x, axis, 0, indices.extent(axis));
  }
  return x;
}

// Scatters into the part of `base` that the indices cover, from axis `first` on, and keeps the
// rest.
Expr scatter_elements(const Call& op, Expr base, int first) {
  const Expr indices = op[2];
  const int axis = base.axis(op.integer("axis"));
  for (int other = first; other < base.rank(); ++other) {
    const int64_t covered = indices.extent(other), rest = base.extent(other) - covered;
    if (other == axis || rest == 0) continue;
    const Expr head = scatter_elements(op, slice(base, other, 0, covered), other + 1);
    return ir::concat({head, slice(base, other, covered, rest)}, other);
  }
  const Expr updates = op[1].rank() == 0 ? op[1] : trimmed(op[1], indices, -1);
  return scatter(base, indices, updates, axis, op.flag("accumulate"));
}

constexpr const char* kScatter = "axis:s64=0 accumulate:bool=false";

}  // namespace

OpFamily indexing_ops() {
  return {"Indexing",
          {
              {"Gather", "x, indices... -> y", "axis:s64=0",
               "As NumPy's `x[:, i, j]`, with the first index on `axis`; an embedding has one, on "
               "axis 0. "
               "A negative index counts from the end, and one out of range fails the execution.",
               [](Call& op) -> Results {
                 const Lookup lookup(op, 1);
                 return {reshape(gather(lookup.data, lookup.index, lookup.axis), lookup.selection)};
               }},
              {"Scatter", "x, updates, indices... -> y", kScatter,
               "x with the updates written or added, in order, where Gather would read.",
               [](Call& op) -> Results {
                 const Lookup lookup(op, 2);
                 const int axis = lookup.axis;
                 const Expr updates = reshape(
                     broadcast(op[1], lookup.selection),
                     spliced(lookup.data.shape(), axis, axis + 1, {lookup.index.extent(axis)}));
                 return {reshape(
                     scatter(lookup.data, lookup.index, updates, axis, op.flag("accumulate")),
                     op[0].shape())};
               }},
              {"GatherElements", "x, indices -> y", "axis:s64=0",
               "`y[i, j] = x[i, indices[i, j]]` for axis 1.",
               [](Call& op) -> Results {
                 const int axis = op[0].axis(op.integer("axis"));
                 return {gather(trimmed(op[0], op[1], axis), op[1], axis)};
               }},
              {"ScatterElements", "x, updates, indices -> y", kScatter,
               "x with the updates written or added, in order, where GatherElements would read.",
               [](Call& op) -> Results { return {scatter_elements(op, op[0], 0)}; }},
          }};
}

}  // namespace plait::graph
