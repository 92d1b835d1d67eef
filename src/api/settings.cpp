#include "api/settings.hpp"

#include <algorithm>
#include <charconv>

#include "api/boundary.hpp"
#include "api/devices.hpp"
#include "cache/cache.hpp"

namespace plait::api {
namespace {

struct Choice {
  std::string_view name;
  std::array<std::string_view, 5> words;  // The default first.
  void (*apply)(Options& options, int word);
};
constexpr std::array<Choice, Settings::kChoiceCount> kChoices = {{
    {"cache", {"true", "false"}, [](Options&, int) {}},
    {"isa",
     {"best", "baseline", "avx2", "avx512", "avx512_bf16"},
     [](Options& options, int word) {
       if (word > 0) options.isa = std::min(options.isa, static_cast<Isa>(word - 1));
     }},
    {"attention",
     {"automatic", "fused", "decomposed"},
     [](Options& options, int word) { options.attention = static_cast<Options::Attention>(word); }},
    {"fuse", {"true", "false"}, [](Options& options, int word) { options.fuse = word == 0; }},
    {"in_order",
     {"true", "false"},
     [](Options& options, int word) { options.in_order = word == 0; }},
    {"profile",
     {"false", "true"},
     [](Options& options, int word) {
       options.profile = word == 1;
       options.in_order &= !options.profile;
     }},
}};

int parse_nthr(std::string_view value) {
  int nthr = -1;
  const char* end = value.data() + value.size();
  require(std::from_chars(value.data(), value.data() + value.size(), nthr).ptr == end &&
              nthr >= 0 && nthr <= kMaxThreads,
          "option nthr is '", value, "'; expected 0, or 1 to the limit of ", kMaxThreads);
  return nthr;
}

}  // namespace

void Settings::set(std::string_view name, std::string_view value) {
  if (name == "nthr") {
    nthr_ = parse_nthr(value);
    nthr_is_set_ = true;
    return;
  }
  if (name == "device") {
    const std::optional<int> ordinal = cuda_ordinal(value);
    device_ = ordinal ? text("cuda:", *ordinal) : value;
    return;
  }
  const auto* choice = std::ranges::find(kChoices, name, &Choice::name);
  std::string expected;
  if (choice == kChoices.end()) {
    for (const Choice& each : kChoices) expected += text(", ", each.name);
    fail(ErrorKind::invalid_input, "unknown option '", name, "'; expected nthr, device", expected);
  }
  const auto* word = std::ranges::find(choice->words, value);
  if (word == choice->words.end() || value.empty()) {
    for (const std::string_view each : choice->words) {
      expected += text(expected.empty() || each.empty() ? "" : ", ", each);
    }
    fail(ErrorKind::invalid_input, "option ", name, " is '", value, "'; expected ", expected);
  }
  choices_[choice - kChoices.begin()] = word - choice->words.begin();
  is_set_[choice - kChoices.begin()] = true;
}

void Settings::set(const Pairs& pairs) {
  for (const auto& [name, value] : pairs) set(name, value);
}

Settings::Pairs Settings::pairs() const {
  Pairs pairs;
  if (nthr_is_set_ || nthr_ > 0) pairs.emplace_back("nthr", text(nthr_));
  if (!device_.empty()) pairs.emplace_back("device", device_);
  for (size_t i = 0; i < kChoiceCount; ++i) {
    if (is_set_[i]) pairs.emplace_back(kChoices[i].name, kChoices[i].words[choices_[i]]);
  }
  return pairs;
}

void Settings::settle_nthr(plait_runtime* runtime) {
  if (nthr_ == 0) nthr_ = std::clamp(runtime_of(runtime).thread_count(), 1, kMaxThreads);
}

const std::string& Settings::device() const {
  static const std::string* const kDefault = new std::string("cpu");
  return device_.empty() ? *kDefault : device_;
}

bool Settings::uses_cache() const {
  static_assert(kChoices[0].name == "cache");
  return choices_[0] == 0;
}

void Settings::append_to_key(std::string& key) const {
  cache::append_key(key, nthr_);
  key.append(reinterpret_cast<const char*>(choices_.data()), choices_.size());
  key += device();
}

Options Settings::resolve(const graph::Graph& graph) const {
  Options options{.nthr = nthr_, .device = device()};
  for (size_t i = 0; i < kChoiceCount; ++i) kChoices[i].apply(options, choices_[i]);
  options.allow_tf32 = graph.fpmath != graph::FpMath::strict;
  return options;
}

}  // namespace plait::api

using namespace plait::api;

plait_status plait_options_create(plait_options** options) {
  return produce(options, [] { return new plait_options; });
}

plait_status plait_options_set(plait_options* options, const char* name, const char* value) {
  return guarded([&] {
    deref(options, "the options handle")
        .settings.set(&deref(name, "the option's name"), &deref(value, "the option's value"));
  });
}

void plait_options_destroy(plait_options* options) { delete options; }
