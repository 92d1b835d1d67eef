#include "artifact/artifact.hpp"

#include <plait/plait.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>

#include "artifact/graph_encoding.hpp"
#include "base/error_context.hpp"
#include "formats/file.hpp"

namespace plait::artifact {
namespace {

constexpr std::string_view kMagic = PLAIT_ARTIFACT_MAGIC;
constexpr uint64_t kVersion = 1;
constexpr int64_t kHeaderBytes = 32, kChecksumBytes = 8;
constexpr int64_t kChecksumBlock = 1 << 20;

void describe(const Artifact& artifact, const EncodedStructure& structure, Writer& out) {
  out.put_unsigned(artifact.options.size());
  for (const auto& [name, value] : artifact.options) {
    out.put_string(name);
    out.put_string(value);
  }
  out.put_unsigned(artifact.values.has_value());
  if (artifact.values) out.put_dims(*artifact.values);
  out.put_string(artifact.target);
  for (const int64_t bytes :
       {artifact.scratchpad_bytes, artifact.arena_bytes, artifact.slot_bytes}) {
    out.put_signed(bytes);
  }
  out.put_string(artifact.device_code);
  out.put_unsigned(structure.data.size());
  for (const BlobPtr& data : structure.data) out.put_unsigned(data->size());
  encode_graph(artifact.source, structure, out);
}

// The data follows the description, in order, each part at the next multiple of a cache line.
Artifact parse_description(Reader& in, const BlobPtr& contents, int64_t offset) {
  Artifact artifact;
  for (size_t count = in.get_count(); count > 0; --count) {
    const std::string_view name = in.get_string();
    artifact.options.emplace_back(name, in.get_string());
  }
  if (in.get_unsigned() != 0) artifact.values = in.get_dims();
  artifact.target = in.get_string();
  for (int64_t* bytes : {&artifact.scratchpad_bytes, &artifact.arena_bytes, &artifact.slot_bytes}) {
    *bytes = in.get_signed();
  }
  artifact.device_code = in.get_string();

  const int64_t end = contents->size() - kChecksumBytes;
  std::vector<BlobPtr> data;
  for (size_t count = in.get_count(); count > 0; --count) {
    offset = round_up(offset, kCacheLine);
    const auto size = static_cast<int64_t>(
        in.get_below(std::max<int64_t>(end - offset + 1, 0), "the size of a tensor's data"));
    const std::byte* start = contents->data() + offset;
    data.push_back(size <= kSmallDataBytes
                       ? copy_blob(start, size)
                       : std::make_shared<Blob>(std::span(start, size), contents));
    offset += size;
  }
  artifact.source = decode_graph(in, data);
  require(in.at_end() && offset == end, "there are bytes that nothing accounts for");
  return artifact;
}

}  // namespace

bool has_magic(const Blob& contents) { return formats::view_of(contents).starts_with(kMagic); }

uint64_t checksum(const std::vector<std::string_view>& pieces, threading::Runtime& runtime) {
  std::vector<int64_t> ends;
  ends.reserve(pieces.size());
  int64_t total = 0;
  for (const std::string_view piece : pieces) ends.push_back(total += std::ssize(piece));
  std::vector<uint64_t> sums(ceil_div(total, kChecksumBlock));
  const auto sum_block = [&](int64_t start) {
    const int64_t stop = std::min(total, start + kChecksumBlock);
    XXH3_state_t state;
    XXH3_64bits_reset(&state);
    for (size_t i = std::ranges::upper_bound(ends, start) - ends.begin(); start < stop; ++i) {
      const int64_t count = std::min(stop, ends[i]) - start;
      XXH3_64bits_update(&state, pieces[i].data() + pieces[i].size() - (ends[i] - start), count);
      start += count;
    }
    return XXH3_64bits_digest(&state);
  };
  // Runs of blocks, so that two threads seldom fault in pages under one page-table lock.
  constexpr int64_t kRun = 4;
  const int64_t runs = ceil_div(std::ssize(sums), kRun);
  std::atomic<int64_t> next = 0;
  const auto work = [&](int /*task*/) {
    for (int64_t first = 0; (first = next.fetch_add(kRun)) < std::ssize(sums);) {
      for (int64_t i = first; i < std::min(first + kRun, std::ssize(sums)); ++i) {
        sums[i] = sum_block(i * kChecksumBlock);
      }
    }
  };
  (runs > 1 ? runtime : threading::sequential()).parallel_for(std::min<int64_t>(runs, 16), work);
  return XXH3_64bits(sums.data(), sums.size() * sizeof(uint64_t));
}

void write(const Artifact& artifact, FunctionRef<void(const std::vector<std::string_view>&)> sink) {
  const EncodedStructure structure = encode_structure(artifact.source);
  Writer description;
  describe(artifact, structure, description);

  static constexpr char kPadding[kCacheLine] = {};
  std::vector<std::string_view> pieces = {"", description.bytes};
  int64_t size = kHeaderBytes + std::ssize(description.bytes);
  for (const BlobPtr& data : structure.data) {
    pieces.emplace_back(kPadding, round_up(size, kCacheLine) - size);
    pieces.push_back(formats::view_of(*data));
    size = round_up(size, kCacheLine) + data->size();
  }
  Writer header{std::string(kMagic)}, trailer;
  header.put_fixed(kVersion);
  header.put_fixed<uint64_t>(size + kChecksumBytes);
  header.put_fixed<uint64_t>(description.bytes.size());
  pieces[0] = header.bytes;
  trailer.put_fixed(checksum(pieces, threading::sequential()));
  pieces.emplace_back(trailer.bytes);
  sink(pieces);
}

Artifact read(const BlobPtr& contents, threading::Runtime& runtime) {
  const std::string_view bytes = formats::view_of(*contents);
  require(kMagic.starts_with(bytes.substr(0, kMagic.size())), "not a Plait artifact");
  require(std::ssize(bytes) >= kHeaderBytes + kChecksumBytes, "the artifact is cut off after ",
          bytes.size(), " bytes");
  Reader header(bytes.substr(kMagic.size()));
  const auto version = header.get_fixed<uint64_t>(), size = header.get_fixed<uint64_t>();
  require(version > 0, "the artifact is damaged: its format version is 0");
  if (version > kVersion) {
    fail(ErrorKind::unsupported, "the artifact has format version ", version,
         ", which is newer than this Plait reads (version ", kVersion, ")");
  }
  require(size == bytes.size(), "the artifact is ", size > bytes.size() ? "cut off" : "damaged",
          ": it has ", bytes.size(), " bytes, but its header gives ", size);
  const std::string_view body = bytes.substr(0, size - kChecksumBytes);
  require(checksum({body}, runtime) == Reader(bytes.substr(body.size())).get_fixed<uint64_t>(),
          "the artifact is damaged: its checksum does not match");
  return with_context(
      [&] {
        const auto length = header.get_fixed<uint64_t>();
        require(length <= body.size() - kHeaderBytes, "its description is longer than the file");
        Reader in(body.substr(kHeaderBytes, length));
        return parse_description(in, contents, kHeaderBytes + static_cast<int64_t>(length));
      },
      "the artifact is malformed");
}

}  // namespace plait::artifact
