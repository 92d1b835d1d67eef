// The ops that fill their result one element at a time.
#include <algorithm>
#include <array>
#include <numeric>

#include "backends/reference/evaluate.hpp"

namespace plait::reference {

void evaluate(const ir::Literal& op, const Job& job) {
  if (is_real(job.result.dtype)) {
    job.result.write<double>(0, {op.value.real});
  } else {
    job.result.write<int64_t>(0, {op.value.integer});
  }
}

void evaluate(const ir::Iota& /*op*/, const Job& job) {
  std::vector<int64_t> numbers(job.result.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  job.result.write(0, numbers);
}

void evaluate(const ir::Apply& op, const Job& job) {
  const auto has_reals = [](const Tensor& arg) { return is_real(arg.dtype); };
  const bool real = std::ranges::any_of(job.args, has_reals) || !facts_of(op.fn).takes_integers();
  with_number_type(real ? DType::f32 : DType::s64, [&]<class Number>(Number) {
    job.for_each_block([&](int64_t first, int64_t count) {
      const size_t arity = job.args.size();
      std::array<std::vector<Number>, 3> args;
      for (size_t i = 0; i < arity; ++i) args[i] = job.args[i].read<Number>(first, count);
      const auto &b = args[arity / 2], &c = args[arity - 1];
      auto& a = args[0];
      for (int64_t i = 0; i < count; ++i) {
        if constexpr (std::is_integral_v<Number>) {
          a[i] = evaluate_integer(op.fn, a[i], b[i], c[i]);
        } else {
          a[i] = evaluate_real(op.fn, a[i], b[i], c[i]);
        }
      }
      job.result.write(first, a);
    });
  });
}

void evaluate(const ir::Cast& /*op*/, const Job& job) {
  with_number_type(job.args[0].dtype, [&]<class Number>(Number) {
    job.for_each_block([&](int64_t first, int64_t count) {
      job.result.write(first, job.args[0].read<Number>(first, count));
    });
  });
}

void evaluate(const ir::Concat& op, const Job& job) {
  int64_t start = 0;
  for (const Tensor& part : job.args) {
    const int64_t count = part.shape[op.axis];
    evaluate(ir::Cast{}, {{part}, job.result.narrowed(op.axis, start, count), job.runtime});
    start += count;
  }
}

}  // namespace plait::reference
