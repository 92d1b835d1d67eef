// What every C entry point needs: statuses in place of exceptions, and checked arguments.
#pragma once

#include <plait/plait.h>

#include <span>
#include <string>

#include "base/blob.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "threading/runtime.hpp"

struct plait_runtime {
  std::unique_ptr<plait::threading::Runtime> runtime;
};

namespace plait::api {

// Keeps the message of the exception that is being handled, and gives its status.
plait_status report_current_exception() noexcept;

template <class Body>
plait_status guarded(const Body& body) noexcept {
  try {
    body();
    return PLAIT_OK;
  } catch (...) {
    return report_current_exception();
  }
}

template <class T>
T& deref(T* pointer, const char* what) {
  require(pointer != nullptr, what, " is null");
  return *pointer;
}

// Stores the result of `make` in `*result`, which is zeroed on failure.
template <class Result, class Make>
plait_status produce(Result* result, const Make& make) noexcept {
  return guarded([&] {
    deref(result, "the pointer for the result") = {};
    *result = make();
  });
}

template <class T>
std::span<T> span_of_argument(T* items, size_t count, const char* what) {
  require(items != nullptr || count == 0, what, " is null");
  return {items, count};
}

inline std::string string_of(const char* value, const char* what) { return &deref(value, what); }

// A copy for the caller to release with plait_free, with a terminating zero.
char* export_bytes(std::span<const std::string_view> pieces);
inline char* export_text(std::string_view value) { return export_bytes({&value, 1}); }

// `value` with control characters and broken UTF-8 written as \xNN, so that it is safe to show.
std::string printable(std::string_view value);

// Takes over the duty to release borrowed bytes, so call it before any other check. They are copied
// if they are small or not aligned to `alignment`.
BlobPtr take_bytes(const plait_bytes* bytes, int64_t alignment);

constexpr plait_dtype to_c(DType dtype) { return static_cast<plait_dtype>(dtype) + 1; }
DType from_c(plait_dtype dtype);

threading::Runtime& runtime_of(plait_runtime* runtime);

}  // namespace plait::api
