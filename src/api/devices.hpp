// From a device's name to the device.
#pragma once

#include "runtime/device.hpp"

namespace plait::api {

// N for "cuda:N", 0 for "cuda", and nothing for "cpu" and "reference". Throws for any other name.
std::optional<int> cuda_ordinal(std::string_view name);

// Throws an Error that says what is missing if the device is not there.
const Device& device_named(std::string_view name);

}  // namespace plait::api
