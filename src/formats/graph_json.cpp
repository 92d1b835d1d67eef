#include "formats/graph_json.hpp"

#include <unordered_set>

#include "base/error_context.hpp"
#include "formats/json.hpp"

namespace plait::formats {
namespace {

using graph::Formulas;
using graph::Mention;
using graph::Site;
using graph::Tensor;

constexpr std::string_view kNonFinite[] = {"Infinity", "inf", "NaN", "nan"};

// oneDNN writes inf and nan bare, and Python writes Infinity and NaN; neither is JSON. Returns the
// text with such words in quotes, or nothing if it has none.
std::string quote_non_finite(std::string_view contents) {
  std::string quoted;
  size_t copied = 0;
  for (size_t i = 0; i < contents.size(); ++i) {
    const char c = contents[i];
    if (c == '"') {
      for (++i; i < contents.size() && contents[i] != '"'; ++i) i += contents[i] == '\\';
    } else if (c == 'i' || c == 'n' || c == 'I' || c == 'N') {
      for (const std::string_view word : kNonFinite) {
        if (!contents.substr(i).starts_with(word)) continue;
        const size_t start = i - (i > 0 && contents[i - 1] == '-'), end = i + word.size();
        quoted += text(contents.substr(copied, start - copied), "\"",
                       contents.substr(start, end - start), "\"");
        copied = end;
        i = end - 1;
        break;
      }
    }
  }
  if (copied > 0) quoted += contents.substr(copied);
  return quoted;
}

bool is_real_value(const Json& value) {
  if (!value.is_string()) return value.is_number_float();
  std::string_view word = value.get_ref<const std::string&>();
  word.remove_prefix(word.starts_with('-'));
  return std::ranges::contains(kNonFinite, word);
}

// An integer, or a string that holds a formula for `site`.
int64_t read_integer(const Json& value, std::string_view what, const Site& site,
                     Formulas& formulas) {
  if (!value.is_string() || is_real_value(value)) return as_integer(value, what);
  graph::Formula formula(as_string(value, what));
  if (formula.names().empty()) return formula.evaluate({});
  formulas.emplace(site, std::move(formula));
  return 1;
}

Dims read_integers(const Json& list, std::string_view what, Site site, Formulas& formulas) {
  Dims values;
  for (const Json& value : as_array(list, what)) {
    site.index = std::ssize(values);
    values.push_back(read_integer(value, what, site, formulas));
  }
  return values;
}

// A shape or strides. One unknown entry makes all of it unknown, since oneDNN then drops the rank.
std::optional<Dims> read_extents(const Json& tensor, std::string_view key, const Site& site,
                                 Formulas& formulas) {
  const Json* list = find_member(tensor, key);
  if (!list) return std::nullopt;
  Formulas found;
  Dims values = read_integers(*list, key, site, found);
  if (std::ranges::contains(values, INT64_MIN)) return std::nullopt;
  formulas.merge(found);
  return values;
}

BlobPtr read_data(const Json& data, const Tensor& tensor) {
  require(tensor.dtype && tensor.shape, "'data' needs a dtype and a shape");
  require(!tensor.strides || element_count(*tensor.shape) <= 1 ||
              *tensor.strides == dense_strides(*tensor.shape),
          "'data' needs row-major strides");
  const auto values = data.is_array() ? std::span(as_array(data, "data")) : std::span(&data, 1);
  const int64_t count = element_count(*tensor.shape);
  require(std::ssize(values) == count, "'data' has ", values.size(), " values, but shape ",
          *tensor.shape, " has ", count);
  const DType dtype = *tensor.dtype;
  std::vector<int64_t> memory(count);
  for (int64_t i = 0; i < count; ++i) {
    if (is_real(dtype)) {
      store_real(memory.data(), dtype, i, as_real(values[i], "data"));
      continue;
    }
    const int64_t value =
        is_integer(dtype) ? as_integer(values[i], "data") : as_bool(values[i], "data");
    store_integer(memory.data(), dtype, i, value);
    require(load_integer(memory.data(), dtype, i) == value, value, " does not fit in ", dtype);
  }
  return copy_blob(memory.data(), bytes_of(dtype, count));
}

void read_description(const Json& json, Tensor& tensor, Formulas& formulas) {
  if (const Json* name = find_member(json, "name")) tensor.name = as_string(*name, "name");
  if (const Json* dtype = find_member(json, "dtype")) {
    const std::string& name = as_string(*dtype, "dtype");
    tensor.dtype = parse_dtype(name);
    require(tensor.dtype || name == "undef", "unknown dtype '", name, "'");
  }
  tensor.shape = read_extents(json, "shape", {Site::Field::shape, tensor.id}, formulas);
  if (tensor.shape) {
    tensor.strides = read_extents(json, "stride", {Site::Field::strides, tensor.id}, formulas);
    if (tensor.strides && tensor.strides->empty()) tensor.strides.reset();
  }
  if (const Json* property = find_member(json, "property_type")) {
    const std::string& name = as_string(*property, "property_type");
    if (name == "constant") tensor.property = Tensor::Property::constant;
    if (name == "host_scalar") tensor.property = Tensor::Property::host_scalar;
  }
  if (const Json* data = find_member(json, "data")) tensor.data = read_data(*data, tensor);
}

// The type of an attribute that is written as a bare value.
std::string type_of(const Json& value) {
  if (value.is_array()) return std::ranges::any_of(value, is_real_value) ? "f32[]" : "s64[]";
  if (is_real_value(value)) return "f32";
  return value.is_string() ? "string" : value.is_boolean() ? "bool" : "s64";
}

graph::Attribute read_attribute(const Json& json, const Site& site, Formulas& formulas) {
  const Json& value = json.is_object() ? member(json, "value") : json;
  const std::string type =
      json.is_object() ? as_string(member(json, "type"), "type") : type_of(json);
  if (type == "bool") return as_bool(value, "value");
  if (type == "string") return as_string(value, "value");
  if (type == "s64") return read_integer(value, "value", site, formulas);
  if (type == "s64[]") return read_integers(value, "value", site, formulas);
  const auto as_f32 = [](const Json& real) { return round_to(DType::f32, as_real(real, "value")); };
  if (type == "f32") return as_f32(value);
  require(type == "f32[]", "unknown type '", type, "'");
  std::vector<double> reals;
  std::ranges::transform(as_array(value, "value"), std::back_inserter(reals), as_f32);
  return reals;
}

class Reader {
 public:
  void add_op(const Json& json) {
    graph::Op op;
    with_context(
        [&] {
          as_object(json, "op");
          op.id = as_unsigned(member(json, "id"), "id");
          if (const Json* name = find_member(json, "name")) op.name = as_string(*name, "name");
          op.kind = as_string(member(json, "kind"), "kind");
        },
        "entry ", source_.graph.ops.size(), " of 'graph'");
    Formulas formulas;
    with_context(
        [&] {
          if (const Json* attrs = find_member(json, "attrs")) read_attributes(*attrs, op, formulas);
          op.inputs = read_tensors(json, "inputs");
          op.outputs = read_tensors(json, "outputs");
        },
        Mention(op));
    source_.add_op(std::move(op), std::move(formulas));
  }

