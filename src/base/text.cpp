#include "base/text.hpp"

#include <charconv>

namespace plait {

void append_text(std::string& out, double part) {
  char digits[32];
  out.append(digits, std::to_chars(digits, std::end(digits), part).ptr);
}

void append_text(std::string& out, const std::vector<int64_t>& part) {
  out += '[';
  for (size_t i = 0; i < part.size(); ++i) out += text(i ? ", " : "", part[i]);
  out += ']';
}

}  // namespace plait
