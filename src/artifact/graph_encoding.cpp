#include "artifact/graph_encoding.hpp"

namespace plait::artifact {
namespace {

using graph::Attribute;
using graph::Formulas;
using graph::Site;
using graph::TensorId;

// Fixed by the format, whatever becomes of graph::Attribute.
enum AttributeTag : uint8_t { kBool, kInteger, kReal, kString, kIntegers, kReals, kTagCount };

struct AttributeWriter {
  Writer& out;
  void operator()(bool value) const { tagged(kBool).put_unsigned(value); }
  void operator()(int64_t value) const { tagged(kInteger).put_signed(value); }
  void operator()(double value) const { tagged(kReal).put_fixed(value); }
  void operator()(const std::string& value) const { tagged(kString).put_string(value); }
  void operator()(const Dims& values) const { tagged(kIntegers).put_dims(values); }
  void operator()(const std::vector<double>& values) const {
    tagged(kReals).put_unsigned(values.size());
    for (const double value : values) out.put_fixed(value);
  }
  Writer& tagged(AttributeTag tag) const {
    out.put_unsigned(tag);
    return out;
  }
};

Attribute get_attribute(Reader& in) {
  switch (in.get_below(kTagCount, "the type of an attribute")) {
    case kBool:
      return in.get_unsigned() != 0;
    case kInteger:
      return in.get_signed();
    case kReal:
      return in.get_fixed<double>();
    case kString:
      return std::string(in.get_string());
    case kIntegers:
      return in.get_dims();
    default:
      std::vector<double> values(in.get_count());
      for (double& value : values) value = in.get_fixed<double>();
      return values;
  }
}

void put_formulas(graph::Source::Range formulas, std::string_view attribute, Writer& out) {
  for (const auto& [site, formula] : formulas) {
    if (site.attribute != attribute) continue;
    out.put_unsigned(site.index + 1);
    out.put_string(formula.text());
  }
  out.put_unsigned(0);
}

// The formulas for a list of `count` integers.
void get_formulas(Reader& in, Site site, size_t count, Formulas& formulas) {
  while (const uint64_t place = in.get_below(count + 1, "the place of a formula")) {
    site.index = static_cast<int64_t>(place) - 1;
    formulas.emplace(site, std::string(in.get_string()));
  }
}

void put_tensor(const graph::Source& source, const graph::Tensor& tensor, Writer& out) {
  out.put_string(tensor.dtype ? name_of(*tensor.dtype) : "");
  out.put_unsigned(static_cast<uint64_t>(tensor.property));
  for (const Site::Field field : {Site::Field::shape, Site::Field::strides}) {
    const std::optional<Dims>& extents =
        field == Site::Field::shape ? tensor.shape : tensor.strides;
    out.put_unsigned(extents.has_value());
    if (!extents) continue;
    out.put_dims(*extents);
    put_formulas(source.formulas_of(field, tensor.id), "", out);
  }
}

void get_tensor(Reader& in, graph::Tensor& tensor, Formulas& formulas) {
  if (const std::string_view dtype = in.get_string(); !dtype.empty()) {
    tensor.dtype = parse_dtype(dtype);
    require(tensor.dtype.has_value(), graph::Mention(tensor), " has an unknown dtype");
  }
  tensor.property = static_cast<graph::Tensor::Property>(in.get_below(3, "a tensor's property"));
  for (const Site::Field field : {Site::Field::shape, Site::Field::strides}) {
    if (in.get_unsigned() == 0) continue;
    std::optional<Dims>& extents = field == Site::Field::shape ? tensor.shape : tensor.strides;
    extents = in.get_dims();
    get_formulas(in, {field, tensor.id}, extents->size(), formulas);
  }
}

void get_attributes(Reader& in, graph::Op& op, Formulas& formulas) {
  for (size_t count = in.get_count(); count > 0; --count) {
    const std::string name(in.get_string());
    const auto [entry, is_new] = op.attributes.emplace(name, get_attribute(in));
    require(is_new, graph::Mention(op), " has two attributes of one name");
    const auto* list = std::get_if<Dims>(&entry->second);
    get_formulas(in, {Site::Field::attribute, op.id, name},
                 list ? list->size() : std::holds_alternative<int64_t>(entry->second), formulas);
  }
}

using Labels = std::vector<std::pair<uint64_t, std::string_view>>;

Labels get_labels(Reader& in) {
  Labels labels;
  for (size_t count = in.get_count(); count > 0; --count) {
    const uint64_t id = in.get_unsigned();
    labels.emplace_back(id, in.get_string());
  }
  return labels;
}

}  // namespace

EncodedStructure encode_structure(const graph::Source& source) {
  const graph::Graph& graph = source.graph;
  EncodedStructure encoded;
  Writer ops;
  std::unordered_map<TensorId, size_t> tensor_numbers(2 * graph.tensors.size());
  const auto put_ids = [&](const std::vector<TensorId>& ids) {
    ops.put_unsigned(ids.size());
    for (const TensorId id : ids) {
      const auto [entry, is_new] = tensor_numbers.try_emplace(id, encoded.tensors.size());
      if (is_new) encoded.tensors.push_back(&graph.tensors.at(id));
      ops.put_unsigned(entry->second);
    }
  };
  for (const graph::Op& op : graph.ops) {
    ops.put_string(op.kind);
    ops.put_unsigned(op.attributes.size());
    const graph::Source::Range formulas = source.formulas_of(Site::Field::attribute, op.id);
    for (const auto& [name, value] : op.attributes) {
      ops.put_string(name);
      std::visit(AttributeWriter{ops}, value);
      put_formulas(formulas, name, ops);
    }
    put_ids(op.inputs);
    put_ids(op.outputs);
  }
  put_ids(graph.inputs);
  put_ids(graph.outputs);

  Writer out;
  out.put_unsigned(encoded.tensors.size());
  out.put_unsigned(graph.ops.size());
  out.put_string(name_of(graph.fpmath));
  out.put_unsigned(graph.fpmath_applies_to_integers);
  out.put_unsigned(source.dimensions.size());
  for (const graph::Dimension& dimension : source.dimensions) {
    out.put_string(dimension.name);
    for (const int64_t value : {dimension.min, dimension.max, dimension.example}) {
      out.put_signed(value);
    }
  }
  std::unordered_map<const Blob*, size_t> data_numbers = {{nullptr, 0}};
  for (const graph::Tensor* tensor : encoded.tensors) {
    put_tensor(source, *tensor, out);
    const auto [entry, is_new] = data_numbers.try_emplace(tensor->data.get(), data_numbers.size());
    if (is_new) encoded.data.push_back(tensor->data);
    out.put_unsigned(entry->second);
  }
  encoded.bytes = std::move(out.bytes) + ops.bytes;
  return encoded;
}

void encode_graph(const graph::Source& source, const EncodedStructure& structure, Writer& out) {
  out.put_unsigned(structure.tensors.size());
  for (const graph::Tensor* tensor : structure.tensors) {
    out.put_unsigned(tensor->id);
    out.put_string(tensor->name);
  }
  out.put_unsigned(source.graph.ops.size());
  for (const graph::Op& op : source.graph.ops) {
    out.put_unsigned(op.id);
    out.put_string(op.name);
  }
  out.bytes += structure.bytes;
}

graph::Source decode_graph(Reader& in, const std::vector<BlobPtr>& data) {
  const Labels tensors = get_labels(in), ops = get_labels(in);
  require(in.get_unsigned() == tensors.size() && in.get_unsigned() == ops.size(),
          "the graph and its labels differ in size");
  graph::Source source{.ports_are_fixed = true};
  source.graph.fpmath = graph::parse_fpmath(in.get_string());
  source.graph.fpmath_applies_to_integers = in.get_unsigned() != 0;
  for (size_t count = in.get_count(); count > 0; --count) {
    source.add_dimension(
        {std::string(in.get_string()), in.get_signed(), in.get_signed(), in.get_signed()});
  }
  for (const auto& [id, name] : tensors) {
    require(!source.graph.tensors.contains(id), "two tensors have the id ", id);
    graph::Tensor tensor{id, std::string(name)};
    Formulas formulas;
    get_tensor(in, tensor, formulas);
    const uint64_t number = in.get_below(data.size() + 1, "the number of a tensor's data");
    if (number > 0) tensor.data = data[number - 1];
    source.add_tensor(std::move(tensor), std::move(formulas));
  }
  const auto get_ids = [&] {
    std::vector<TensorId> ids(in.get_count());
    for (TensorId& id : ids) id = tensors[in.get_below(tensors.size(), "a tensor's number")].first;
    return ids;
  };
  for (const auto& [id, name] : ops) {
    graph::Op op{id, std::string(name), std::string(in.get_string())};
    Formulas formulas;
    get_attributes(in, op, formulas);
    op.inputs = get_ids();
    op.outputs = get_ids();
    source.add_op(std::move(op), std::move(formulas));
  }
  source.graph.inputs = get_ids();
  source.graph.outputs = get_ids();
  return source;
}

}  // namespace plait::artifact
