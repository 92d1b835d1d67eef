#include "runner.hpp"

#include <sys/mman.h>

namespace plait::python {
namespace {

nb::tuple tuple_of(const int64_t* values, int32_t count) {
  nb::list list;
  for (int32_t i = 0; i < count; ++i) list.append(values[i]);
  return nb::tuple(list);
}

// A large new array is untouched memory, and faulting it in 4 KiB at a time can take several times
// as long as computing it.
void ask_for_huge_pages(void* data, int64_t size) {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t lead = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  const int64_t bytes = (size - lead) / kHugePage * kHugePage;
  if (bytes >= 2 * kHugePage) madvise(static_cast<char*>(data) + lead, bytes, MADV_HUGEPAGE);
}

void append_extents(std::vector<int64_t>& words, const Tensor& tensor) {
  words.insert(words.end(), tensor.shape, tensor.shape + tensor.rank);
  if (tensor.strides) words.insert(words.end(), tensor.strides, tensor.strides + tensor.rank);
}

// PyTorch exports `z.conj().imag` without its sign. Asking is slow, and no such view is contiguous.
bool is_lazily_negated(nb::handle object, const Tensor& tensor) {
  const bool has_rows =
      tensor.rank > 0 && (!tensor.strides || tensor.strides[tensor.rank - 1] == 1);
  return !has_rows && nb::hasattr(object, "is_neg") && object.attr("is_neg")().is(Py_True);
}

[[noreturn]] void refuse(const plait_port& port, bool is_output, const std::string& fault) {
  throw Error(PLAIT_INVALID_INPUT,
              std::string(is_output ? "output '" : "input '") + port.name + "' " + fault);
}

}  // namespace

nb::tuple describe_port(const char* name, const Tensor& tensor) {
  return nb::make_tuple(name, plait_dtype_name(tensor.dtype), tuple_of(tensor.shape, tensor.rank),
                        tuple_of(tensor.strides, tensor.rank));
}

nb::bytes layouts_of(const nb::tuple& arrays) {
  std::vector<int64_t> words;
  words.reserve(64);
  ArrayReader reader;
  for (const nb::handle object : arrays) {
    const std::optional<Array> array = reader.read(object, false);
    words.push_back(array ? array->tensor.rank : -1);
    if (!array) continue;
    const auto& [tensor, device] = *array;
    words.insert(words.end(), {tensor.dtype, device.device_type, device.device_id});
    append_extents(words, tensor);
  }
  return nb::bytes(words.data(), words.size() * sizeof words[0]);
}

nb::object Runner::Allocation::operator()() const {
  PyObject* array = PyObject_Call(function.ptr(), arguments.ptr(), nullptr);
  if (!array) throw nb::python_error();
  return nb::steal(array);
}

Runner::Runner(PlanPtr plan, std::shared_ptr<Runtime> runtime, bool profiling, nb::object recipe,
               nb::object conform)
    : plan_(std::move(plan)),
      runtime_(std::move(runtime)),
      profiling_(profiling),
      recipe_(std::move(recipe)),
      conform_(std::move(conform)),
      info_(plan_->info()),
      device_(parse_device(info_.device)) {}

void Runner::read(ArrayReader& reader, nb::handle object, const plait_port& port, Role role,
                  Tensor& tensor) const {
  const bool is_output = role != Role::input;
  const std::optional<Array> array = reader.read(object, role == Role::given_output);
  if (!array) {
    refuse(port, is_output,
           std::string(is_output ? "must be a writable" : "must be a") +
               " DLPack array in memory, unlike this " + nb::inst_name(object).c_str());
  }
  const DLDevice device = array->device;
  const bool on_host = device.device_type == kDLCPU || device.device_type == kDLCUDAHost;
  if (device_.device_type == kDLCPU
          ? !on_host
          : device.device_type != kDLCUDA || device.device_id != device_.device_id) {
    refuse(port, is_output, std::string("is not on the plan's device, ") + info_.device);
  }
  tensor = array->tensor;
  const plait_dtype wanted = port.tensor.dtype;
  if (tensor.dtype == PLAIT_DTYPE_UNKNOWN) {
    const nb::str actual(nb::getattr(object, "dtype", nb::str("another type")));
    refuse(port, is_output,
           std::string("must be ") + plait_dtype_name(wanted) + ", not " + actual.c_str());
  }
  if (is_lazily_negated(object, tensor))
    refuse(port, is_output, "is a negated view: call its resolve_neg() first");
  // No array library has 4-bit types, so these come as packed bytes.
  if ((wanted == PLAIT_S4 || wanted == PLAIT_U4) && tensor.dtype == PLAIT_U8) {
    if (tensor.rank != 1 || (tensor.strides && tensor.strides[0] != 1)) {
      refuse(port, is_output, "has a 4-bit type, so it must be a contiguous vector of bytes");
    }
    const int64_t bytes = tensor.shape[0];
    tensor = tensor_at(port, tensor.data);
    tensor.bytes = bytes;
  }
}

std::shared_ptr<const Runner::Binding> Runner::bind(const nb::tuple& arguments,
                                                    List<Tensor> inputs) {
  std::vector<int64_t> values;
  for (size_t i = inputs.size(); i < arguments.size(); ++i)
    values.push_back(nb::cast<int64_t>(arguments[i]));
  // Without explicit values, a binding is known by the shapes and strides that gave it.
  const bool infers = values.empty() && !info_.executable;
  for (size_t i = 0; infers && i < inputs.size(); ++i) append_extents(values, inputs[i]);
  if (last_ && last_->dimensions == values) return last_;

  PlanPtr plan = plan_;
  if (!info_.executable) {
    const nb::gil_scoped_release unlocked;
    plan = std::make_shared<Plan>(infers ? plan_->bind_inputs(inputs, *runtime_)
                                         : plan_->bind(values, *runtime_));
  }
  Binding binding{plan, plan->info(), std::move(values)};
  const auto allocation = [&](const char* name, const Tensor& tensor) {
    const nb::object recipe = recipe_(describe_port(name, tensor));
    return Allocation{recipe[0], nb::tuple(nb::object(recipe[1]))};
  };
  for (const plait_port& port : plan->outputs())
    binding.outputs.push_back(allocation(port.name, port.tensor));
  // A framework's allocator knows when a stream has finished with memory.
  if (device_.device_type != kDLCPU && binding.info.scratchpad_bytes > 0) {
    const int64_t stride = 1;
    binding.scratchpad = allocation(
        "scratchpad", {nullptr, 0, PLAIT_U8, 1, &binding.info.scratchpad_bytes, &stride});
  }
  return last_ = std::make_shared<const Binding>(std::move(binding));
}

nb::list Runner::execute(const nb::tuple& arguments, nb::handle given) {
  const size_t input_count = info_.input_count, output_count = info_.output_count;
  if (arguments.size() != input_count && arguments.size() != input_count + info_.dimension_count) {
    throw Error(PLAIT_INVALID_INPUT, "the plan takes " + std::to_string(input_count) +
                                         " inputs, but got " + std::to_string(arguments.size()));
  }
  ArrayReader reader;
  const auto tensors = std::make_unique_for_overwrite<Tensor[]>(input_count + output_count);
  const List<Tensor> inputs(tensors.get(), input_count);
  Tensor* const results = tensors.get() + input_count;
  for (size_t i = 0; i < input_count; ++i)
    read(reader, PyTuple_GetItem(arguments.ptr(), i), info_.inputs[i], Role::input, tensors[i]);
  const std::shared_ptr<const Binding> binding = bind(arguments, inputs);

  nb::list outputs = given.is_none() ? nb::list() : nb::list(given);
  for (size_t i = 0; given.is_none() && i < output_count; ++i)
    outputs.append(binding->outputs[i]());
  if (outputs.size() != output_count) {
    throw Error(PLAIT_INVALID_INPUT, "the plan gives " + std::to_string(output_count) +
                                         " outputs, but got " + std::to_string(outputs.size()));
  }
  for (size_t i = 0; i < output_count; ++i) {
    const plait_port& port = binding->info.outputs[i];
    const Role role = given.is_none() ? Role::own_output : Role::given_output;
    read(reader, PyList_GetItem(outputs.ptr(), i), port, role, results[i]);
    if (role == Role::own_output && device_.device_type == kDLCPU)
      ask_for_huge_pages(results[i].data, port.tensor.bytes);
  }

  std::vector<plait_step_time> times(profiling_ ? binding->info.step_count : 0);
  plait_context context{runtime_->get(), nullptr, 0, nullptr, profiling_ ? times.data() : nullptr,
                        times.size()};
  if (device_.device_type != kDLCPU) context.stream = reader.current_stream(device_);
  nb::object scratchpad;
  if (binding->scratchpad && given.is_none()) {
    scratchpad = (*binding->scratchpad)();
    context.scratchpad = reader.read(scratchpad, false).value().tensor.data;
    context.scratchpad_bytes = binding->info.scratchpad_bytes;
  }
  {
    const nb::gil_scoped_release unlocked;
    binding->plan->execute(inputs, {results, output_count}, context);
  }
  if (profiling_ && binding == last_) times_ = std::move(times);
  return outputs;
}

nb::list Runner::run(const nb::tuple& arguments, nb::handle given) {
  try {
    return execute(arguments, given);
  } catch (const Error& error) {
    if (conform_.is_none() || error.status() != PLAIT_INVALID_INPUT) throw;
    nb::list ports;
    const PlanPtr plan = last_plan();
    for (const plait_port& port : plan->inputs())
      ports.append(describe_port(port.name, port.tensor));
    return execute(nb::tuple(conform_(arguments, ports)), given);
  }
}

std::string Runner::profile(plait_format format) const {
  if (!profiling_ || !last_)
    throw nb::value_error("step times need a run of a plan that was compiled with profile=True");
  return last_->plan->format_profile(times_, format);
}

nb::object Caller::call(nb::handle self, const nb::args& inputs, const nb::kwargs& named) {
  const Caller& caller = nb::cast<const Caller&>(self);
  // A copy, since another thread may choose anew while this one runs.
  const std::shared_ptr<Runner> runner = caller.runner;
  const nb::handle out = named.size() == 1 ? PyDict_GetItemString(named.ptr(), "out") : nullptr;
  if (runner && (named.empty() || out) && !inputs.empty() &&
      nb::handle(PyTuple_GetItem(inputs.ptr(), 0)).type().is(caller.first_type)) {
    return runner->run(inputs, out ? out : nb::none());
  }
  return self.attr("_call")(*inputs, **named);
}

}  // namespace plait::python
