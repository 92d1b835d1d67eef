#include "base/isa.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"

namespace plait {
namespace {

constexpr std::string_view kNames[] = {"baseline", "avx2", "avx512", "avx512_bf16"};

Isa detect_isa() {
  const int64_t targets = hwy::SupportedTargets();
  if (targets & (HWY_AVX3_ZEN4 | HWY_AVX3_SPR)) return Isa::avx512_bf16;
  if (targets & HWY_AVX3) return Isa::avx512;
  return targets & HWY_AVX2 ? Isa::avx2 : Isa::baseline;
}

Isa capped(Isa isa) {
  const char* name = std::getenv("PLAIT_MAX_ISA");
  if (!name || !*name) return isa;
  const std::optional<Isa> cap = parse_isa(name);
  require(cap.has_value(), "PLAIT_MAX_ISA is '", name,
          "'; expected baseline, avx2, avx512 or avx512_bf16");
  return std::min(isa, *cap);
}

}  // namespace

std::string_view name_of(Isa isa) { return kNames[static_cast<int>(isa)]; }

std::optional<Isa> parse_isa(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<Isa>(found - kNames);
}

Isa best_isa() {
  static const Isa best = capped(detect_isa());
  return best;
}

std::vector<Isa> available_isas() {
  std::vector<Isa> isas;
  for (int i = 0; i <= static_cast<int>(best_isa()); ++i) isas.push_back(static_cast<Isa>(i));
  return isas;
}

}  // namespace plait
