#include "roles.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "buffer.hpp"

namespace plait::cli {
namespace {

using Op = plait_op_desc;

constexpr double kSpread = 1.7320508075688772;  // The half-width of an even draw whose RMS is 1.

bool is_any(const Op& op, std::initializer_list<std::string_view> kinds) {
  return std::ranges::contains(kinds, op.kind);
}
bool moves_values(const Op& op) {
  return is_any(
      op, {"TypeCast", "Reorder", "StaticReshape", "StaticTranspose", "Broadcast", "Slice", "Pad"});
}

// The mean of an attribute's numbers.
double attribute(const Op& op, std::string_view name, double otherwise = 0) {
  for (const plait_attribute& each : List(op.attributes, op.attribute_count)) {
    if (each.name != name || each.count == 0) continue;
    return (each.reals ? std::reduce(each.reals, each.reals + each.count)
                       : std::accumulate(each.integers, each.integers + each.count, 0.0)) /
           static_cast<double>(each.count);
  }
  return otherwise;
}

Role exactly(double value) { return {value, value}; }
Role around(double value) { return {value / 2, value * 3 / 2}; }
Role keeping(bool keep) { return {1.0 * keep, 1.0 * keep, 1.0 * !keep, 0.25}; }
constexpr Role kAdditiveMask = {-1, 1, -10'000, 0.125};

// The values of a type that holds quantised numbers.
std::pair<double, double> range_of(plait_dtype dtype) {
  if (dtype == PLAIT_S8) return {-128, 127};
  if (dtype == PLAIT_U8) return {0, 255};
  if (dtype == PLAIT_S4) return {-8, 7};
  if (dtype == PLAIT_U4) return {0, 15};
  return {-400, 400};
}

// Walks the ops in order, tracking the rough size of each value. An input is free until the first
// op that cares about it asks for a size or gives it a role.
class Deducer {
 public:
  explicit Deducer(const Graph& graph) : graph_(graph) {
    for (const Op& op : graph.ops()) {
      for (const uint64_t id : List(op.inputs, op.input_count)) first_reader_.emplace(id, &op);
      has_indices_ |= is_any(op, {"Gather", "GatherElements", "Scatter", "ScatterElements"});
    }
  }

  std::unordered_map<uint64_t, Role> run() {
    for (const Op& op : graph_.ops()) {
      op_ = &op;
      const Value result = op.input_count > 0 ? visit(op) : Value{};
      for (const uint64_t id : List(op.outputs, op.output_count)) values_[id] = result;
    }
    for (const uint64_t id : graph_.outputs()) {
      if (values_.contains(id)) settle(values_[id], 1);
    }
    for (const uint64_t id : graph_.inputs()) settle({.source = id}, 1);
    return std::move(roles_);
  }

 private:
  // `size` times what the input `source` holds, less `centre`; or just of that size.
  struct Value {
    double size = 1, centre = 0;
    std::optional<uint64_t> source;
    bool source_is_scale = false, is_index = false, is_probability = false, is_capped = false;
  };

  Value& input(size_t index) {
    const uint64_t id = op_->inputs[std::min(index, op_->input_count - 1)];
    return values_.try_emplace(id, Value{.source = id}).first->second;
  }
  plait_tensor_desc described(size_t index) const {
    return graph_.tensor(op_->inputs[std::min(index, op_->input_count - 1)]);
  }
  double extent(size_t index, int64_t axis) const {
    const plait_tensor_desc tensor = described(index);
    if (axis < 0) axis += tensor.rank;
    return axis >= 0 && axis < tensor.rank ? std::max<int64_t>(tensor.shape[axis], 1) : 1;
  }
  bool is_free(size_t index) {
    return index < op_->input_count && input(index).source &&
           !roles_.contains(*input(index).source);
  }
  bool is_free_scalar(size_t index) {
    return is_free(index) && element_count(graph_.tensor(*input(index).source)) == 1;
  }
  void give(size_t index, const Role& role) {
    if (!is_free(index)) return;
    const Value& value = input(index);
    roles_[*value.source] = {role.low / value.size + value.centre,
                             role.high / value.size + value.centre, role.masked, role.masked_share};
  }

  // The size of a value, which is `wanted` if its source was still free.
  double settle(const Value& value, double wanted) {
    if (!value.source) return value.size;
    const auto [entry, is_new] = roles_.try_emplace(*value.source);
    Role& role = entry->second;
    if (is_new) role = default_role(value, wanted / value.size);
    const double low = role.low - value.centre, high = role.high - value.centre;
    const double size = value.size * std::sqrt((low * low + low * high + high * high) / 3);
    return size > 1e-20 && size < 1e20 ? size : 1;
  }
  double size(size_t index, double wanted = 1) { return settle(input(index), wanted); }

  Role default_role(const Value& value, double size) const {
    const plait_tensor_desc tensor = graph_.tensor(*value.source);
    if (tensor.dtype == PLAIT_BOOLEAN) return keeping(true);
    if (tensor.dtype == PLAIT_S64 || tensor.dtype == PLAIT_S32) return {0, has_indices_ ? 1.0 : 9};
    if (value.source_is_scale || (is_real(tensor.dtype) && element_count(tensor) == 1)) {
      return around(size);
    }
    const double reach = std::max(kSpread * size, is_real(tensor.dtype) ? 0.0 : 3);
    const auto [lowest, highest] = range_of(tensor.dtype);
    const double centre = std::clamp(value.centre, lowest, highest);
    return {std::max(centre - reach, lowest), std::min(centre + reach, highest)};
  }

  // Whether one of the next few ops down from this one `stops`, past only those that `passes`.
  template <class Stops, class Passes>
  bool leads_to(const Stops& stops, const Passes& passes) const {
    const Op* op = op_;
    for (int step = 0; step < 8 && op->output_count > 0; ++step) {
      const auto reader = first_reader_.find(op->outputs[0]);
      if (reader == first_reader_.end()) break;
      op = reader->second;
      if (stops(*op)) return true;
      if (!moves_values(*op) && !passes(*op)) break;
    }
    return false;
  }
  bool makes_scores() const {
    return leads_to([](const Op& op) { return is_any(op, {"SoftMax", "Exp"}); },
                    [](const Op& op) {
                      return is_any(op, {"Add", "Subtract", "Multiply", "Divide", "Select"});
                    });
  }
  bool is_scaled_next() const {
    const auto scales = [&](const Op& op) {
      return is_any(op, {"Multiply", "Divide"}) &&
             std::ranges::any_of(List(op.inputs, op.input_count), [&](uint64_t id) {
               return element_count(graph_.tensor(id)) == 1;
             });
    };
    return leads_to(scales, [](const Op& op) { return is_any(op, {"Select"}); });
  }

  Value product(double terms) {
    if (input(0).is_probability || input(1).is_probability) return {size(0) * size(1) / 2};
    const double left = size(0) * std::sqrt(terms);
    return {left * size(1, is_scaled_next() ? 1 : 1 / left)};
  }

  Value scaling(bool divides) {
    const size_t factor = !divides && is_free_scalar(0) ? 0 : 1;
    const double base = size(1 - factor), cap = 4;
    if (is_free_scalar(factor)) {
      give(factor, exactly(input(1 - factor).is_capped ? cap : divides ? base : 1 / base));
    }
    if (divides) give(1, around(1));
    return {divides ? base / size(factor) : base * size(factor)};
  }

  // Around row and column numbers, the free integers are the lengths of keys and queries.
  Value sum(const Op& op) {
    const size_t extra = is_free(1) || !is_free(0) ? 1 : 0, base = 1 - extra;
    const bool subtracts = is_any(op, {"Subtract"});
    if (input(base).is_index) {
      give(extra, exactly(extent(base, subtracts ? -2 : -1)));
      return {.is_index = true};
    }
    if (!input(base).source && !is_free_scalar(extra) && makes_scores()) {
      const double log_sum = std::log(extent(base, -1));
      give(extra, subtracts ? Role{log_sum, log_sum + 1} : kAdditiveMask);
      return {size(base)};
    }
    return {std::max(size(base), size(extra))};
  }

  Value selection() {
    const size_t fill = is_free_scalar(1) && !is_free_scalar(2) ? 1 : 2;
    give(0, keeping(fill == 2));
    if (is_free_scalar(fill) && makes_scores()) give(fill, exactly(-INFINITY));
    return {size(3 - fill)};
  }

  Value quantisation(const Op& op) {
    const double scale = std::clamp(std::abs(attribute(op, "scales", 1)), 1e-20, 1e20);
    Value value = input(0);
    if (is_any(op, {"Quantize"})) {
      return {.size = size(0, std::min(1.0, 60 * scale)) / scale,
              .is_probability = value.is_probability};
    }
    value.size *= scale;
    value.centre = attribute(op, "zps");
    return value;
  }

  Value dynamic_quantisation(bool dequantises) {
    const bool by_output = !dequantises && op_->output_count > 0;
    const auto [lowest, highest] =
        range_of(by_output ? graph_.tensor(op_->outputs[0]).dtype : described(0).dtype);
    const double middle = std::round((lowest + highest) / 2), levels = (highest - lowest) / 3.5;
    give(2, {middle - 2, middle + 2});
    if (!dequantises) {
      give(1, around(2 * size(0) / levels));
      return {};
    }
    give(0, {lowest, highest});
    return {.size = levels, .source = input(1).source, .source_is_scale = true};
  }

  void attention(const Op& op, size_t next) {
    if (next > 3) give(4, {std::log(extent(1, -2)), std::log(extent(1, -2)) + 1});
    const bool has_length = attribute(op, "use_kv_length") != 0;
    const size_t needed = next + has_length + (attribute(op, "dropout") > 0 ? 2 : 0);
    if (op.input_count > needed) {
      give(next, described(next).dtype == PLAIT_BOOLEAN ? keeping(true) : kAdditiveMask);
      ++next;
    }
    if (has_length) give(next, exactly(extent(1, -2)));
  }

  // The ops that constrain single inputs and say nothing of their result's size.
  void constrain(const Op& op) {
    if (is_any(op, {"Log", "Sqrt", "Rsqrt", "Reciprocal", "Pow", "Power", "SqrtBackward"})) {
      give(0, around(1));
    } else if (is_any(op, {"ReduceProd"})) {
      give(0, {0.98, 1.02});
    } else if (is_any(op, {"FloorDivide", "Remainder", "Modulo"})) {
      give(1, {1, 5});
    } else if (is_any(op, {"LogSoftmaxBackward"})) {
      give(1, {-4, 0});
    } else if (is_any(op, {"BatchNormInference"})) {
      give(4, around(1));
    } else if (is_any(op, {"BatchNormForwardTraining"})) {
      give(2, around(1));
    } else if (is_any(op, {"BatchNormTrainingBackward", "LayerNormBackward"})) {
      give(3, around(1));
    } else if (is_any(op, {"Gather", "GatherElements", "Scatter", "ScatterElements"})) {
      auto axis = static_cast<int64_t>(attribute(op, "axis"));
      for (size_t i = op.kind[0] == 'G' ? 1 : 2; i < op.input_count; ++i) {
        give(i, {0, extent(0, axis++) - 1});
      }
    } else if (is_any(op, {"Less", "LessEqual", "Greater", "GreaterEqual"})) {
      for (const size_t side : {0, 1}) {
        if (input(side).is_index) give(1 - side, {extent(side, -1) / 2 + 1, extent(side, -1)});
      }
    } else if (std::string_view(op.kind).starts_with("ScaledDotProductAttention")) {
      attention(op, std::string_view(op.kind).ends_with("Backward") ? 6 : 3);
    }
  }

  Value visit(const Op& op) {
    if (moves_values(op)) return input(0);
    if (is_any(op, {"Quantize", "Dequantize"})) return quantisation(op);
    if (is_any(op, {"DynamicDequantize", "DynamicQuantize"})) {
      return dynamic_quantisation(is_any(op, {"DynamicDequantize"}));
    }
    if (is_any(op, {"MatMul"})) return product(extent(0, attribute(op, "transpose_a") ? -2 : -1));
    if (is_any(op, {"Convolution", "ConvTranspose"})) {
      const double weights = std::max<int64_t>(element_count(described(1)), 1);
      return product(weights / std::max(extent(1, 0), extent(1, -1)));
    }
    if (is_any(op, {"Multiply", "Divide"})) return scaling(op.kind[0] == 'D');
    if (is_any(op, {"Add", "Subtract"})) return sum(op);
    if (is_any(op, {"Select"})) return selection();
    if (is_any(op, {"Dropout"})) {
      give(1, exactly(20'240'229));
      give(2, exactly(64));
      give(3, exactly(0.25));
      return input(0);
    }
    constrain(op);
    const bool keeps_size = is_any(op, {"ReLU", "GELU", "SiLU", "BiasAdd", "MaxPool", "Concat"});
    for (size_t i = 0; i < op.input_count; ++i) size(i);
    return {.size = keeps_size ? size(0) : 1,
            .is_index = is_any(op, {"GenIndex"}),
            .is_probability = is_any(op, {"SoftMax", "Exp"}),
            .is_capped = is_any(op, {"Tanh"})};
  }

  const Graph& graph_;
  const Op* op_ = nullptr;
  bool has_indices_ = false;
  std::unordered_map<uint64_t, const Op*> first_reader_;
  std::unordered_map<uint64_t, Value> values_;
  std::unordered_map<uint64_t, Role> roles_;
};

}  // namespace

std::unordered_map<uint64_t, Role> deduce_roles(const Graph& graph) { return Deducer(graph).run(); }

}  // namespace plait::cli
