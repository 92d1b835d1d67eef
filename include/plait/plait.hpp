// Plait's C++ interface: owning handles over plait.h, which documents each call. Failures throw
// plait::Error. It needs C++17.
#pragma once

#include <plait/plait.h>

#include <array>
#include <deque>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace plait {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(plait_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  plait_status status() const { return status_; }

 private:
  plait_status status_;
};

inline void check(plait_status status) {
  if (status != PLAIT_OK) throw Error(status, plait_last_error());
}

// A borrowed array. As a parameter it takes a vector, an array or a braced list.
template <class T>
class List {
 public:
  List() = default;
  List(const T* data, size_t size) : data_(data), size_(size) {}
  List(const std::initializer_list<T>& items) : List(items.begin(), items.size()) {}
  List(const std::vector<T>& items) : List(items.data(), items.size()) {}
  template <size_t N>
  List(const std::array<T, N>& items) : List(items.data(), N) {}

  const T* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& operator[](size_t index) const { return data_[index]; }
  std::vector<T> to_vector() const { return {begin(), end()}; }

 private:
  const T* data_ = nullptr;
  size_t size_ = 0;
};

// A number, or a formula over named dimensions.
struct Dim {
  template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
  Dim(Integer number) : value(static_cast<int64_t>(number)) {}
  Dim(std::string text) : formula(std::move(text)) {}
  Dim(const char* text) : formula(text) {}

  int64_t value = 0;
  std::string formula;
};
using Shape = std::vector<Dim>;

namespace detail {

template <class Object, void (*destroy)(Object*)>
class Handle {
 public:
  explicit Handle(Object* object = nullptr) : object_(object) {}
  Object* get() const { return object_.get(); }

 private:
  struct Destroy {
    void operator()(Object* object) const { destroy(object); }
  };
  std::unique_ptr<Object, Destroy> object_;
};

// Calls a C function whose last parameter receives the result.
template <class Result, class Function, class... Arguments>
Result fetch(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

template <class Function, class... Arguments>
std::string fetch_text(Function function, Arguments... arguments) {
  const Handle<void, plait_free> text(fetch<char*>(function, arguments...));
  return static_cast<const char*>(text.get());
}

// The two parallel arrays in which the C interface takes a Shape.
struct SplitShape {
  explicit SplitShape(const Shape& shape) {
    for (const Dim& dim : shape) {
      values.push_back(dim.value);
      formulas.push_back(dim.formula.empty() ? nullptr : dim.formula.c_str());
    }
  }
  std::vector<int64_t> values;
  std::vector<const char*> formulas;
};

}  // namespace detail

// ---- Tensors

using Tensor = plait_tensor;

// A port's tensor at `data`, which the caller has sized by port.tensor.bytes.
inline Tensor tensor_at(const plait_port& port, const void* data) {
  Tensor tensor = port.tensor;
  tensor.data = const_cast<void*>(data);
  return tensor;
}
inline int64_t span_bytes(const Tensor& tensor) {
  return detail::fetch<int64_t>(plait_tensor_span, &tensor);
}
inline void copy_tensor(const Tensor& from, const Tensor& to) {
  check(plait_tensor_copy(&from, &to));
}

inline plait_bytes copied(const void* data, int64_t size) {
  return {data, size, 0, nullptr, nullptr};
}
// Plait holds `owner`, if there is one, for as long as it needs the bytes.
inline plait_bytes borrowed(const void* data, int64_t size,
                            std::shared_ptr<const void> owner = {}) {
  using Owner = std::shared_ptr<const void>;
  return {data, size, 1, [](void* context) { delete static_cast<Owner*>(context); },
          new Owner(std::move(owner))};
}

class TensorFile : public detail::Handle<plait_tensor_file, plait_tensor_file_destroy> {
 public:
  explicit TensorFile(const std::string& path)
      : Handle(detail::fetch<plait_tensor_file*>(plait_tensor_file_load, path.c_str())) {}

