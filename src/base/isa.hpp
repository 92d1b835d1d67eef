// The instruction sets that CPU kernels are compiled for.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace plait {

// Each includes those before it. The baseline is SSE2 on x86-64 and NEON on Arm.
enum class Isa : uint8_t { baseline, avx2, avx512, avx512_bf16 };

std::string_view name_of(Isa isa);
std::optional<Isa> parse_isa(std::string_view name);

// The best that this machine has, capped by the environment variable PLAIT_MAX_ISA.
Isa best_isa();
// From the baseline up to best_isa().
std::vector<Isa> available_isas();

}  // namespace plait
