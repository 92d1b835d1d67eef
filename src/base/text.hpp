// Joins values into a string, without the compile-time cost of <format> in every file.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

inline void append_text(std::string& out, std::string_view part) { out += part; }
void append_text(std::string& out, double part);
void append_text(std::string& out, const std::vector<int64_t>& part);  // As "[2, 3]".
template <std::integral Integer>
void append_text(std::string& out, Integer part) {
  out += std::to_string(part);
}

// Other types join in by declaring an append_text in their own namespace.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

}  // namespace plait
