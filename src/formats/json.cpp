#include "formats/json.hpp"

#include <charconv>
#include <cmath>

#include "base/error.hpp"
#include "formats/json_writer.hpp"

namespace plait::formats {
namespace {

// Empties a value from its leaves up. An empty array or object is destroyed without allocating.
void dismantle(Json& value) {
  if (auto* items = value.get_ptr<Json::array_t*>()) {
    for (Json& item : *items) dismantle(item);
    items->clear();
  } else if (auto* members = value.get_ptr<Json::object_t*>()) {
    for (auto& [name, item] : *members) dismantle(item);
    members->clear();
  }
}

// Builds a document from the parser's events.
class Builder {
 public:
  Builder(std::string_view streamed_key, FunctionRef<void(const Json&)> consume)
      : streamed_key_(streamed_key), consume_(consume) {}
  JsonDocument take() { return std::move(document_); }

  bool null() { return scalar(nullptr); }
  bool boolean(bool value) { return scalar(value); }
  bool number_integer(int64_t value) { return scalar(value); }
  bool number_unsigned(uint64_t value) { return scalar(value); }
  bool number_float(double value, const std::string& /*text*/) { return scalar(value); }
  bool string(std::string& value) {
    std::ranges::replace(value, '\0', '?');  // It would end a name, or a message, in C.
    return scalar(value);
  }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(Json::value_t::object); }
  bool start_array(size_t /*size*/) { return open(Json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    const auto [entry, is_new] = path_.back()->get_ref<Json::object_t&>().emplace(name, nullptr);
    require(is_new, "the key '", name, "' appears twice in one object");
    member_ = &entry->second;
    if (path_.size() == 1) {
      streamed_ = !name.empty() && name == streamed_key_ ? member_ : nullptr;
      values_before_stream_ = values_;
    }
    return true;
  }

  [[noreturn]] bool parse_error(size_t /*position*/, const std::string& /*token*/,
                                const Json::exception& error) {
    constexpr size_t kEnough = 300;
    const std::string_view message = error.what();
    fail(ErrorKind::invalid_input,
         "invalid JSON: ", message.substr(message.find("] ") + 2, kEnough));
  }

 private:
  Json& place() {
    require(++values_ <= kMaxJsonValues, "the JSON passes the limit of ", kMaxJsonValues,
            " values in one op or header");
    if (path_.empty()) return document_.root;
    return path_.back()->is_array() ? path_.back()->emplace_back() : *member_;
  }
  bool scalar(Json value) {
    place() = std::move(value);
    return finish_value();
  }
  bool open(Json::value_t type) {
    require(path_.size() < kMaxJsonDepth, "the JSON is nested past the limit of ", kMaxJsonDepth,
            " levels");
    path_.push_back(&(place() = type));
    return true;
  }
  bool close() {
    path_.pop_back();
    return finish_value();
  }
  bool finish_value() {
    if (path_.size() == 2 && path_[1] == streamed_ && streamed_->is_array()) {
      consume_(streamed_->back());
      dismantle(*streamed_);
      values_ = values_before_stream_;
    }
    return true;
  }

  std::string_view streamed_key_;
  FunctionRef<void(const Json&)> consume_;
  JsonDocument document_;
  std::vector<Json*> path_;
  Json *member_ = nullptr, *streamed_ = nullptr;
  size_t values_ = 0, values_before_stream_ = 0;
};

[[noreturn]] void reject(const Json& value, std::string_view what, std::string_view expected) {
  constexpr size_t kEnough = 60;
  fail(ErrorKind::invalid_input, "'", what, "' must be ", expected, ", but is ",
       value.is_primitive() ? value.dump().substr(0, kEnough) : text("an ", value.type_name()));
}

}  // namespace

JsonDocument::~JsonDocument() { dismantle(root); }

JsonDocument parse_json(std::string_view contents, std::string_view streamed_key,
                        FunctionRef<void(const Json&)> consume) {
  require(contents.size() <= kMaxJsonBytes, "the JSON has ", contents.size(),
          " bytes, past the limit of 1 GiB");
  require(!contents.starts_with("\xFF\xFE") && !contents.starts_with("\xFE\xFF"),
          "the text is UTF-16, but JSON must be saved as UTF-8");
  Builder builder(streamed_key, consume);
  Json::sax_parse(contents.begin(), contents.end(), &builder);
  return builder.take();
}

JsonDocument parse_json(std::string_view contents) {
  return parse_json(contents, "", [](const Json&) {});
}

std::string json_string(std::string_view value) {
  return Json(value).dump(-1, ' ', false, Json::error_handler_t::replace);
}

const Json* find_member(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Json& member(const Json& object, std::string_view key) {
  const Json* found = find_member(object, key);
  require(found != nullptr, "'", key, "' is missing");
  return *found;
}

int64_t as_integer(const Json& value, std::string_view what) {
  if (value.is_number_float()) {
    const auto real = value.get<double>();
    // -2^63 is oneDNN's unknown, after a tool that holds numbers as doubles.
    const bool exact = std::abs(real) < 0x1p53 || real == -0x1p63;
    if (exact && real == std::trunc(real)) return static_cast<int64_t>(real);
  } else if (value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX : value.is_number()) {
    return value.get<int64_t>();
  }
  reject(value, what, "a 64-bit integer");
}

uint64_t as_unsigned(const Json& value, std::string_view what) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  const int64_t integer = as_integer(value, what);
  if (integer < 0) reject(value, what, "zero or more");
  return integer;
}

double as_real(const Json& value, std::string_view what) {
  if (value.is_number()) return value.get<double>();
  if (const auto* word = value.get_ptr<const std::string*>()) {
    double real = 0;
    const auto [end, error] = std::from_chars(word->data(), word->data() + word->size(), real);
    if (error == std::errc() && end == word->data() + word->size()) return real;
  }
  reject(value, what, "a number");
}

bool as_bool(const Json& value, std::string_view what) {
  const auto* word = value.get_ptr<const std::string*>();
  if (value == true || value == 1 || (word && *word == "true")) return true;
  if (value == false || value == 0 || (word && *word == "false")) return false;
  reject(value, what, "true, false, 0 or 1");
}

const std::string& as_string(const Json& value, std::string_view what) {
  if (!value.is_string()) reject(value, what, "a string");
  return value.get_ref<const std::string&>();
}

const Json::array_t& as_array(const Json& value, std::string_view what) {
  if (!value.is_array()) reject(value, what, "an array");
  return value.get_ref<const Json::array_t&>();
}

const Json::object_t& as_object(const Json& value, std::string_view what) {
  if (!value.is_object()) reject(value, what, "an object");
  return value.get_ref<const Json::object_t&>();
}

}  // namespace plait::formats
