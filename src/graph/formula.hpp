// An integer expression over named dimensions, such as "max(1, seq - 1) * 64".
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace plait::graph {

using DimensionValues = std::map<std::string, int64_t, std::less<>>;

class Formula {
 public:
  // Throws an Error that quotes `text` and says what is wrong with it.
  explicit Formula(std::string text);

  static bool is_name(std::string_view word);

  const std::string& text() const { return text_; }
  // The dimensions that it mentions, in order, with repeats.
  const std::vector<std::string>& names() const { return names_; }
  bool is_bare_name() const { return code_.size() == 1 && names_.size() == 1; }

  // Throws on overflow or a division by zero.
  int64_t evaluate(const DimensionValues& values) const;

 private:
  enum class Action : uint8_t { number, name, add, sub, mul, div, mod, pow, min, max };
  struct Term {
    Action action;
    int64_t operand = 0;
  };
  class Parser;

  int64_t apply(Action action, int64_t a, int64_t b) const;

  std::string text_;
  std::vector<std::string> names_;
  std::vector<Term> code_;  // Postfix.
};

}  // namespace plait::graph
