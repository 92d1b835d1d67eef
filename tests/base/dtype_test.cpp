#include "base/dtype.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "base/scalar_fn.hpp"

using namespace plait;

TEST_CASE("every code of a narrow type survives a round trip") {
  for (const DType dtype : {DType::bf16, DType::f16, DType::f8_e4m3, DType::f8_e5m2}) {
    int mismatches = 0;
    for (uint32_t code = 0; code < 1U << bits_of(dtype); ++code) {
      const double value = load_real(&code, dtype, 0);
      uint32_t stored = 0;
      store_real(&stored, dtype, 0, value);
      mismatches += std::isfinite(value) && stored != code;
    }
    CHECK(mismatches == 0);
  }
}

TEST_CASE("stores round to even, overflow and saturate as documented") {
  CHECK(round_to(DType::bf16, 1 + 0x1p-8) == 1);
  CHECK(round_to(DType::bf16, 1 + 0x3p-8) == 1 + 0x1p-6);
  CHECK(round_to(DType::f16, 65519) == 65504);
  CHECK(std::isinf(round_to(DType::f16, 65520)));
  CHECK(round_to(DType::f8_e4m3, 1e9) == 448);
  CHECK(std::isnan(round_to(DType::f8_e4m3, NAN)));
  CHECK(round_to(DType::s4, -100) == -8);
  CHECK(round_to(DType::u8, 7.9) == 7);
  CHECK(round_to(DType::s32, NAN) == 0);
}

TEST_CASE("philox gives the published words for a zero key and counter") {
  CHECK(philox_word(0, 0, 0) == 0x6627e8d5);
  CHECK(philox_word(0, 0, 3) == 0x9b00dbd8);
}
