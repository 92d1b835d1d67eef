// Aligned memory, and immutable bytes that graphs and plans share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace plait {

constexpr int64_t kCacheLine = 64;

struct FreeAligned {
  void operator()(std::byte* data) const;
};
using AlignedBytes = std::unique_ptr<std::byte[], FreeAligned>;

// Uninitialised and aligned to a cache line. Throws an out-of-memory Error that gives the size.
AlignedBytes allocate_aligned(int64_t bytes);

class Blob {
 public:
  // `owner` keeps `bytes` alive; it is null where the caller promises to do so.
  Blob(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  const std::byte* data() const { return bytes_.data(); }
  int64_t size() const { return static_cast<int64_t>(bytes_.size()); }
  // Never reused in this process, unlike an address, so it can stand for the blob in a key.
  uint64_t identity() const { return identity_; }

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  uint64_t identity_;
};
using BlobPtr = std::shared_ptr<const Blob>;

BlobPtr adopt_blob(AlignedBytes data, int64_t bytes);
BlobPtr copy_blob(const void* data, int64_t bytes);

}  // namespace plait
