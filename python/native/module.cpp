// plait._native: the public API, one call for one call. The package adds the conveniences.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "runner.hpp"

namespace plait::python {
namespace {

using Ids = std::vector<uint64_t>;
using Settings = std::map<std::string, std::string>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

PyObject* unsupported_error = nullptr;

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyObject* const types[] = {PyExc_RuntimeError, PyExc_ValueError, unsupported_error,
                               PyExc_MemoryError,  PyExc_OSError,    PyExc_RuntimeError};
    PyErr_Format(types[error.status()], "%s", error.what());
  }
}

plait_dtype parse_dtype(const std::string& name) {
  return detail::fetch<plait_dtype>(plait_dtype_parse, name.c_str());
}

plait_format parse_format(const std::string& name) {
  if (name == "text") return PLAIT_FORMAT_TEXT;
  if (name == "json") return PLAIT_FORMAT_JSON;
  if (name == "dot") return PLAIT_FORMAT_DOT;
  throw Error(PLAIT_INVALID_INPUT, "format '" + name + "' is not text, json or dot");
}

plait_cache parse_cache(const std::string& name) {
  if (name == "programs") return PLAIT_PROGRAM_CACHE;
  if (name == "kernels") return PLAIT_KERNEL_CACHE;
  throw Error(PLAIT_INVALID_INPUT, "cache '" + name + "' is not programs or kernels");
}

Options options_of(const Settings& settings) {
  Options options;
  for (const auto& [name, value] : settings) options.set(name, value);
  return options;
}

Dim dim_of(nb::handle value) {
  int64_t number = 0;
  if (nb::try_cast(value, number)) return number;
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  throw nb::type_error(
      (std::string("expected an integer or a formula, not ") + nb::repr(value).c_str()).c_str());
}

std::optional<Shape> shape_of(nb::handle values) {
  if (values.is_none()) return std::nullopt;
  Shape shape;
  for (const nb::handle value : values) shape.push_back(dim_of(value));
  return shape;
}

// A subclass of str, plait.Formula, is a formula where a plain string would be a word.
Attribute attribute_of(const std::string& name, nb::handle value) {
  if (PyBool_Check(value.ptr())) return {name, nb::cast<bool>(value)};
  if (PyFloat_Check(value.ptr())) return {name, nb::cast<double>(value)};
  if (PyUnicode_CheckExact(value.ptr())) return {name, nb::cast<std::string>(value)};
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value))
    return {name, dim_of(value)};
  for (const nb::handle item : value) {
    if (PyFloat_Check(item.ptr())) return {name, nb::cast<std::vector<double>>(value)};
  }
  return {name, *shape_of(value)};
}

nb::list describe_ports(List<plait_port> ports) {
  nb::list described;
  for (const plait_port& port : ports) described.append(describe_port(port.name, port.tensor));
  return described;
}

nb::list describe_partitions(const Graph& graph) {
  const Partitions partitions(graph);
  nb::list described;
  for (size_t i = 0; i < partitions.size(); ++i) {
    const plait_partition_info info = partitions[i];
    described.append(nb::make_tuple(info.supported ? nb::cast(partitions.extract(i)) : nb::none(),
                                    info.reason, Ids(info.ops, info.ops + info.op_count),
                                    Ids(info.inputs, info.inputs + info.input_count),
                                    Ids(info.outputs, info.outputs + info.output_count)));
  }
  return described;
}