  graph::Source finish(const Json& top) {
    require(top.is_object(), "a graph file holds an object, but this one holds a JSON ",
            top.type_name());
    as_array(member(top, "graph"), "graph");
    for (const auto& [id, message] : disagreements_) require(produced_.contains(id), message);
    graph::Graph& graph = source_.graph;
    if (const Json* mode = find_member(top, "fpmath_mode")) {
      graph.fpmath = graph::parse_fpmath(as_string(*mode, "fpmath_mode"));
    }
    if (const Json* flag = find_member(top, "fpmath_mode_apply_to_int")) {
      graph.fpmath_applies_to_integers = as_bool(*flag, "fpmath_mode_apply_to_int");
    }
    graph.inputs = read_port_hint(top, "input_ports");
    graph.outputs = read_port_hint(top, "output_ports");
    if (const Json* dimensions = find_member(top, "dimensions")) {
      for (const Json& json : as_array(*dimensions, "dimensions")) {
        with_context([&] { add_dimension(json); }, "dimensions");
      }
    }
    return std::move(source_);
  }

 private:
  static void read_attributes(const Json& attrs, graph::Op& op, Formulas& formulas) {
    for (const auto& [name, json] : as_object(attrs, "attrs")) {
      if (name == "partition_id" || name == "backend" || json.is_null()) continue;
      const Site site = {Site::Field::attribute, op.id, name};
      op.attributes[name] = with_context([&] { return read_attribute(json, site, formulas); },
                                         "attribute '", name, "'");
    }
  }

