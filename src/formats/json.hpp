// Reads JSON within limits, with errors that name the key.
#pragma once

#include <nlohmann/json.hpp>

#include "base/dims.hpp"
#include "base/function_ref.hpp"

namespace plait::formats {

using Json = nlohmann::json;

constexpr size_t kMaxJsonBytes = size_t{1} << 30;
constexpr size_t kMaxJsonDepth = 64;
constexpr size_t kMaxJsonValues = size_t{1} << 22;  // Held at one time.

// Json's own destructor allocates, and so ends the process when memory has run out. This does not.
struct JsonDocument {
  JsonDocument() = default;
  JsonDocument(JsonDocument&&) = default;
  ~JsonDocument();
  Json root;
};

// Each element of the top-level array `streamed_key` goes to `consume` and is then dropped, so that
// memory does not grow with their number.
JsonDocument parse_json(std::string_view contents, std::string_view streamed_key,
                        FunctionRef<void(const Json&)> consume);
JsonDocument parse_json(std::string_view contents);

// Null if the key is absent or its value is null.
const Json* find_member(const Json& object, std::string_view key);
const Json& member(const Json& object, std::string_view key);

// `what` names the value in errors. Integers are exact, and may be written as 3.0.
int64_t as_integer(const Json& value, std::string_view what);
uint64_t as_unsigned(const Json& value, std::string_view what);
// Also takes "inf", "-inf" and "nan".
double as_real(const Json& value, std::string_view what);
// Also takes 0, 1, "true" and "false".
bool as_bool(const Json& value, std::string_view what);
const std::string& as_string(const Json& value, std::string_view what);
const Json::array_t& as_array(const Json& value, std::string_view what);
const Json::object_t& as_object(const Json& value, std::string_view what);

}  // namespace plait::formats
