// The one exception type that Plait throws, and helpers that build its message.
#pragma once

#include <stdexcept>
#include <string>

#include "base/text.hpp"

namespace plait {

enum class ErrorKind {
  invalid_input,  // The caller's graph, file or argument is wrong.
  unsupported,    // Well formed, but Plait or this device cannot do it.
  out_of_memory,
  io,
  runtime,  // A threading runtime, a device or a library failed.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

// Rejects the caller's input, with the parts as the message, unless `ok`.
template <class... Parts>
void require(bool ok, const Parts&... parts) {
  if (!ok) fail(ErrorKind::invalid_input, parts...);
}

}  // namespace plait