  size_t size() const { return detail::fetch<size_t>(plait_tensor_file_count, get()); }
  std::pair<const char*, Tensor> operator[](size_t index) const {
    std::pair<const char*, Tensor> entry{};
    check(plait_tensor_file_get(get(), index, &entry.first, &entry.second));
    return entry;
  }
  static void save(const std::string& path, List<const char*> names, List<Tensor> tensors) {
    if (names.size() != tensors.size()) throw Error(PLAIT_INVALID_INPUT, "one name per tensor");
    check(plait_tensor_file_save(path.c_str(), names.data(), tensors.data(), tensors.size()));
  }
};

// ---- Runtimes and options

class Runtime : public detail::Handle<plait_runtime, plait_runtime_destroy> {
 public:
  Runtime() : Handle(nullptr) {}  // The library's shared pool.
  explicit Runtime(const std::string& kind, int threads = 0)
      : Handle(detail::fetch<plait_runtime*>(plait_runtime_create, kind.c_str(), threads)) {}
  explicit Runtime(const plait_threadpool& pool)
      : Handle(detail::fetch<plait_runtime*>(plait_runtime_from_threadpool, &pool)) {}

  int thread_count() const { return detail::fetch<int32_t>(plait_runtime_thread_count, get()); }
};

class Options : public detail::Handle<plait_options, plait_options_destroy> {
 public:
  Options() : Handle(detail::fetch<plait_options*>(plait_options_create)) {}

  Options& set(const std::string& name, const std::string& value) {
    check(plait_options_set(get(), name.c_str(), value.c_str()));
    return *this;
  }
  Options& nthr(int count) { return set("nthr", std::to_string(count)); }
  Options& device(const std::string& name) { return set("device", name); }
};

// ---- Graphs

struct TensorDesc {
  uint64_t id = 0;
  plait_dtype dtype = PLAIT_DTYPE_UNKNOWN;
  std::optional<Shape> shape = std::nullopt, strides = std::nullopt;
  std::string name = "";
  int32_t property = PLAIT_VARIABLE;
};

// An op's attribute. A Dim or Shape may hold formulas.
class Attribute {
 public:
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Attribute(std::string name, Number value) : name_(std::move(name)) {
    if constexpr (std::is_floating_point_v<Number>) {
      type_ = PLAIT_ATTRIBUTE_REAL;
      reals_ = {value};
    } else {
      type_ = std::is_same_v<Number, bool> ? PLAIT_ATTRIBUTE_BOOL : PLAIT_ATTRIBUTE_INT;
      integers_ = {value};
    }
  }
  Attribute(std::string name, const char* value) : Attribute(std::move(name), std::string(value)) {}
  Attribute(std::string name, std::string value)
      : name_(std::move(name)), type_(PLAIT_ATTRIBUTE_STRING), string_(std::move(value)) {}
  Attribute(std::string name, const Dim& value)
      : name_(std::move(name)), type_(PLAIT_ATTRIBUTE_INT), integers_{value} {}
  Attribute(std::string name, Shape values)
      : name_(std::move(name)), type_(PLAIT_ATTRIBUTE_INTS), integers_(std::move(values)) {}
  Attribute(std::string name, const std::vector<int64_t>& values)
      : Attribute(std::move(name), Shape(values.begin(), values.end())) {}
  Attribute(std::string name, std::vector<double> values)
      : name_(std::move(name)), type_(PLAIT_ATTRIBUTE_REALS), reals_(std::move(values)) {}

 private:
  friend class Graph;
  std::string name_;
  int32_t type_;
  Shape integers_;
  std::vector<double> reals_;
  std::string string_;
};

struct OpDesc {
  uint64_t id = 0;
  std::string kind;
  std::vector<uint64_t> inputs, outputs;
  std::vector<Attribute> attributes = {};
  std::string name = "";
};

class Graph : public detail::Handle<plait_graph, plait_graph_destroy> {
 public:
  Graph() : Handle(detail::fetch<plait_graph*>(plait_graph_create)) {}
  explicit Graph(plait_graph* graph) : Handle(graph) {}
  static Graph load(const std::string& path) {
    return Graph(detail::fetch<plait_graph*>(plait_graph_load, path.c_str()));
  }
  static Graph parse(std::string_view json) {
    return Graph(detail::fetch<plait_graph*>(plait_graph_parse, json.data(), json.size()));
  }