void bind_graph(nb::module_& module) {
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def_static("load", &Graph::load, Unlocked())
      .def_static(
          "parse", [](const std::string& json) { return Graph::parse(json); }, Unlocked())
      .def(
          "add_tensor",
          [](Graph& graph, uint64_t id, const std::string& name, const std::string& dtype,
             nb::handle shape, nb::handle strides) {
            graph.add_tensor({id, dtype.empty() ? PLAIT_DTYPE_UNKNOWN : parse_dtype(dtype),
                              shape_of(shape), shape_of(strides), name});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("add_op",
           [](Graph& graph, uint64_t id, const std::string& name, const std::string& kind,
              const Ids& inputs, const Ids& outputs, const nb::dict& attributes) {
             OpDesc op{id, kind, inputs, outputs, {}, name};
             for (const auto [key, value] : attributes)
               op.attributes.push_back(attribute_of(nb::cast<std::string>(key), value));
             graph.add_op(op);
           })
      .def("set_data",
           [](Graph& graph, uint64_t id, nb::handle array, bool copy) {
             plait_bytes bytes = borrow_bytes(array);
             if (!copy) return graph.set_data(id, bytes);
             const std::shared_ptr<void> owner(bytes.context, bytes.release);
             graph.set_data(id, copied(bytes.data, bytes.size));
           })
      .def("add_dimension",
           [](Graph& graph, const std::string& name, int64_t min, int64_t max, int64_t example) {
             graph.add_dimension({name.c_str(), min, max, example});
           })
      .def("set_ports", [](Graph& graph, const Ids& inputs,
                           const Ids& outputs) { graph.set_ports(inputs, outputs); })
      .def("set_fpmath", &Graph::set_fpmath)
      .def("partitions", describe_partitions)
      .def(
          "explain",
          [](const Graph& graph, const std::string& format, const Settings& settings,
             const Runtime& runtime) {
            return graph.explain(parse_format(format), options_of(settings), runtime);
          },
          Unlocked())
      .def(
          "compile",
          [](const Graph& graph, const Settings& settings, const Runtime& runtime) {
            return std::make_shared<Plan>(compile(graph, options_of(settings), runtime));
          },
          Unlocked());
}

void bind_plan(nb::module_& module) {
  nb::class_<Plan>(module, "Plan")
      .def_static(
          "load",
          [](const std::string& path, const Runtime& runtime) { return Plan::load(path, runtime); },
          Unlocked())
      .def(
          "save", [](const Plan& plan, const std::string& path) { plan.save(path); }, Unlocked())
      .def(
          "bind",
          [](const Plan& plan, const std::vector<int64_t>& values, const Runtime& runtime) {
            return plan.bind(values, runtime);
          },
          Unlocked())
      .def(
          "replan",
          [](const Plan& plan, const Settings& changes, const Runtime& runtime) {
            return plan.replan(options_of(changes), runtime);
          },
          Unlocked())
      .def("explain", [](const Plan& plan,
                         const std::string& format) { return plan.explain(parse_format(format)); })
      .def_prop_ro("inputs", [](const Plan& plan) { return describe_ports(plan.inputs()); })
      .def_prop_ro("outputs", [](const Plan& plan) { return describe_ports(plan.outputs()); })
      .def_prop_ro("dimensions",
                   [](const Plan& plan) {
                     nb::list names;
                     for (const plait_dimension& dimension : plan.dimensions())
                       names.append(dimension.name);
                     return names;
                   })
      .def_prop_ro("device", [](const Plan& plan) { return plan.info().device; })
      .def_prop_ro("nthr", &Plan::nthr)
      .def_prop_ro("scratchpad_bytes", &Plan::scratchpad_bytes);

  nb::class_<Runner>(module, "Runner")
      .def(nb::init<PlanPtr, std::shared_ptr<Runtime>, bool, nb::object, nb::object>(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("__call__", &Runner::run, nb::arg(), nb::arg().none() = nb::none())
      .def("profile",
           [](const Runner& runner, const std::string& format) {
             return runner.profile(parse_format(format));
           })
      .def_prop_ro("last_plan", &Runner::last_plan);

  nb::class_<Caller>(module, "Caller")
      .def(nb::init())
      .def("__call__", &Caller::call)
      .def("_choose", [](Caller& caller, std::shared_ptr<Runner> runner, nb::type_object type) {
        caller = {std::move(runner), std::move(type)};
      });
}

void bind_functions(nb::module_& module) {
  module.def("version", plait_version);
  module.def("check_options", [](const Settings& settings) { options_of(settings); });
  module.def("describe_array", [](nb::handle object) {
    ArrayReader reader;
    const std::optional<Array> array = reader.read(object, false);
    if (!array || array->tensor.dtype == PLAIT_DTYPE_UNKNOWN)
      throw nb::type_error("expected a DLPack array of a type that Plait has");
    return describe_port("", array->tensor);
  });
  module.def("layouts_of", layouts_of);
  module.def("empty_array", [](const std::vector<int64_t>& shape,
                               const std::vector<int64_t>& strides, const std::string& dtype) {
    return empty_array(shape, strides, parse_dtype(dtype));
  });
  module.def("devices", devices);
  module.def("query_device", [](const std::string& device) {
    std::map<std::string, DeviceAnswer> answers;
    for (plait_device_query query = 0; query < PLAIT_DEVICE_QUERY_COUNT; ++query) {
      answers[plait_device_query_name(query)] = query_device(device, query);
    }
    return answers;
  });
  module.def(
      "cache_stats",
      [](const std::string& cache) {
        const auto [hits, misses, evictions, entries, bytes, capacity] =
            cache_stats(parse_cache(cache));
        return std::vector{hits, misses, evictions, entries, bytes, capacity};
      },
      Unlocked());
  module.def(
      "set_cache_capacity",
      [](const std::string& cache, int64_t bytes) {
        set_cache_capacity(parse_cache(cache), bytes);
      },
      Unlocked());
  module.def(
      "clear_cache", [](const std::string& cache) { clear_cache(parse_cache(cache)); }, Unlocked());
}

}  // namespace

NB_MODULE(_native, module) {
  // Frameworks keep compiled graphs in their caches until the process ends.
  nb::set_leak_warnings(false);
  unsupported_error = PyErr_NewException("plait.Unsupported", PyExc_NotImplementedError, nullptr);
  module.attr("Unsupported") = nb::handle(unsupported_error);
  nb::register_exception_translator(translate_error);

  nb::class_<Runtime>(module, "Runtime")
      .def(nb::init<>())
      .def(nb::init<const std::string&, int>(), nb::arg("kind"), nb::arg("threads") = 0)
      .def_prop_ro("thread_count", &Runtime::thread_count);
  bind_graph(module);
  bind_plan(module);
  bind_functions(module);
}

}  // namespace plait::python
