// oneDNN Graph as a contender, on any graph file. The harness preloads oneDNN's OpenMP build.
#include <cstring>
#include <fstream>
#include <map>
#include <oneapi/dnnl/dnnl_graph.hpp>

#include "serve.hpp"

namespace {

using bench::Json;
using Dims = std::vector<int64_t>;
using Logical = dnnl::graph::logical_tensor;
using Names = std::map<std::string, int>;
namespace graph = dnnl::graph;

template <class Enum>
Enum look_up(const Names& names, const std::string& name) {
  const auto found = names.find(name);
  if (found == names.end()) throw std::runtime_error("oneDNN Graph has no " + name);
  return static_cast<Enum>(found->second);
}

Logical logical_tensor(size_t id, const Json& description) {
  const Names types = {{"f32", dnnl_f32},
                       {"f16", dnnl_f16},
                       {"bf16", dnnl_bf16},
                       {"s64", dnnl_s64},
                       {"s32", dnnl_s32},
                       {"s8", dnnl_s8},
                       {"u8", dnnl_u8},
                       {"s4", dnnl_s4},
                       {"u4", dnnl_u4},
                       {"f8_e4m3", dnnl_f8_e4m3},
                       {"f8_e5m2", dnnl_f8_e5m2},
                       {"boolean", dnnl_boolean},
                       {"undef", dnnl_data_type_undef}};
  const auto type = look_up<Logical::data_type>(types, description.at("dtype"));
  // On the CPU, oneDNN fails to run several graphs with host scalars, but runs them as tensors.
  const auto property = description.value("property_type", "") == "constant"
                            ? Logical::property_type::constant
                            : Logical::property_type::variable;
  const Dims shape = description.at("shape"), strides = description.at("stride");
  const auto unknown = [](const Dims& dims) { return !dims.empty() && dims[0] < 0; };
  constexpr auto kStrided = Logical::layout_type::strided;
  if (unknown(shape)) return {id, type, DNNL_GRAPH_UNKNOWN_NDIMS, kStrided, property};
  if (unknown(strides) || shape.empty()) return {id, type, shape, kStrided, property};
  return {id, type, shape, strides, property};
}

graph::op make_op(const Json& description) {
  static const Names kinds = {
#include "onednn_kinds.inc"
  };
  static const Names attributes = {
#include "onednn_attributes.inc"
  };
  graph::op op(description.at("id"), look_up<graph::op::kind>(kinds, description.at("kind")));
  const Json given = description.value("attrs", Json::object());
  for (const auto& [name, attribute] : given.items()) {
    if (name == "partition_id" || name == "backend") continue;
    const auto key = look_up<graph::op::attr>(attributes, name);
    const Json &type = attribute.at("type"), &value = attribute.at("value");
    if (type == "bool") op.set_attr(key, value != 0 && value != false);
    if (type == "s64") op.set_attr(key, value.get<int64_t>());
    if (type == "f32") op.set_attr(key, value.get<float>());
    if (type == "s64[]") op.set_attr(key, value.get<Dims>());
    if (type == "f32[]") op.set_attr(key, value.get<std::vector<float>>());
    if (type == "string") op.set_attr(key, value.get<std::string>());
  }
  for (const Json& input : description.at("inputs"))
    op.add_input(logical_tensor(input.at("id"), input));
  for (const Json& output : description.at("outputs"))
    op.add_output(logical_tensor(output.at("id"), output));
  return op;
}

class Program {
 public:
  // `outputs` gives the layout of each of the graph's outputs, by id.
  Program(const Json& file, const Json& outputs, std::string folder) : folder_(std::move(folder)) {
    const Names modes = {{"strict", dnnl_fpmath_mode_strict},
                         {"bf16", dnnl_fpmath_mode_bf16},
                         {"f16", dnnl_fpmath_mode_f16},
                         {"tf32", dnnl_fpmath_mode_tf32},
                         {"any", dnnl_fpmath_mode_any}};
    std::vector<graph::partition> partitions;
    compile_seconds = bench::seconds_of([&] {
      graph::graph whole(dnnl::engine::kind::cpu);
      whole.set_fpmath_mode(look_up<dnnl::fpmath_mode>(modes, file.value("fpmath_mode", "strict")),
                            file.value("fpmath_mode_apply_to_int", "") == "true");
      for (const Json& op : file.at("graph")) whole.add_op(make_op(op));
      whole.finalize();
      partitions = whole.get_partitions();
    });
    for (const graph::partition& partition : partitions) {
      if (partition.get_output_ports().empty()) continue;  // An End op.
      if (!partition.is_supported()) {
        throw std::runtime_error("oneDNN Graph cannot run op " +
                                 std::to_string(partition.get_ops()[0]));
      }
      add(partition, outputs);
    }
    if (scratchpad_bytes == 0) return;
    std::byte* scratchpad = allocate(scratchpad_bytes);
    for (Step& step : steps) {
      const Logical logical = step.compiled.get_scratchpad_logical_tensor();
      if (logical.get_mem_size() > 0) step.scratchpad = {logical, engine_, scratchpad};
    }
  }

