// Writes JSON as it goes, with no document in between.
#pragma once

#include <cmath>

#include "base/text.hpp"

namespace plait::formats {

// With its quotes. Bytes that are not UTF-8 become replacement characters.
std::string json_string(std::string_view value);

class JsonWriter {
 public:
  JsonWriter& open(char bracket) { return raw({&bracket, 1}); }
  JsonWriter& close(char bracket) {
    text_ += bracket;
    return *this;
  }
  JsonWriter& key(std::string_view name) { return put(name).close(':'); }

  JsonWriter& put(std::string_view value) { return raw(json_string(value)); }
  template <class Number>
    requires std::is_arithmetic_v<Number>
  JsonWriter& put(Number value) {
    if constexpr (std::is_same_v<Number, bool>) return raw(value ? "true" : "false");
    return std::isfinite(value) ? raw(plait::text(value)) : put_null();
  }
  JsonWriter& put_null() { return raw("null"); }
  JsonWriter& put_all(const auto& values) {
    open('[');
    for (const auto& value : values) put(value);
    return close(']');
  }

  const std::string& text() const { return text_; }

 private:
  JsonWriter& raw(std::string_view piece) {
    if (!text_.empty() && !std::string_view("{[:").contains(text_.back())) {
      text_ += ',';
    }
    text_ += piece;
    return *this;
  }

  std::string text_;
};

}  // namespace plait::formats
