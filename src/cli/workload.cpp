#include "workload.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "text.hpp"

namespace plait::cli {
namespace {

[[noreturn]] void reject(const std::string& message) { throw Error(PLAIT_INVALID_INPUT, message); }

// A misspelt key would otherwise leave its input seeded.
void check_keys(const Graph& graph, const TensorSource& source) {
  if (source.path().empty()) return;
  std::vector<uint64_t> mentioned = graph.inputs().to_vector();
  for (const plait_op_desc& op : graph.ops()) {
    mentioned.insert(mentioned.end(), op.inputs, op.inputs + op.input_count);
    mentioned.insert(mentioned.end(), op.outputs, op.outputs + op.output_count);
  }
  for (const std::string& key : source.other_keys(graph, mentioned)) {
    std::string expected;
    for (const uint64_t id : graph.inputs()) {
      if (expected.size() < 400) expected += " " + in_quotes(key_of(graph.tensor(id)));
    }
    reject(source.path() + ": the graph has no tensor " + in_quotes(key) + "; its inputs include" +
           expected);
  }
  for (const std::string& key : source.other_keys(graph, graph.inputs())) {
    std::fprintf(stderr, "plait: ignoring %s, which the graph holds or computes itself\n",
                 in_quotes(key).c_str());
  }
}

// Follows given shapes that a saved binding does not have, or that formulas stand for.
Plan rebound_for(Plan plan, const TensorSource& source, const Runtime& runtime) {
  std::vector<Tensor> inputs;
  bool differs = false;
  for (const plait_port& port : plan.inputs()) {
    const Tensor* given = source.find(port.name);
    const bool is_other =
        given && given->rank == port.tensor.rank && !same_shape(*given, port.tensor);
    inputs.push_back(is_other ? *given : port.tensor);
    differs |= is_other;
  }
  return differs && !plan.dimensions().empty() ? plan.bind_inputs(inputs, runtime)
                                               : std::move(plan);
}

}  // namespace

bool is_artifact(const std::string& path) {
  std::error_code error;
  if (path.ends_with(".plait")) return true;
  if (!std::filesystem::is_regular_file(path, error)) return false;
  char start[sizeof PLAIT_ARTIFACT_MAGIC] = {};
  std::ifstream(path, std::ios::binary).read(start, sizeof start - 1);
  return std::strcmp(start, PLAIT_ARTIFACT_MAGIC) == 0;
}

void refuse_to_overwrite(const std::string& target, std::initializer_list<std::string> sources) {
  for (const std::string& source : sources) {
    std::error_code absent;
    if (std::filesystem::equivalent(target, source, absent)) {
      reject("will not write over " + source + ", which is being read");
    }
  }
}

Options options_of(const Arguments& arguments, bool with_nthr) {
  Options options;
  if (with_nthr && arguments.threads > 0) options.nthr(arguments.threads);
  if (!arguments.device.empty()) options.device(arguments.device);
  if (!arguments.profile.empty()) options.set("profile", "true");
  for (const auto& [name, value] : arguments.options) options.set(name, value);
  return options;
}

bool is_constant(const plait_tensor_desc& tensor, const TensorSource& /*source*/) {
  return tensor.property == PLAIT_CONSTANT && !tensor.shape_formulas && !tensor.stride_formulas &&
         tensor.dtype != PLAIT_DTYPE_UNKNOWN && tensor.rank != PLAIT_UNKNOWN_RANK;
}

void bind_data(Graph& graph, const TensorSource& source,
               bool (*chosen)(const plait_tensor_desc&, const TensorSource&)) {
  // All are gathered first, since each change makes the graph's queries start afresh.
  std::vector<uint64_t> ids = graph.inputs().to_vector();
  std::erase_if(ids, [&](uint64_t id) { return !chosen(graph.tensor(id), source); });
  for (size_t i = 0; const Buffer& buffer : source.values(graph, ids)) {
    graph.set_data(ids[i++],
                   borrowed(buffer.memory().get(), buffer.tensor().bytes, buffer.memory()));
  }
}

Plan load_artifact(const std::string& path, const Arguments& arguments, const Runtime& runtime) {
  Plan plan = Plan::load(path, runtime);
  if (arguments.options.empty() && arguments.device.empty() && arguments.profile.empty())
    return plan;
  return plan.replan(options_of(arguments, false), runtime);
}

Plan bind_dimensions(Plan plan, const Arguments& arguments, const TensorSource& source,
                     const Runtime& runtime) {
  std::map<std::string, int64_t> known = arguments.dimensions;
  for (const auto& [name, value] : known) {
    if (!std::ranges::contains(plan.dimensions(), name, &plait_dimension::name)) {
      reject("the graph has no dimension " + in_quotes(name));
    }
  }
  if (plan.info().executable && known.empty()) return rebound_for(std::move(plan), source, runtime);
  if (!source.path().empty()) {
    const Graph graph = plan.graph();
    for (const uint64_t id : graph.inputs()) {
      const plait_tensor_desc tensor = graph.tensor(id);
      const Tensor* given = source.find(tensor);
      if (!given || !tensor.shape_formulas || given->rank != tensor.rank) continue;
      for (int axis = 0; axis < tensor.rank; ++axis) {
        const char* formula = tensor.shape_formulas[axis];
        if (formula) known.emplace(formula, given->shape[axis]);
      }
    }
  }
  std::vector<int64_t> values;
  for (const plait_dimension& dimension : plan.dimensions()) {
    values.push_back(known.emplace(dimension.name, dimension.example).first->second);
  }
  plan = plan.bind(values, runtime);
  return arguments.dimensions.empty() ? rebound_for(std::move(plan), source, runtime)
                                      : std::move(plan);
}

Workload::Workload(const std::string& path, const Arguments& arguments, const Runtime& runtime,
                   Reading reading) {
  const TensorSource source(arguments.inputs, arguments.seed, reading);
  const bool precompiled = is_artifact(path);
  if (!precompiled) {
    graph = Graph::load(path);
    check_keys(graph, source);
    bind_data(graph, source, is_constant);
  }
  const Stopwatch watch;
  plan = bind_dimensions(precompiled ? load_artifact(path, arguments, runtime)
                                     : compile(graph, options_of(arguments, true), runtime),
                         arguments, source, runtime);
  compile_ms = watch.elapsed_ms();

  if (precompiled || !plan.dimensions().empty()) graph = plan.graph();
  if (precompiled) check_keys(graph, source);
  inputs = source.values(graph, graph.inputs());
}

}  // namespace plait::cli
