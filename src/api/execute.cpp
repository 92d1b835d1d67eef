// Checks the caller's tensors against a plan's ports, and runs it. Nothing here allocates.
#include <algorithm>

#include "api/boundary.hpp"
#include "api/plan.hpp"

using namespace plait;
using namespace plait::api;

namespace {

// Past this many tensors, the table of their addresses no longer fits on the stack.
constexpr size_t kAddressesOnStack = 4096;

std::string port_label(const plait_plan& plan, size_t index) {
  return text(index < plan.program->plan.inputs.size() ? "input '" : "output '",
              key_of(port_tensor(plan.graph->source().graph, index)), "'");
}

bool same_shape(const plait_tensor& given, const plait_tensor& port) {
  if (given.rank != port.rank || (port.rank > 0 && !given.shape)) return false;
  int64_t difference = 0;
  for (int axis = 0; axis < port.rank; ++axis) difference |= given.shape[axis] ^ port.shape[axis];
  return difference == 0;
}

// The stride of an axis of extent 1, or of an empty tensor, moves nothing.
bool same_strides(const plait_tensor& given, const plait_tensor& port) {
  bool same = true;
  int64_t dense = 1;
  for (int axis = port.rank; axis-- > 0; dense *= port.shape[axis]) {
    const int64_t stride = given.strides ? given.strides[axis] : dense;
    same &= (stride == port.strides[axis]) | (port.shape[axis] == 1);
  }
  return same || port.bytes == 0;
}

bool is_addressable(const plait_tensor& given, const plait_tensor& port, bool any_alignment) {
  const uintptr_t size = any_alignment ? 1 : bytes_of(static_cast<DType>(port.dtype - 1), 1);
  return port.bytes == 0 ||
         (given.data && (reinterpret_cast<uintptr_t>(given.data) & (size - 1)) == 0);
}

std::string describe_mismatch(const plait_tensor& given, const plait_tensor& port) {
  const auto dims = [](const int64_t* values, int count) { return Dims(values, values + count); };
  if (given.dtype != port.dtype) {
    return text("has dtype ", plait_dtype_name(given.dtype), ", but the plan expects ",
                plait_dtype_name(port.dtype));
  }
  const Dims shape = dims(port.shape, port.rank);
  if (!same_shape(given, port)) {
    const bool readable = given.shape && given.rank >= 0 && given.rank <= kMaxRank;
    return text(readable                         ? text("has shape ", dims(given.shape, given.rank))
                : given.shape || given.rank == 0 ? text("has rank ", given.rank)
                                                 : text("has a null shape"),
                ", but the plan expects shape ", shape);
  }
  if (!same_strides(given, port)) {
    return text("has strides ",
                given.strides ? dims(given.strides, port.rank) : dense_strides(shape),
                ", but the plan expects ", dims(port.strides, port.rank));
  }
  if (given.bytes < port.bytes) {
    return text("has a buffer of ", given.bytes, " bytes, but needs ", port.bytes);
  }
  return given.data ? "is not aligned to the size of its elements" : "has null data";
}

void gather_addresses(const plait_plan& plan, std::span<const plait_tensor> tensors, size_t first,
                      void** addresses) {
  // Weights that a framework maps from a file may lie at any address, as GPT-2's do.
  const Plan& core = plan.program->plan;
  const bool any_alignment = first < core.inputs.size() && core.options.device == "cpu";
  for (size_t index = first; const plait_tensor& given : tensors) {
    const plait_tensor& port = plan.program->expected[index];
    if (given.dtype != port.dtype || !same_shape(given, port) || !same_strides(given, port) ||
        given.bytes < port.bytes || !is_addressable(given, port, any_alignment)) [[unlikely]] {
      fail(ErrorKind::invalid_input, port_label(plan, index), " ", describe_mismatch(given, port));
    }
    addresses[index++] = given.data;
  }
}

// Catches an output passed in place of another tensor. Ranges are not compared, since strided
// outputs may interleave in one buffer.
void check_not_aliased(const plait_plan& plan, std::span<void*> addresses, size_t inputs,
                       void** sorted) {
  const std::vector<plait_tensor>& ports = plan.program->expected;
  void** end = sorted;
  for (size_t i = inputs; i < addresses.size(); ++i) {
    if (ports[i].bytes > 0) *end++ = addresses[i];
  }
  std::sort(sorted, end, std::less());
  for (size_t i = 0; i < addresses.size(); ++i) {
    void** found = std::lower_bound(sorted, end, addresses[i], std::less()) + (i >= inputs);
    if (ports[i].bytes > 0 && found < end && *found == addresses[i]) [[unlikely]] {
      fail(ErrorKind::invalid_input, port_label(plan, i), " is at the address of ",
           i < inputs ? "an" : "another", " output, but outputs need memory of their own");
    }
  }
}

void execute(const plait_plan& plan, std::span<const plait_tensor> inputs,
             std::span<const plait_tensor> outputs, const plait_context& context) {
  const Plan& core = plan.executable();
  require(inputs.size() == core.inputs.size() && outputs.size() == core.outputs.size(),
          "the plan takes ", core.inputs.size(), " inputs and ", core.outputs.size(),
          " outputs, but got ", inputs.size(), " and ", outputs.size());
  require(context.scratchpad_bytes >= 0, "the scratchpad cannot have ", context.scratchpad_bytes,
          " bytes");
  const size_t count = inputs.size() + outputs.size(), room = count + outputs.size();
  std::vector<void*> heap(room > kAddressesOnStack ? room : 0);
  void** addresses =
      heap.empty() ? static_cast<void**>(__builtin_alloca(room * sizeof(void*))) : heap.data();
  gather_addresses(plan, inputs, 0, addresses);
  gather_addresses(plan, outputs, inputs.size(), addresses);
  check_not_aliased(plan, {addresses, count}, inputs.size(), addresses + count);

  static_assert(sizeof(StepTime) == sizeof(plait_step_time));
  core.execute(
      {.inputs = {addresses, inputs.size()},
       .outputs = {addresses + inputs.size(), outputs.size()},
       .scratchpad = {static_cast<std::byte*>(context.scratchpad),
                      context.scratchpad ? static_cast<size_t>(context.scratchpad_bytes) : 0},
       .runtime = &runtime_of(context.runtime),
       .stream = context.stream,
       .times = {reinterpret_cast<StepTime*>(context.times),
                 context.times ? context.time_count : 0}});
}

}  // namespace

plait_status plait_execute(const plait_plan* plan, const plait_tensor* inputs, size_t input_count,
                           const plait_tensor* outputs, size_t output_count,
                           const plait_context* context) {
  return guarded([&] {
    execute(deref(plan, "the plan"), span_of_argument(inputs, input_count, "the list of inputs"),
            span_of_argument(outputs, output_count, "the list of outputs"),
            context ? *context : plait_context{});
  });
}
