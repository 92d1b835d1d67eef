// What gather and scatter share: reading indices, and moving elements of any type.
#pragma once

#include <algorithm>
#include <cstring>

#include "backends/cpu/indexing/lines.hpp"
#include "base/error.hpp"

namespace plait::cpu {

// Input 1 holds indices into input 0.
class IndexedKernel : public LinesKernel {
 protected:
  IndexedKernel(const char* name, const KernelRequest& request, int axis, Split split)
      : LinesKernel(name, request, axis, split), index_type_(request.step.inputs[1].dtype) {}

  // Calls `use` with a function from a position and a lane to the index there, which is checked.
  template <class Use>
  void with_indices(View indices, const Use& use) const {
    const auto use_checked = [&](auto read) {
      use([=, this, limit = extent(0)](int64_t position, int64_t lane) {
        const int64_t index = read(position, lane);
        if (static_cast<uint64_t>(index) < static_cast<uint64_t>(limit)) [[likely]]
          return index;
        if (index >= 0 || index < -limit) refuse(index);
        return index + limit;
      });
    };
    if (index_type_ == DType::s64) {
      use_checked([=](int64_t p, int64_t lane) { return *indices.at<int64_t>(p, lane); });
    } else if (index_type_ == DType::s32) {
      use_checked([=](int64_t p, int64_t lane) { return *indices.at<int32_t>(p, lane); });
    } else {
      use_checked([=, this](int64_t p, int64_t lane) {
        return load_integer(indices.data, index_type_, p * indices.along + lane * indices.across);
      });
    }
  }

  // Calls visit(position, lane, index) along up to kGroup lanes. Each index serves all of them, or
  // is read along with its neighbours, so that few loads have to get past a store.
  static constexpr int64_t kGroup = 4;
  template <class IndexAt, class Visit>
  static void visit_lines(const Block& block, int64_t first_lane, int64_t begin, int64_t end,
                          IndexAt index_at, Visit visit) {
    const int64_t lanes = std::min(kGroup, block.width - first_lane);
    if (block.views[1].across == 0 && lanes == kGroup) {
      for (int64_t p = begin; p < end; ++p) {
        const int64_t index = index_at(p, 0);
#pragma GCC unroll 4
        for (int64_t i = 0; i < kGroup; ++i) visit(p, first_lane + i, index);
      }
      return;
    }
    for (int64_t lane = first_lane; lane < first_lane + lanes; ++lane) {
      int64_t p = begin;
      for (; p + 2 <= end; p += 2) {
        const int64_t first = index_at(p, lane), second = index_at(p + 1, lane);
        visit(p, lane, first), visit(p + 1, lane, second);
      }
      if (p < end) visit(p, lane, index_at(p, lane));
    }
  }

 private:
  [[noreturn, gnu::noinline]] void refuse(int64_t index) const {
    fail(ErrorKind::invalid_input, needs_.name, " index ", index,
         " is out of range for an axis of ", extent(0), " elements");
  }

  DType index_type_;
};

template <class T>
void copy_line(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (to_stride == 1 && from_stride == 0) {
    if (count > 0) std::fill_n(to, count, *from);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

// Calls `make` with a zero of the unsigned type that is as wide as `dtype`.
template <class Make>
KernelPtr by_element_size(DType dtype, const Make& make) {
  switch (bits_of(dtype)) {
    case 64:
      return make(uint64_t{});
    case 32:
      return make(uint32_t{});
    case 16:
      return make(uint16_t{});
    default:
      return make(uint8_t{});
  }
}

}  // namespace plait::cpu
