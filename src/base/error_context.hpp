// Says where an error happened.
#pragma once

#include "base/error.hpp"

namespace plait {

// Runs `action`, and puts the parts and a colon before the message of any Error that it throws.
template <class Action, class... Parts>
decltype(auto) with_context(const Action& action, const Parts&... parts) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.kind(), parts..., ": ", error.what());
  }
}

}  // namespace plait
