#include "compiler/slicing.hpp"

#include <algorithm>
#include <numeric>

namespace plait::compiler {
namespace {

// Calls visit(operand, axes), where the operand shares the step's first `axes` axes. A matmul's
// axes are its batch and its rows, and only its left-hand side and its results have the rows.
template <class AnyStep, class Visit>
void for_each_operand(AnyStep& step, const Visit& visit) {
  const int axes = step.outputs[0].rank() - is_matmul(step);
  size_t index = 0;
  for_each_read(step, [&](auto& operand) {
    const bool right_hand = is_matmul(step) && index > 0 && index < step.inputs.size();
    visit(operand, axes - right_hand);
    ++index;
  });
  for (auto& output : step.outputs) visit(output, axes);
}

bool is_outermost(const Operand& operand, int axis, int64_t buffer_elements) {
  int64_t low = operand.offset, high = operand.offset;
  for (int other = 0; other < operand.rank(); ++other) {
    const int64_t reach = other == axis ? 0 : (operand.shape[other] - 1) * operand.strides[other];
    (reach < 0 ? low : high) += reach;
  }
  return operand.shape[axis] * operand.strides[axis] == buffer_elements && low >= 0 &&
         high < operand.strides[axis];
}

}  // namespace

bool is_matmul(const Step& step) {
  const auto* call = std::get_if<Call>(&step.work);
  return call && ir::is<ir::MatMul>(call->op);
}

bool is_sliceable(const Step& step) {
  return is_matmul(step) || std::holds_alternative<Loop>(step.work);
}

SlicedChain::SlicedChain(std::vector<Step> steps, std::unordered_map<int, int64_t> internal)
    : steps_(std::move(steps)), internal_(std::move(internal)) {
  for (const Step& step : steps_)
    for_each_operand(step, [&](const Operand&, int) { slice_strides_.emplace_back(); });
}

int SlicedChain::outermost_axis(const Step& step) const {
  const auto* loop = std::get_if<Loop>(&step.work);
  for (int axis = 0; axis < step.outputs[0].rank() - is_matmul(step); ++axis) {
    bool works = step.outputs[0].shape[axis] > 1 && !(loop && contains(loop->reduced_axes, axis));
    for_each_operand(step, [&](const Operand& operand, int axes) {
      if (const auto found = internal_.find(operand.buffer); found != internal_.end()) {
        works &= axis < axes && is_outermost(operand, axis, found->second);
      }
      // A slice must start on a whole byte.
      works &= axis >= axes || bits_of(operand.dtype) >= 8 || operand.strides[axis] % 2 == 0;
    });
    if (works) return axis;
  }
  return -1;
}

int64_t SlicedChain::finest_cut() const {
  int64_t parts = 0;
  for (const Step& step : steps_) {
    const int axis = outermost_axis(step);
    parts = std::gcd(parts, axis < 0 ? 1 : step.outputs[0].shape[axis]);
  }
  return parts;
}

void SlicedChain::cut(int64_t parts) {
  auto strides = slice_strides_.begin();
  for (Step& step : steps_) {
    const int axis = outermost_axis(step);
    for_each_operand(step, [&](Operand& operand, int axes) {
      strides++->push_back(axis < axes ? (operand.shape[axis] /= parts) * operand.strides[axis]
                                       : 0);
    });
  }
  for (auto& [buffer, elements] : internal_) elements /= parts;
  grid_.push_back(parts);
}

int64_t SlicedChain::internal_bytes() const {
  int64_t bytes = 0;
  for (const Step& step : steps_) {
    for (const Operand& output : step.outputs) {
      if (const auto found = internal_.find(output.buffer); found != internal_.end())
        bytes += bytes_of(output.dtype, found->second);
    }
  }
  return bytes;
}

std::pair<int64_t, int64_t> SlicedChain::rows_and_shared_bytes() const {
  int64_t rows = 0, bytes = 0;
  for (const Step& step : steps_) {
    const Dims& shape = step.outputs[0].shape;
    const int axis = outermost_axis(step);
    if (!is_matmul(step) || axis != std::ssize(shape) - 2) continue;
    rows = rows == 0 ? shape[axis] : std::min(rows, shape[axis]);
    bytes += bytes_of(step.inputs[1].dtype, element_count(step.inputs[1].shape));
  }
  return {rows, bytes};
}

Step SlicedChain::to_step(const std::vector<Buffer>& buffers) const {
  Step whole;
  auto body = std::make_shared<Schedule>(Schedule{{}, steps_});
  std::unordered_map<int, int> temporaries;
  auto strides = slice_strides_.begin();
  int stage = 0;
  for (Step& step : body->steps) {
    step.stage = stage++;
    whole.origins.append_range(step.origins);
    const auto localise = [&](Operand& operand, Buffer::Kind kind, std::vector<Operand>& ports) {
      const Dims& moves = *strides++;
      const int outer = operand.buffer;
      operand.buffer = static_cast<int>(body->buffers.size());
      if (const auto found = internal_.find(outer); found != internal_.end()) {
        const auto [local, is_new] = temporaries.emplace(outer, operand.buffer);
        if (is_new)
          body->buffers.push_back(
              {Buffer::Kind::temporary, -1, bytes_of(operand.dtype, found->second)});
        operand.buffer = local->second;
      } else if (buffers[outer].data && std::ranges::count(moves, 0) == std::ssize(moves)) {
        body->buffers.push_back(buffers[outer]);
      } else {
        body->buffers.push_back({kind, static_cast<int>(ports.size())});
        ports.push_back({outer, 0, operand.dtype, grid_, moves, operand.is_index});
      }
    };
    for_each_read(step,
                  [&](Operand& operand) { localise(operand, Buffer::Kind::input, whole.inputs); });
    for (Operand& output : step.outputs) localise(output, Buffer::Kind::output, whole.outputs);
  }
  whole.work = Decomposed{grid_, std::move(body)};
  return whole;
}

}  // namespace plait::compiler
