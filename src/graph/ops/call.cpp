#include "graph/ops/call.hpp"

#include <algorithm>
#include <cmath>

namespace plait::graph {
namespace {

template <class... Types>
bool holds(const Attribute& value) {
  return (std::holds_alternative<Types>(value) || ...);
}

bool is_choice(std::string_view choices, std::string_view value) {
  for (size_t start = 0; start < choices.size();) {
    const size_t end = std::min(choices.find('|', start), choices.size());
    if (choices.substr(start, end - start) == value) return true;
    start = end + 1;
  }
  return false;
}

// Some writers of JSON give every number a point. From 2^24 on, an f32 may have been rounded.
bool holds_whole_reals(const Attribute& value) {
  const auto is_whole = [](double real) {
    return std::abs(real) < 0x1p24 && real == std::trunc(real);
  };
  if (const auto* list = std::get_if<std::vector<double>>(&value))
    return std::ranges::all_of(*list, is_whole);
  return holds<double>(value) && is_whole(std::get<double>(value));
}

void check_attribute(const AttributeRule& rule, const Attribute& value) {
  const std::string& type = rule.type;
  if (type.contains('|')) {
    const auto* word = std::get_if<std::string>(&value);
    require(word, "attribute ", rule.name, " must be a string, one of ", type);
    require(is_choice(type, *word), "attribute ", rule.name, " is '", *word, "', not one of ",
            type);
    return;
  }
  const bool is_list = holds<Dims, std::vector<double>>(value);
  const bool fits =
      is_list == type.ends_with("[]") &&
      (type.starts_with("f32") ? !holds<bool, std::string>(value)
                               : holds<bool, int64_t, Dims>(value) || holds_whole_reals(value));
  require(fits, "attribute ", rule.name, " must have type ", type);
}

}  // namespace

Call::Call(const OpKind& kind, const Op& op, const Graph& source, ir::Graph& target,
           std::span<const ir::Expr> inputs)
    : kind_(kind), op_(op), source_(source), target_(target), inputs_(inputs) {
  const auto within = [](size_t count, OpKind::Arity arity) {
    return count >= arity.least && count <= arity.most;
  };
  require(within(inputs.size(), kind.inputs) && within(op.outputs.size(), kind.outputs), "has ",
          inputs.size(), " inputs and ", op.outputs.size(), " outputs, but its ports are ",
          kind.signature);
  for (const auto& [name, value] : op.attributes) {
    const auto rule = std::ranges::find(kind.rules, name, &AttributeRule::name);
    if (rule != kind.rules.end()) {
      check_attribute(*rule, value);
    } else {
      // oneDNN adds these two to every op of a partitioning dump.
      require(name == "partition_id" || name == "backend", "has no attribute '", name, "'");
    }
  }
  for (const AttributeRule& rule : kind.rules) {
    require(!rule.required || given(rule.name), "attribute ", rule.name, " is missing");
  }
  const auto real = std::ranges::find_if(inputs, is_real, &ir::Expr::dtype);
  if (real != inputs.end()) result_type = real->dtype();
}

const Tensor* Call::find_tensor(TensorId id) const {
  const auto found = source_.tensors.find(id);
  return found == source_.tensors.end() ? nullptr : &found->second;
}

std::optional<Dims> Call::known_integers(size_t input) const {
  const ir::Expr list = inputs_[input];
  require(is_integer(list.dtype()) && list.rank() <= 1 && element_count(list.shape()) <= kMaxRank,
          "input ", input, " must be a short list of integers, not ", list.dtype(), list.shape());
  Dims values(element_count(list.shape()));
  if (const std::optional<Scalar> value = literal_value(list)) {
    return Dims(values.size(), value->integer);
  }
  const auto* constant = list.node().as<ir::Constant>();
  if (!constant) return std::nullopt;
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = load_integer(constant->data->data(), list.dtype(), i * constant->strides[0]);
  }
  return values;
}

std::optional<DType> Call::declared_type(size_t output) const {
  const Tensor* tensor = find_tensor(op_.outputs[output]);
  return tensor ? tensor->dtype : std::nullopt;
}

std::optional<Dims> Call::declared_shape(size_t output) const {
  const Tensor* tensor = find_tensor(op_.outputs[output]);
  return tensor ? tensor->shape : std::nullopt;
}

const Attribute& Call::attribute(std::string_view name) const {
  const auto found = op_.attributes.find(name);
  if (found != op_.attributes.end()) return found->second;
  const auto rule = std::ranges::find(kind_.rules, name, &AttributeRule::name);
  require(rule != kind_.rules.end() && rule->fallback, "attribute ", name, " is missing");
  return *rule->fallback;
}

int64_t Call::integer(std::string_view name) const {
  const Attribute& value = attribute(name);
  if (holds<double>(value)) return static_cast<int64_t>(std::get<double>(value));
  return holds<bool>(value) ? std::get<bool>(value) : std::get<int64_t>(value);
}

double Call::real(std::string_view name) const {
  const Attribute& value = attribute(name);
  return holds<int64_t>(value) ? std::get<int64_t>(value) : std::get<double>(value);
}

const std::string& Call::choice(std::string_view name) const {
  return std::get<std::string>(attribute(name));
}

Dims Call::integers(std::string_view name) const {
  if (!given(name)) return {};
  const Attribute& value = attribute(name);
  if (const auto* reals = std::get_if<std::vector<double>>(&value))
    return {reals->begin(), reals->end()};
  return std::get<Dims>(value);
}

std::vector<double> Call::reals(std::string_view name) const {
  if (!given(name)) return {};
  const Attribute& value = attribute(name);
  if (const auto* whole = std::get_if<Dims>(&value)) return {whole->begin(), whole->end()};
  return std::get<std::vector<double>>(value);
}

}  // namespace plait::graph
