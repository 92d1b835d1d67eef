// Whole files in and out. Errors name the path.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/blob.hpp"

namespace plait::formats {

// Maps a regular file, and reads anything else, such as a pipe, up to 1 GiB.
BlobPtr read_file(const std::string& path);

// Writes the pieces in order. Whatever fails, `path` holds its old contents or the new ones.
void write_file(const std::string& path, const std::vector<std::string_view>& pieces);

inline std::string_view view_of(const Blob& blob) {
  return {reinterpret_cast<const char*>(blob.data()), static_cast<size_t>(blob.size())};
}

}  // namespace plait::formats
