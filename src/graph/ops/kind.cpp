#include "graph/ops/kind.hpp"

#include <array>
#include <charconv>

namespace plait::graph {
namespace {

template <class Visit>
void for_each_word(std::string_view words, const Visit& visit) {
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    if (!word.empty()) visit(word);
    words.remove_prefix(std::min(word.size() + 1, words.size()));
  }
}

template <class Number>
Number parse_number(std::string_view digits) {
  Number value = 0;
  std::from_chars(digits.begin(), digits.end(), value);
  return value;
}

Attribute parse_default(std::string_view type, std::string_view value) {
  if (type == "bool") return value == "true";
  if (type == "s64") return parse_number<int64_t>(value);
  if (type == "f32") return parse_number<double>(value);
  return std::string(value);
}

AttributeRule parse_rule(std::string_view word) {
  const size_t colon = word.find(':'), mark = word.find_first_of("=?");
  AttributeRule rule{std::string(word.substr(0, colon)),
                     std::string(word.substr(0, mark).substr(colon + 1)), mark == word.npos};
  if (!rule.required && word[mark] == '=') {
    rule.fallback = parse_default(rule.type, word.substr(mark + 1));
  }
  return rule;
}

}  // namespace

OpKind::OpKind(std::string_view name, std::string_view signature, std::string attributes,
               std::string_view meaning, Lowering lower)
    : name(name),
      signature(signature),
      meaning(meaning),
      attributes(std::move(attributes)),
      lower(std::move(lower)) {
  Arity* side = &inputs;
  for_each_word(signature, [&](std::string_view port) {
    if (port == "->") {
      side = &outputs;
      return;
    }
    if (port.contains(":f32")) f32_outputs |= 1U << side->most;
    side->least += port[0] != '[';
    side->most += port.contains("...") ? INT32_MAX : 1;
  });
  for_each_word(this->attributes,
                [&](std::string_view word) { rules.push_back(parse_rule(word)); });
}

std::span<const OpFamily> op_families() {
  // Never destroyed, so that a thread may still be compiling while the process exits.
  static const auto* const families =
      new std::array{unary_ops(),  binary_ops(), matmul_ops(), reduction_ops(), normalization_ops(),
                     window_ops(), resize_ops(), shape_ops(),  indexing_ops(),  quantization_ops()};
  return *families;
}

const OpKind* find_op_kind(std::string_view name) {
  static const auto* const by_name = [] {
    auto* table = new std::unordered_map<std::string_view, const OpKind*>;
    for (const OpFamily& family : op_families()) {
      for (const OpKind& kind : family.kinds) table->emplace(kind.name, &kind);
    }
    return table;
  }();
  const auto found = by_name->find(name);
  return found == by_name->end() ? nullptr : found->second;
}

}  // namespace plait::graph