  std::vector<graph::TensorId> read_tensors(const Json& op, std::string_view key) {
    std::vector<graph::TensorId> ids;
    const Json* list = find_member(op, key);
    if (!list) return ids;
    for (const Json& json : as_array(*list, key)) {
      Tensor tensor;
      tensor.id = ids.emplace_back(as_unsigned(json.is_object() ? member(json, "id") : json, key));
      Formulas formulas;
      with_context([&] { read_description(json, tensor, formulas); }, "tensor ", tensor.id);
      merge(std::move(tensor), std::move(formulas), key == "outputs");
    }
    return ids;
  }

  // A tensor is described at each use. Its producer has the last word; its readers must agree.
  void merge(Tensor tensor, Formulas formulas, bool by_producer) {
    const bool was_produced = produced_.contains(tensor.id);
    if (by_producer) produced_.insert(tensor.id);
    const auto found = source_.graph.tensors.find(tensor.id);
    if (found == source_.graph.tensors.end()) {
      return source_.add_tensor(std::move(tensor), std::move(formulas));
    }
    const Tensor& old = found->second;
    if (!by_producer && !was_produced) note_disagreement(old, tensor, formulas);
    const bool shape_is_new = tensor.shape && (by_producer || !old.shape);
    const bool strides_are_new =
        shape_is_new || (!old.strides && tensor.strides && tensor.shape == old.shape);
    const auto keep_old = [&](Site::Field field, std::optional<Dims> Tensor::* extents) {
      tensor.*extents = old.*extents;
      std::erase_if(formulas, [&](const auto& entry) { return entry.first.field == field; });
      for (const auto& entry : source_.formulas_of(field, old.id)) formulas.insert(entry);
    };
    if (!shape_is_new) keep_old(Site::Field::shape, &Tensor::shape);
    if (!strides_are_new) keep_old(Site::Field::strides, &Tensor::strides);
    if (old.dtype && !(by_producer && tensor.dtype)) tensor.dtype = old.dtype;
    if (!old.name.empty()) tensor.name = old.name;
    if (old.data) tensor.data = old.data;
    tensor.property = std::max(tensor.property, old.property);
    source_.add_tensor(std::move(tensor), std::move(formulas));
  }

  void note_disagreement(const Tensor& old, const Tensor& tensor, const Formulas& formulas) {
    const auto compare = [&](const auto& before, const auto& now, std::string_view what) {
      if (!before || !now || *before == *now) return;
      disagreements_.emplace(old.id, text(Mention(old), " is described with two ", what, ", ",
                                          *before, " and ", *now));
    };
    compare(old.dtype, tensor.dtype, "dtypes");
    compare(old.shape, tensor.shape, "shapes");
    if (old.shape != Dims{1}) compare(old.strides, tensor.strides, "sets of strides");
    for (const auto& [site, formula] : formulas) {
      const auto before = source_.formulas.find(site);
      if (before == source_.formulas.end()) continue;
      compare(std::optional(before->second.text()), std::optional(formula.text()), "formulas");
    }
  }

  static std::vector<graph::TensorId> read_port_hint(const Json& top, std::string_view key) {
    std::vector<graph::TensorId> ids;
    if (const Json* list = find_member(top, key)) {
      for (const Json& id : as_array(*list, key)) ids.push_back(as_unsigned(id, key));
    }
    return ids;
  }

  void add_dimension(const Json& json) {
    graph::Dimension dimension{as_string(member(json, "name"), "name")};
    const auto read = [&](std::string_view key, int64_t otherwise) {
      const Json* value = find_member(json, key);
      return value ? as_integer(*value, key) : otherwise;
    };
    dimension.min = read("min", dimension.min);
    dimension.max = read("max", dimension.max);
    dimension.example =
        read("example", std::min(std::max(dimension.example, dimension.min), dimension.max));
    source_.add_dimension(std::move(dimension));
  }

  graph::Source source_;
  std::unordered_set<graph::TensorId> produced_;
  std::map<graph::TensorId, std::string> disagreements_;  // Errors, unless a producer turns up.
};

}  // namespace

graph::Source parse_graph_json(std::string_view contents) {
  const std::string quoted = contents.size() <= kMaxJsonBytes ? quote_non_finite(contents) : "";
  Reader reader;
  const auto add_op = [&](const Json& op) { reader.add_op(op); };
  return reader.finish(parse_json(quoted.empty() ? contents : quoted, "graph", add_op).root);
}

}  // namespace plait::formats
