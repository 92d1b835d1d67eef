#include "formats/host_tensor.hpp"

#include <cstring>
#include <utility>

namespace plait::formats {
namespace {

// `count` elements, each side with a first offset and a step.
struct Row {
  int64_t count, from, from_step, to, to_step;
};

template <class Word>
void move_row(const HostTensor& from, const HostTensor& to, const Row& row) {
  const Word* source = static_cast<const Word*>(from.data) + row.from;
  Word* target = static_cast<Word*>(to.data) + row.to;
  if (row.from_step == 1 && row.to_step == 1) {
    std::memmove(target, source, row.count * sizeof(Word));
    return;
  }
  for (int64_t i = 0; i < row.count; ++i) target[i * row.to_step] = source[i * row.from_step];
}

void convert_row(const HostTensor& from, const HostTensor& to, const Row& row) {
  const bool exact = !is_real(from.dtype) && !is_real(to.dtype);
  for (int64_t i = 0; i < row.count; ++i) {
    const int64_t source = row.from + i * row.from_step, target = row.to + i * row.to_step;
    if (exact) {
      store_integer(to.data, to.dtype, target, load_integer(from.data, from.dtype, source));
    } else {
      store_real(to.data, to.dtype, target, load_real(from.data, from.dtype, source));
    }
  }
}

auto row_copier(DType from, DType to) {
  switch (from == to ? bits_of(from) : 0) {
    case 8:
      return move_row<uint8_t>;
    case 16:
      return move_row<uint16_t>;
    case 32:
      return move_row<uint32_t>;
    case 64:
      return move_row<uint64_t>;
    default:
      return convert_row;
  }
}

}  // namespace

void copy(const HostTensor& from, const HostTensor& to) {
  if (element_count(to.shape) == 0) return;
  // In the target's memory order, with axes merged where both sides allow it.
  Dims shape = {1}, from_strides = {0}, to_strides = {0};
  for (const int64_t axis : axis_order(to.strides)) {
    const int64_t extent = to.shape[axis];
    if (extent == 1) continue;
    if (from_strides.back() != from.strides[axis] * extent ||
        to_strides.back() != to.strides[axis] * extent) {
      for (Dims* list : {&shape, &from_strides, &to_strides}) list->push_back(1);
    }
    shape.back() *= extent;
    from_strides.back() = from.strides[axis];
    to_strides.back() = to.strides[axis];
  }
  const int64_t count = std::exchange(shape.back(), 1);
  const auto copy_row = row_copier(from.dtype, to.dtype);
  Dims index(shape.size());
  do {
    copy_row(from, to,
             {count, offset_of(index, from_strides), from_strides.back(),
              offset_of(index, to_strides), to_strides.back()});
  } while (next_index(index, shape));
}

}  // namespace plait::formats
