#include "graph/source.hpp"

#include <algorithm>

#include "base/error_context.hpp"

namespace plait::graph {
namespace {

constexpr std::string_view kFpMathNames[] = {"strict", "tf32", "bf16", "f16", "any"};

// The elements that a tensor of known shape spans. Throws if its shape or strides are invalid.
int64_t checked_span(const Tensor& tensor) {
  return with_context(
      [&] {
        const int64_t count = element_count(*tensor.shape);
        if (!tensor.strides) return count;
        const auto in_range = [](int64_t stride) { return stride >= 0 && stride <= kMaxElements; };
        require(std::ranges::all_of(*tensor.strides, in_range), "strides ", *tensor.strides,
                " are negative or overflow the limit of 2^48 elements");
        return span_of(*tensor.shape, *tensor.strides);
      },
      Mention(tensor));
}

void check_data(const Tensor& tensor, const Blob& data, bool has_formulas) {
  require(tensor.dtype && tensor.shape && !has_formulas, Mention(tensor),
          " needs a type and a shape without formulas to be given data");
  const int64_t needed = bytes_of(*tensor.dtype, checked_span(tensor));
  require(data.size() >= needed, Mention(tensor), " needs ", needed, " bytes of data, but got ",
          data.size());
}

int64_t& integer_at(Attribute& attribute, int64_t index) {
  auto* list = std::get_if<Dims>(&attribute);
  return list ? list->at(index) : std::get<int64_t>(attribute);
}

// Two elements of an output in one place would make the result depend on the order of tasks.
void check_no_overlap(const Tensor& tensor) {
  if (!tensor.shape || !tensor.strides || element_count(*tensor.shape) == 0) return;
  const Dims order = axis_order(*tensor.strides);
  int64_t span = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const int64_t extent = (*tensor.shape)[*axis], stride = (*tensor.strides)[*axis];
    require(extent == 1 || stride >= span, "output ", Mention(tensor), ": strides ",
            *tensor.strides, " make elements of shape ", *tensor.shape, " overlap");
    span += (extent - 1) * stride;
  }
}

}  // namespace

void Source::add_tensor(Tensor tensor, Formulas its_formulas) {
  const size_t rank = tensor.shape ? tensor.shape->size() : 0;
  require(rank <= kMaxRank, Mention(tensor), " has rank ", rank, ", past the limit of ", kMaxRank);
  require(!tensor.strides || (tensor.shape && tensor.strides->size() == rank), Mention(tensor),
          " has rank ", rank, " but ", tensor.strides ? tensor.strides->size() : 0, " strides");
  if (tensor.shape && its_formulas.empty()) checked_span(tensor);
  if (tensor.data) check_data(tensor, *tensor.data, !its_formulas.empty());
  for (const Site::Field field : {Site::Field::shape, Site::Field::strides}) {
    const Range old = formulas_of(field, tensor.id);
    formulas.erase(old.first, old.last);
  }
  formulas.merge(its_formulas);
  const TensorId id = tensor.id;
  graph.tensors[id] = std::move(tensor);
}

void Source::add_op(Op op, Formulas its_formulas) {
  require(graph.ops.size() < kMaxOps, "the graph passes the limit of ", kMaxOps, " ops");
  require(!op.kind.empty(), Mention(op), " has no kind");
  formulas.merge(its_formulas);
  graph.ops.push_back(std::move(op));
}

void Source::add_dimension(Dimension dimension) {
  require(Formula::is_name(dimension.name), "a dimension cannot be named '", dimension.name,
          "': a name has letters, digits and underscores, and does not start with a digit");
  require(dimension.min <= dimension.example && dimension.example <= dimension.max, "dimension '",
          dimension.name, "': its example value ", dimension.example, " is not from ",
          dimension.min, " to ", dimension.max);
  dimension.declared = true;
  const auto found = std::ranges::find(dimensions, dimension.name, &Dimension::name);
  require(found != dimensions.end() || dimensions.size() < kMaxDimensions,
          "the graph passes the limit of ", kMaxDimensions, " named dimensions");
  (found == dimensions.end() ? dimensions.emplace_back() : *found) = std::move(dimension);
}

void Source::set_data(TensorId id, BlobPtr data) {
  const auto found = graph.tensors.find(id);
  require(found != graph.tensors.end(), "tensor ", id, " must be described before it gets data");
  check_data(found->second, *data, has_formulas(id));
  found->second.data = std::move(data);
}

Source::Range Source::formulas_of(Site::Field field, uint64_t owner) const {
  Range range = {formulas.end(), formulas.end()};
  if (formulas.empty()) return range;
  range.first = range.last = formulas.lower_bound({field, owner});
  while (range.last != formulas.end() && range.last->first.field == field &&
         range.last->first.owner == owner) {
    ++range.last;
  }
  return range;
}

bool Source::has_formulas(TensorId id) const {
  return !formulas_of(Site::Field::shape, id).empty() ||
         !formulas_of(Site::Field::strides, id).empty();
}

Graph bind_dimensions(const Source& source, const Dims& values) {
  require(values.size() == source.dimensions.size(), "the graph has ", source.dimensions.size(),
          " named dimensions, but got ", values.size(), " values");
  DimensionValues named;
  for (size_t i = 0; i < values.size(); ++i) {
    const Dimension& dimension = source.dimensions[i];
    require(values[i] >= dimension.min && values[i] <= dimension.max, "dimension '", dimension.name,
            "' is ", values[i], ", but must be from ", dimension.min, " to ", dimension.max);
    named.emplace(dimension.name, values[i]);
  }

  Graph graph = source.graph;
  for (Op& op : graph.ops) {
    for (const auto& [site, formula] : source.formulas_of(Site::Field::attribute, op.id)) {
      integer_at(op.attributes.at(site.attribute), site.index) = formula.evaluate(named);
    }
  }
  std::vector<const Tensor*> changed;
  for (const auto& [site, formula] : source.formulas) {
    if (site.field == Site::Field::attribute) continue;
    Tensor& tensor = graph.tensors.at(site.owner);
    (site.field == Site::Field::shape ? tensor.shape : tensor.strides)->at(site.index) =
        formula.evaluate(named);
    changed.push_back(&tensor);
  }
  for (const Tensor* tensor : changed) checked_span(*tensor);
  check_outputs(graph);
  return graph;
}

void check_outputs(const Graph& graph) {
  for (const TensorId id : graph.outputs) check_no_overlap(graph.tensors.at(id));
}

Dims example_values(const Source& source) {
  Dims values(source.dimensions.size());
  std::ranges::transform(source.dimensions, values.begin(), &Dimension::example);
  return values;
}

std::string_view name_of(FpMath mode) { return kFpMathNames[static_cast<int>(mode)]; }

FpMath parse_fpmath(std::string_view name) {
  const auto* found = std::ranges::find(kFpMathNames, name);
  require(found != std::end(kFpMathNames), "the fpmath mode is '", name,
          "'; expected strict, tf32, bf16, f16 or any");
  return static_cast<FpMath>(found - kFpMathNames);
}

std::string key_of(const Tensor& tensor) {
  return tensor.name.empty() ? std::to_string(tensor.id) : tensor.name;
}

void append_text(std::string& out, const Mention& mention) {
  out += text(mention.noun, " ", mention.id);
  if (!mention.name.empty()) out += text(" '", mention.name, "'");
  if (!mention.kind.empty()) out += text(" (", mention.kind, ")");
}

}  // namespace plait::graph
