// Measures what the machine can do. Each line of input is "f32", "bf16" or "read BYTES", and the
// reply is operations or bytes a second, on all threads.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "limits.cpp"
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_SPR | HWY_AVX10_2)
#include <hwy/aligned_allocator.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "serve.hpp"

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::CappedTag<float, 16>;

// Enough independent sums to hide the latency. Returns the operations done.
template <bool kPairs>
double Multiply(float* sink) {
  constexpr int kSums = HWY_REGISTERS * 3 / 4, kRounds = 300000;
  const D d;
  hn::Vec<D> sums[kSums];
  HWY_UNROLL(24)
  for (int i = 0; i < kSums; ++i) sums[i] = hn::Set(d, *sink + static_cast<float>(i));
  const auto factor = hn::Set(d, *sink);
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(24)
    for (auto& sum : sums) {
      if constexpr (kPairs) {
        const auto pairs = hn::BitCast(hn::Repartition<hwy::bfloat16_t, D>(), factor);
        auto odd = hn::Zero(d);
        sum = hn::ReorderWidenMulAccumulate(d, pairs, pairs, sum, odd);
        sum = hn::RearrangeToOddPlusEven(sum, odd);
      } else {
        sum = hn::MulAdd(sum, factor, factor);
      }
    }
  }
  HWY_UNROLL(24)
  for (int i = 1; i < kSums; ++i) sums[0] = hn::Add(sums[0], sums[i]);
  *sink = hn::ReduceSum(d, sums[0]);
  return (kPairs ? 4.0 : 2.0) * kSums * kRounds * static_cast<double>(hn::Lanes(d));
}

double MultiplyAdd(bool bf16, float* sink) {
  return bf16 && HWY_NATIVE_DOT_BF16 ? Multiply<true>(sink) : Multiply<false>(sink);
}

// Four streams keep more lines in flight than one.
void Read(const float* data, size_t count, float* sink) {
  const D d;
  hn::Vec<D> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  for (size_t i = 0; i < count / 4; i += hn::Lanes(d)) {
    HWY_UNROLL(4)
    for (size_t s = 0; s < 4; ++s)
      sums[s] = hn::Add(sums[s], hn::Load(d, data + s * (count / 4) + i));
  }
  *sink = hn::ReduceSum(d, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {
namespace {

HWY_EXPORT(MultiplyAdd);
HWY_EXPORT(Read);

double operations_per_second(bool bf16) {
  double rate = 0;
#pragma omp parallel reduction(+ : rate)
  {
    float sink = 0.5f;
    double operations = 0;
    const double seconds =
        seconds_of([&] { operations = HWY_DYNAMIC_DISPATCH(MultiplyAdd)(bf16, &sink); });
    rate += operations / seconds;
  }
  return rate;
}

double bytes_per_second(size_t bytes, int threads) {
  const size_t count = (bytes / 4 / threads / 64 + 1) * 64, passes = 1 + (size_t{8} << 20) / count;
  double rate = 0;
#pragma omp parallel reduction(+ : rate)
  {
    thread_local hwy::AlignedVector<float> data;
    if (data.size() < count) data.resize(count, 1.0f);
    float sink = 0;
    const auto read = [&](size_t times) {
      while (times-- > 0) HWY_DYNAMIC_DISPATCH(Read)(data.data(), count, &sink);
    };
    read(passes);
#pragma omp barrier
    rate += 4.0 * static_cast<double>(count * passes) / seconds_of([&] { read(passes); });
  }
  return rate;
}

void answer(const Json& request) {
  reply(Json::object());
  size_t bytes = 0;
  for (std::string what; std::cin >> what;) {
    reply(what == "read" && std::cin >> bytes ? bytes_per_second(bytes, request.at("threads"))
                                              : operations_per_second(what == "bf16"));
  }
}

}  // namespace
}  // namespace bench

int main() { return bench::guarded(bench::answer); }
#endif