  void add_tensor(const TensorDesc& tensor) {
    const Shape none;
    const detail::SplitShape shape(tensor.shape ? *tensor.shape : none);
    const detail::SplitShape strides(tensor.strides ? *tensor.strides : none);
    if (tensor.strides && strides.values.size() != shape.values.size()) {
      throw Error(PLAIT_INVALID_INPUT,
                  "tensor " + std::to_string(tensor.id) + ": shape and strides differ in rank");
    }
    const int32_t rank = tensor.shape ? static_cast<int32_t>(shape.values.size()) : -1;
    const plait_tensor_desc desc = {
        tensor.id,           tensor.name.c_str(),   tensor.dtype,          rank,
        shape.values.data(), strides.values.data(), shape.formulas.data(), strides.formulas.data(),
        tensor.property};
    check(plait_graph_add_tensor(get(), &desc));
  }
  void add_op(const OpDesc& op) {
    std::deque<detail::SplitShape> integers;
    std::vector<plait_attribute> attributes;
    attributes.reserve(op.attributes.size());
    for (const Attribute& from : op.attributes) {
      const detail::SplitShape& split = integers.emplace_back(from.integers_);
      attributes.push_back({from.name_.c_str(), from.type_,
                            from.integers_.size() + from.reals_.size(), split.values.data(),
                            from.reals_.data(), from.string_.c_str(), split.formulas.data()});
    }
    const plait_op_desc desc = {op.id,
                                op.name.c_str(),
                                op.kind.c_str(),
                                op.inputs.data(),
                                op.inputs.size(),
                                op.outputs.data(),
                                op.outputs.size(),
                                attributes.data(),
                                attributes.size()};
    check(plait_graph_add_op(get(), &desc));
  }
  // Takes copied(...) or borrowed(...).
  void set_data(uint64_t tensor, const plait_bytes& data) {
    check(plait_graph_set_data(get(), tensor, &data));
  }
  void add_dimension(const plait_dimension& dimension) {
    check(plait_graph_add_dimension(get(), &dimension));
  }
  void set_ports(List<uint64_t> inputs, List<uint64_t> outputs) {
    check(
        plait_graph_set_ports(get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }
  void set_fpmath(const std::string& mode, bool apply_to_integers = false) {
    check(plait_graph_set_fpmath(get(), mode.c_str(), apply_to_integers));
  }

  plait_graph_info info() const {
    return detail::fetch<plait_graph_info>(plait_graph_get_info, get());
  }
  List<plait_op_desc> ops() const { return {info().ops, info().op_count}; }
  List<uint64_t> inputs() const { return {info().inputs, info().input_count}; }
  List<uint64_t> outputs() const { return {info().outputs, info().output_count}; }
  plait_tensor_desc tensor(uint64_t id) const {
    return detail::fetch<plait_tensor_desc>(plait_graph_get_tensor, get(), id);
  }
  std::string explain(plait_format format = PLAIT_FORMAT_TEXT, const Options& options = {},
                      const Runtime& runtime = {}) const {
    return detail::fetch_text(plait_graph_explain, get(), options.get(), runtime.get(), format);
  }
};

class Partitions : public detail::Handle<plait_partitions, plait_partitions_destroy> {
 public:
  explicit Partitions(const Graph& graph)
      : Handle(detail::fetch<plait_partitions*>(plait_graph_partition, graph.get())) {}

  size_t size() const { return detail::fetch<size_t>(plait_partitions_count, get()); }
  plait_partition_info operator[](size_t index) const {
    return detail::fetch<plait_partition_info>(plait_partitions_get, get(), index);
  }
  Graph extract(size_t index) const {
    return Graph(detail::fetch<plait_graph*>(plait_partitions_extract, get(), index));
  }
};

// ---- Plans

class Plan : public detail::Handle<plait_plan, plait_plan_destroy> {
 public:
  explicit Plan(plait_plan* plan) : Handle(plan) {}
  static Plan load(const std::string& path, const Runtime& runtime = {}) {
    return make(plait_plan_load, path.c_str(), runtime.get());
  }
  static Plan load(const plait_bytes& bytes, const Runtime& runtime = {}) {
    return make(plait_plan_load_memory, &bytes, runtime.get());
  }
  void save(const std::string& path) const { check(plait_plan_save(get(), path.c_str())); }
  std::string save() const {
    void* data = nullptr;
    const auto size = detail::fetch<size_t>(plait_plan_save_memory, get(), &data);
    return {static_cast<const char*>(detail::Handle<void, plait_free>(data).get()), size};
  }

  Plan bind(List<int64_t> values, const Runtime& runtime = {}) const {
    return make(plait_plan_bind, get(), values.data(), values.size(), runtime.get());
  }
  Plan bind_inputs(List<Tensor> inputs, const Runtime& runtime = {}) const {
    return make(plait_plan_bind_inputs, get(), inputs.data(), inputs.size(), runtime.get());
  }
  Plan replan(const Options& changes, const Runtime& runtime = {}) const {
    return make(plait_plan_replan, get(), changes.get(), runtime.get());
  }
  Graph graph() const { return Graph(detail::fetch<plait_graph*>(plait_plan_get_graph, get())); }

  plait_plan_info info() const {
    return detail::fetch<plait_plan_info>(plait_plan_get_info, get());
  }
  List<plait_port> inputs() const { return {info().inputs, info().input_count}; }
  List<plait_port> outputs() const { return {info().outputs, info().output_count}; }
  List<plait_dimension> dimensions() const { return {info().dimensions, info().dimension_count}; }
  int nthr() const { return info().nthr; }
  int64_t scratchpad_bytes() const { return info().scratchpad_bytes; }

  void execute(List<Tensor> inputs, List<Tensor> outputs, const plait_context& context) const {
    check(plait_execute(get(), inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                        &context));
  }
  void execute(List<Tensor> inputs, List<Tensor> outputs, const Runtime& runtime = {},
               void* scratchpad = nullptr, int64_t scratchpad_bytes = 0) const {
    execute(inputs, outputs,
            plait_context{runtime.get(), scratchpad, scratchpad_bytes, nullptr, nullptr, 0});
  }

  std::string explain(plait_format format = PLAIT_FORMAT_TEXT) const {
    return detail::fetch_text(plait_plan_explain, get(), format);
  }
  std::string format_profile(List<plait_step_time> times,
                             plait_format format = PLAIT_FORMAT_TEXT) const {
    return detail::fetch_text(plait_plan_format_profile, get(), times.data(), times.size(), format);
  }

 private:
  template <class Function, class... Arguments>
  static Plan make(Function function, Arguments... arguments) {
    return Plan(detail::fetch<plait_plan*>(function, arguments...));
  }
};

inline Plan compile(const Graph& graph, const Options& options = {}, const Runtime& runtime = {}) {
  return Plan(detail::fetch<plait_plan*>(plait_compile, graph.get(), options.get(), runtime.get()));
}

// ---- Caches and devices

inline plait_cache_stats cache_stats(plait_cache cache = PLAIT_PROGRAM_CACHE) {
  return detail::fetch<plait_cache_stats>(plait_cache_get_stats, cache);
}
inline void set_cache_capacity(plait_cache cache, int64_t bytes) {
  check(plait_cache_set_capacity(cache, bytes));
}
inline void clear_cache(plait_cache cache = PLAIT_PROGRAM_CACHE) {
  check(plait_cache_clear(cache));
}

inline std::vector<std::string> devices() {
  std::vector<std::string> names(detail::fetch<size_t>(plait_device_count));
  for (size_t i = 0; i < names.size(); ++i) names[i] = detail::fetch_text(plait_device_get, i);
  return names;
}

// Holds std::monostate where the device cannot answer.
using DeviceAnswer = std::variant<std::monostate, int64_t, std::string>;
inline DeviceAnswer query_device(const std::string& device, plait_device_query query) {
  try {
    if (query < PLAIT_DEVICE_COMPUTE_UNITS) {
      return detail::fetch_text(plait_device_query_text, device.c_str(), query);
    }
    return detail::fetch<int64_t>(plait_device_query_integer, device.c_str(), query);
  } catch (const Error& error) {
    if (error.status() != PLAIT_UNSUPPORTED) throw;
    return {};
  }
}

// Memory on a device, the CPU included, aligned to at least 64 bytes.
inline std::shared_ptr<void> allocate(int64_t bytes, const std::string& device = "cpu") {
  return {detail::fetch<void*>(plait_device_allocate, device.c_str(), bytes),
          [device](void* memory) { plait_device_free(device.c_str(), memory); }};
}

}  // namespace v1
}  // namespace plait
