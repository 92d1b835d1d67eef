#include "graph/formula.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"

namespace plait::graph {

static bool in_word(unsigned char c) { return std::isalnum(c) || c == '_' || c >= 0x80; }

bool Formula::is_name(std::string_view word) {
  return !word.empty() && (word[0] < '0' || word[0] > '9') && std::ranges::all_of(word, in_word);
}

class Formula::Parser {
 public:
  explicit Parser(Formula& formula) : formula_(formula), rest_(formula.text_) {}

  void parse() {
    require(rest_.size() <= kMaxLength, "a formula is longer than the limit of ", kMaxLength,
            " characters");
    sum();
    skip_spaces();
    expect(rest_.empty(), "an operator");
  }

 private:
  static constexpr size_t kMaxLength = 4096;
  static constexpr int kMaxDepth = 64;

  void expect(bool ok, std::string_view what) const {
    require(ok, "formula '", formula_.text_, "': expected ", what, " at character ",
            formula_.text_.size() - rest_.size() + 1);
  }
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }
  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void emit(Action action, int64_t operand = 0) { formula_.code_.push_back({action, operand}); }

  void sum() {
    product();
    for (bool plus = false; (plus = take("+")) || take("-");) {
      product();
      emit(plus ? Action::add : Action::sub);
    }
  }

  void product() {
    for (factor();;) {
      Action action = Action::mul;
      if (take("//") || take("/")) {
        action = Action::div;
      } else if (take("%")) {
        action = Action::mod;
      } else if (!take("*")) {
        return;
      }
      factor();
      emit(action);
    }
  }

  void factor() {
    expect(++depth_ <= kMaxDepth, "less nesting");
    if (take("-")) {
      emit(Action::number, 0);
      factor();
      emit(Action::sub);
    } else if (atom(); take("**")) {
      factor();
      emit(Action::pow);
    }
    --depth_;
  }

  void atom() {
    if (take("(")) {
      sum();
      return expect(take(")"), "')'");
    }
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, in_word));
    expect(!word.empty(), "a number or a name");
    if (!is_name(word)) {
      int64_t number = 0;
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
      expect(error == std::errc() && end == word.data() + word.size(), "a 64-bit integer");
      rest_.remove_prefix(word.size());
      return emit(Action::number, number);
    }
    rest_.remove_prefix(word.size());
    if (take("(")) return call(word);
    emit(Action::name, std::ssize(formula_.names_));
    formula_.names_.emplace_back(word);
  }

  // The capitals are SymPy's, and so PyTorch's.
  void call(std::string_view function) {
    using Function = std::pair<std::string_view, Action>;
    static constexpr Function kFunctions[] = {{"min", Action::min}, {"Min", Action::min},
                                              {"max", Action::max}, {"Max", Action::max},
                                              {"Mod", Action::mod}, {"PythonMod", Action::mod}};
    const auto* found = std::ranges::find(kFunctions, function, &Function::first);
    expect(found != std::end(kFunctions), "min or max before the bracket");
    sum();
    while (take(",")) {
      sum();
      emit(found->second);
    }
    expect(take(")"), "')'");
  }

  Formula& formula_;
  std::string_view rest_;
  int depth_ = 0;
};

Formula::Formula(std::string text) : text_(std::move(text)) { Parser(*this).parse(); }

int64_t Formula::apply(Action action, int64_t a, int64_t b) const {
  int64_t result = 1;
  bool overflow = false;
  switch (action) {
    case Action::add:
      overflow = __builtin_add_overflow(a, b, &result);
      break;
    case Action::sub:
      overflow = __builtin_sub_overflow(a, b, &result);
      break;
    case Action::mul:
      overflow = __builtin_mul_overflow(a, b, &result);
      break;
    case Action::pow:
      require(b >= 0 && b < 64, "formula '", text_, "' has an exponent of ", b);
      while (b-- > 0) overflow |= __builtin_mul_overflow(result, a, &result);
      break;
    case Action::div:
    case Action::mod: {
      require(b != 0, "formula '", text_, "' divides by zero");
      overflow = a == INT64_MIN && b == -1;
      if (overflow) break;
      const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
      result = action == Action::div ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
      break;
    }
    default:
      result = action == Action::min ? std::min(a, b) : std::max(a, b);
  }
  require(!overflow, "formula '", text_, "' overflows");
  return result;
}

int64_t Formula::evaluate(const DimensionValues& values) const {
  if (is_bare_name()) return values.at(names_[0]);
  std::vector<int64_t> stack;
  stack.reserve(code_.size());
  for (const auto [action, operand] : code_) {
    if (action == Action::number || action == Action::name) {
      stack.push_back(action == Action::number ? operand : values.at(names_[operand]));
      continue;
    }
    const int64_t right = stack.back();
    stack.pop_back();
    stack.back() = apply(action, stack.back(), right);
  }
  return stack.back();
}

}  // namespace plait::graph
