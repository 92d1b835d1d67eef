// The ops that work on one line of their argument at a time.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/evaluate.hpp"
#include "base/error.hpp"

namespace plait::reference {
namespace {

// The lines of a tensor along `axes`, in the row-major order of the other axes.
struct Lines {
  Lines(const Tensor& tensor, AxisSet axes) : view(tensor.with_last(axes)) {
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      (contains(axes, axis) ? length : count) *= tensor.shape[axis];
    }
  }
  template <class Number>
  std::vector<Number> read(int64_t line) const {
    return view.read<Number>(line * length, length);
  }

  Tensor view;
  int64_t count = 1, length = 1;
};

// Each line of the result is what change(numbers, line) leaves of that line of the first argument.
template <class Number, class Change>
void map_lines(const Job& job, AxisSet axes, const Change& change) {
  const Lines from(job.args[0], axes), to(job.result, axes);
  job.for_each(to.count, [&](int64_t line) {
    std::vector<Number> numbers = from.read<Number>(line);
    change(numbers, line);
    to.view.write(line * to.length, numbers);
  });
}

double combine(Fn fn, double a, double b) { return evaluate_real(fn, a, b); }
int64_t combine(Fn fn, int64_t a, int64_t b) { return evaluate_integer(fn, a, b); }

template <class Number>
Number fold(Fn fn, const std::vector<Number>& numbers) {
  return std::accumulate(numbers.begin() + 1, numbers.end(), numbers[0],
                         [&](Number a, Number b) { return combine(fn, a, b); });
}

// Replaces each number by exp(number - peak), and returns their sum.
double exponentiate(std::vector<double>& numbers, double peak) {
  for (double& number : numbers) number = std::exp(number - peak);
  return fold(Fn::add, numbers);
}

std::vector<int64_t> read_indices(const Lines& indices, int64_t line, int64_t extent) {
  std::vector<int64_t> numbers = indices.read<int64_t>(line);
  for (int64_t& index : numbers) {
    require(index >= -extent && index < extent, "index ", index,
            " is out of range for an axis of extent ", extent);
    if (index < 0) index += extent;
  }
  return numbers;
}

}  // namespace

void evaluate(const ir::Reduce& op, const Job& job) {
  with_number_type(job.args[0].dtype, [&]<class Number>(Number) {
    map_lines<Number>(job, op.axes, [&](std::vector<Number>& numbers, int64_t) {
      numbers = {fold(op.fn, numbers)};
    });
  });
}

void evaluate(const ir::CumSum& op, const Job& job) {
  with_number_type(job.args[0].dtype, [&]<class Number>(Number) {
    map_lines<Number>(job, axis_bit(op.axis), [&](std::vector<Number>& numbers, int64_t) {
      std::partial_sum(numbers.begin(), numbers.end(), numbers.begin(),
                       [](Number a, Number b) { return combine(Fn::add, a, b); });
    });
  });
}

void evaluate(const ir::Softmax& op, const Job& job) {
  map_lines<double>(job, axis_bit(op.axis), [&](std::vector<double>& numbers, int64_t) {
    const double peak = fold(Fn::max, numbers);
    const double sum = exponentiate(numbers, peak);
    for (double& number : numbers) number = op.inf_as_zero && peak == -HUGE_VAL ? 0 : number / sum;
  });
}

void evaluate(const ir::LogSumExp& op, const Job& job) {
  map_lines<double>(job, axis_bit(op.axis), [&](std::vector<double>& numbers, int64_t) {
    const double peak = numbers.empty() ? -HUGE_VAL : fold(Fn::max, numbers);
    if (peak == -HUGE_VAL) {
      numbers = {op.inf_as_zero ? 0 : peak};
    } else {
      numbers = {peak + std::log(exponentiate(numbers, peak))};
    }
  });
}

void evaluate(const ir::Gather& op, const Job& job) {
  const AxisSet axes = axis_bit(op.axis);
  const Lines data(job.args[0], axes), indices(job.args[1], axes), to(job.result, axes);
  with_number_type(job.args[0].dtype, [&]<class Number>(Number) {
    job.for_each(to.count, [&](int64_t line) {
      std::vector<Number> numbers;
      for (const int64_t index : read_indices(indices, line, data.length)) {
        numbers.push_back(data.view.read<Number>(line * data.length + index, 1)[0]);
      }
      to.view.write(line * to.length, numbers);
    });
  });
}

void evaluate(const ir::Scatter& op, const Job& job) {
  const AxisSet axes = axis_bit(op.axis);
  const Lines indices(job.args[1], axes), updates(job.args[2], axes);
  with_number_type(job.args[0].dtype, [&]<class Number>(Number) {
    map_lines<Number>(job, axes, [&](std::vector<Number>& numbers, int64_t line) {
      const std::vector<int64_t> places = read_indices(indices, line, std::ssize(numbers));
      const std::vector<Number> values = updates.read<Number>(line);
      for (size_t i = 0; i < places.size(); ++i) {
        Number& number = numbers[places[i]];
        number = op.accumulate ? combine(Fn::add, number, values[i]) : values[i];
      }
    });
  });
}

}  // namespace plait::reference