  void run() {
    for (const Step& step : steps)
      step.compiled.execute(stream_, step.inputs, step.outputs, step.scratchpad);
    stream_.wait();
  }

  // Each is a hit in oneDNN's cache of compiled partitions.
  void recompile() const {
    for (const Step& step : steps) step.partition.compile(step.from, step.to, engine_);
  }

  void save(const std::string& id) const {
    const Value& value = values_.at(std::stoull(id));
    std::ofstream(folder_ + "/" + id + ".onednn", std::ios::binary)
        .write(static_cast<const char*>(value.tensor.get_data_handle()),
               value.logical.get_mem_size());
  }

  struct Step {
    graph::partition partition;
    std::vector<Logical> from, to;
    graph::compiled_partition compiled;
    std::vector<graph::tensor> inputs, outputs;
    graph::tensor scratchpad;
  };
  std::vector<Step> steps;
  double compile_seconds = 0;
  size_t scratchpad_bytes = 0;

 private:
  struct Value {
    Logical logical;
    graph::tensor tensor;
  };

  std::byte* allocate(size_t bytes) {
    return memory_
        .emplace_back(static_cast<std::byte*>(std::aligned_alloc(64, bytes / 64 * 64 + 64)),
                      &std::free)
        .get();
  }

  const Value& input(const Logical& logical) {
    const auto [place, is_new] = values_.try_emplace(logical.get_id());
    if (!is_new) return place->second;
    std::ifstream file(folder_ + "/" + std::to_string(logical.get_id()),
                       std::ios::binary | std::ios::ate);
    if (!file) throw std::runtime_error("no values for tensor " + std::to_string(logical.get_id()));
    const std::streamsize bytes = file.tellg();
    std::byte* data = allocate(std::max<size_t>(bytes, logical.get_mem_size()));
    file.seekg(0).read(reinterpret_cast<char*>(data), bytes);
    return place->second = {logical, graph::tensor(logical, engine_, data)};
  }

  void add(const graph::partition& partition, const Json& outputs) {
    Step& step = steps.emplace_back(Step{partition});
    std::vector<Logical>&from = step.from, &to = step.to;
    for (const Logical& port : partition.get_input_ports()) {
      from.push_back(input(port).logical);
      step.inputs.push_back(input(port).tensor);
    }
    // oneDNN chooses the layout of what passes between its partitions.
    for (const Logical& port : partition.get_output_ports()) {
      const auto given = outputs.find(std::to_string(port.get_id()));
      to.push_back(given != outputs.end()
                       ? logical_tensor(port.get_id(), *given)
                       : Logical(port.get_id(), port.get_data_type(), DNNL_GRAPH_UNKNOWN_NDIMS,
                                 Logical::layout_type::any));
    }
    compile_seconds +=
        bench::seconds_of([&] { step.compiled = partition.compile(from, to, engine_); });
    for (const Logical& port : to) {
      const Logical chosen = step.compiled.query_logical_tensor(port.get_id());
      std::byte* data = allocate(chosen.get_mem_size());
      if (outputs.contains(std::to_string(port.get_id())))
        std::memset(data, 0, chosen.get_mem_size());
      values_[port.get_id()] = {chosen, step.outputs.emplace_back(chosen, engine_, data)};
    }
    scratchpad_bytes =
        std::max(scratchpad_bytes, step.compiled.get_scratchpad_logical_tensor().get_mem_size());
  }

  std::string folder_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<size_t, Value> values_;
  std::vector<std::unique_ptr<std::byte, void (*)(void*)>> memory_;
};

void contend(const Json& request) {
  if (dnnl_version()->cpu_runtime != DNNL_RUNTIME_OMP) {
    throw std::runtime_error("oneDNN's OpenMP build is not loaded; start this with benchmarks/run");
  }
  constexpr size_t kConstantCacheMegabytes = 8192;
  graph::set_constant_tensor_cache_capacity(dnnl::engine::kind::cpu, kConstantCacheMegabytes);
  const Json file = Json::parse(std::ifstream(request.at("graph").get<std::string>()));
  const Json& outputs = request.at("outputs");
  Program program(file, outputs, request.at("folder"));
  bench::serve(
      {{"compile_ms", program.compile_seconds * 1e3},
       {"scratchpad_bytes", program.scratchpad_bytes},
       {"steps", program.steps.size()}},
      [&, recompile = request.contains("recompile")] {
        recompile ? program.recompile() : program.run();
      },
      [&] {
        for (const auto& output : outputs.items()) program.save(output.key());
      });
}

}  // namespace

int main() { return bench::guarded(contend); }
