#include "comparison.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <unordered_map>

#include "buffer.hpp"

namespace plait::cli {
namespace {

constexpr double kF32Epsilon = 0x1p-23;

double epsilon_of(std::string_view type) {
  if (type == "bf16" || type == "any") return 0x1p-7;
  return type == "f16" || type == "tf32" ? 0x1p-10 : type == "f32" ? kF32Epsilon : 0;
}

bool is_quantised(plait_dtype dtype) {
  return dtype == PLAIT_F8_E4M3 || dtype == PLAIT_F8_E5M2 ||
         (dtype >= PLAIT_S8 && dtype <= PLAIT_U4);
}

// What an element may be off by, as a share of its size plus its neighbours' RMS, and what the
// whole may be off by, as a share of its norm. Sums of 16-bit values are taken in f32, so there a
// few roundings count; in f32, thousands do.
struct Tolerance {
  explicit Tolerance(const Precision& precision) {
    const double noise = precision.requantised ? 0.02 : 0;
    element = std::max({256 * kF32Epsilon, 8 * precision.epsilon, 8 * noise});
    norm = std::max({64 * kF32Epsilon, 1.5 * precision.epsilon, noise});
    if (precision.epsilon == 0) element = norm = 0;
  }
  double element, norm;
};

// The distance to the next value of a quantised type: the result may round either way.
double level_at(plait_dtype dtype, double value) {
  if (dtype == PLAIT_F8_E4M3) return std::max(std::abs(value) / 8, 0x1p-9);
  if (dtype == PLAIT_F8_E5M2) return std::max(std::abs(value) / 4, 0x1p-16);
  if (dtype == PLAIT_F16) return 0x1p-24;
  return is_real(dtype) ? 0x1p-126 : dtype != PLAIT_BOOLEAN;
}

template <class Number>
double root_mean_square(const Number* values, int64_t count) {
  double sum = 0;
  for (const double value : List(values, count)) sum += std::isfinite(value) ? value * value : 0;
  return std::sqrt(sum / static_cast<double>(count));
}

template <class... Values>
std::string formatted(const char* format, Values... values) {
  char text[200];
  std::snprintf(text, sizeof text, format, values...);
  return text;
}

template <class Number>
Verdict compare_rows(const Number* actual, const Number* expected, const Tensor& tensor,
                     const Tolerance& tolerance) {
  const int64_t count = element_count(tensor);
  const int64_t row = tensor.rank > 0 ? tensor.shape[tensor.rank - 1] : 1;
  const bool exact = tolerance.element == 0,
             scaled = is_real(tensor.dtype) || is_quantised(tensor.dtype);
  const double overall = root_mean_square(expected, count);
  double worst = 0, squared_error = 0;
  int64_t worst_at = 0, differing = 0;
  for (int64_t start = 0; start < count; start += row) {
    const double local = std::max(overall, root_mean_square(expected + start, row));
    for (int64_t i = start; i < start + row; ++i) {
      if (actual[i] == expected[i]) continue;
      const double a = actual[i], e = expected[i], gap = std::abs(a - e);
      if (std::isnan(a) && std::isnan(e)) continue;
      const double allowed = level_at(tensor.dtype, std::max(std::abs(a), std::abs(e))) +
                             (scaled ? tolerance.element * (std::abs(e) + local) : 0);
      const double share = exact || !std::isfinite(gap) ? INFINITY : gap / allowed;
      if (share > worst && (exact || tensor.dtype != PLAIT_BOOLEAN)) worst = share, worst_at = i;
      squared_error += gap * gap;
      ++differing;
    }
  }
  Verdict element = {worst, formatted("element %lld is %.9g, but the reference gives %.9g",
                                      static_cast<long long>(worst_at), 1.0 * actual[worst_at],
                                      1.0 * expected[worst_at])};
  if (worst > 1) return element;
  if (!is_real(tensor.dtype) || is_quantised(tensor.dtype)) {
    // An element rounds the other way about as often as its error is large, in levels.
    const double levels = scaled ? 256 : 1;
    const double allowed = 2 + std::min(tolerance.norm * levels, 0.5) * static_cast<double>(count);
    return {static_cast<double>(differing) / allowed,
            formatted("%lld of %lld elements differ", static_cast<long long>(differing),
                      static_cast<long long>(count))};
  }
  // Few elements do not average out.
  const double error = std::sqrt(squared_error / static_cast<double>(count));
  const double allowed = level_at(tensor.dtype, 0) +
                         overall * (tolerance.norm + 2 * tolerance.element / std::sqrt(count));
  if (error / allowed <= worst) return element;
  return {error / allowed,
          formatted("the RMS error is %.3g, for values of RMS %.3g", error, overall)};
}

template <class Number>
Verdict compare_as(plait_dtype dtype, const Tensor& actual, const Tensor& expected,
                   const Tolerance& tolerance) {
  const Buffer left(dtype, actual.rank, actual.shape), right(dtype, actual.rank, actual.shape);
  copy_tensor(actual, left.tensor());
  copy_tensor(expected, right.tensor());
  return compare_rows(static_cast<const Number*>(left.memory().get()),
                      static_cast<const Number*>(right.memory().get()), actual, tolerance);
}

}  // namespace

std::vector<Precision> output_precisions(const Graph& graph) {
  std::unordered_map<uint64_t, Precision> produced;
  for (const plait_op_desc& op : graph.ops()) {
    Precision upstream;
    for (const uint64_t id : List(op.inputs, op.input_count)) {
      const plait_dtype dtype = graph.tensor(id).dtype;
      const auto found = produced.find(id);
      if (is_real(dtype)) {
        upstream.epsilon =
            std::max({upstream.epsilon, kF32Epsilon, epsilon_of(graph.info().fpmath)});
      }
      if (found == produced.end()) continue;
      upstream.epsilon = std::max(upstream.epsilon, found->second.epsilon);
      upstream.requantised |=
          found->second.requantised || (is_quantised(dtype) && found->second.epsilon > 0);
    }
    for (const uint64_t id : List(op.outputs, op.output_count)) {
      const double own = epsilon_of(plait_dtype_name(graph.tensor(id).dtype));
      produced[id] = {std::max(upstream.epsilon, own), upstream.requantised};
    }
  }
  std::vector<Precision> precisions;
  for (const uint64_t id : graph.outputs()) precisions.push_back(produced[id]);
  return precisions;
}

Verdict compare(const Tensor& actual, const Tensor& expected, const Precision& precision) {
  if (element_count(actual) == 0) return {};
  const Tolerance tolerance(precision);
  return actual.dtype == PLAIT_S64 || actual.dtype == PLAIT_S32
             ? compare_as<int64_t>(PLAIT_S64, actual, expected, tolerance)
             : compare_as<float>(PLAIT_F32, actual, expected, tolerance);
}

}  // namespace plait::cli
