// Resize, as a sparse matrix applied along each spatial axis in turn. Coordinates are f32, as they
// are in ATen: their rounding decides which pixels are read.
#include <algorithm>
#include <cmath>

#include "backends/reference/evaluate.hpp"

namespace plait::reference {
namespace {

using Filter = ir::Resize::Filter;

struct Weight {
  int64_t x, y;
  double value;
};

double filter_at(Filter filter, bool antialias, double distance) {
  const double t = std::abs(distance), a = antialias ? -0.5 : -0.75;
  if (filter == Filter::linear) return std::max(1 - t, 0.0);
  if (t < 1) return ((a + 2) * t - (a + 3)) * t * t + 1;
  return t < 2 ? (((t - 5) * t + 8) * t - 4) * a : 0;
}

std::vector<Weight> weights_of(const ir::Resize& op, double scale, int64_t in, int64_t out) {
  float step = scale > 0 ? static_cast<float>(1 / scale) : static_cast<float>(in) / out;
  if (op.align_corners) step = out > 1 ? static_cast<float>(in - 1) / (out - 1) : 0;
  const int radius = op.filter == Filter::cubic ? 2 : 1;
  std::vector<Weight> weights;
  for (int64_t y = 0; y < out; ++y) {
    const float centre = step * (y + 0.5F);
    const auto add = [&](int64_t x, double value) {
      weights.push_back({std::clamp<int64_t>(x, 0, in - 1), y, value});
    };
    if (op.filter == Filter::nearest || op.filter == Filter::nearest_exact) {
      add(static_cast<int64_t>(op.filter == Filter::nearest ? step * y : centre), 1.0);
    } else if (op.antialias) {
      const double width = std::max(step, 1.0F);
      const int64_t first = std::max<int64_t>(std::floor(centre - radius * width + 0.5), 0);
      const int64_t last = std::min<int64_t>(std::floor(centre + radius * width + 0.5), in);
      const auto at = [&](int64_t x) {
        return filter_at(op.filter, true, (x + 0.5 - centre) / width);
      };
      double total = 0;
      for (int64_t x = first; x < last; ++x) total += at(x);
      for (int64_t x = first; x < last; ++x) add(x, total == 0 ? 0 : at(x) / total);
    } else if (op.filter == Filter::linear && in == out) {
      add(y, 1);
    } else {
      double source = op.align_corners ? step * y : centre - 0.5F;
      if (op.filter == Filter::linear) source = std::max(source, 0.0);
      const int64_t left = std::floor(source);
      for (int64_t x = left + 1 - radius; x <= left + radius; ++x) {
        add(x, filter_at(op.filter, false, x - source));
      }
    }
  }
  return weights;
}

}  // namespace

void evaluate(const ir::Resize& op, const Job& job) {
  const Tensor &from = job.args[0], &to = job.result;
  const Dims &x = (op.backward ? to : from).shape, &y = (op.backward ? from : to).shape;
  std::vector<std::vector<Weight>> weights;
  for (size_t axis = 2; axis < x.size(); ++axis) {
    weights.push_back(
        weights_of(op, op.scales.empty() ? 0 : op.scales[axis - 2], x[axis], y[axis]));
  }
  const int64_t planes = x[0] * x[1];
  job.for_each(planes, [&](int64_t plane) {
    int64_t outer = from.size() / planes, inner = 1;
    std::vector<double> in = from.read<double>(plane * outer, outer);
    for (size_t axis = x.size() - 1; axis >= 2; --axis) {
      outer /= from.shape[axis];
      std::vector<double> out(outer * to.shape[axis] * inner);
      for (int64_t i = 0; i < outer; ++i) {
        for (const Weight& weight : weights[axis - 2]) {
          const int64_t source = i * from.shape[axis] + (op.backward ? weight.y : weight.x);
          const int64_t target = i * to.shape[axis] + (op.backward ? weight.x : weight.y);
          for (int64_t j = 0; j < inner; ++j) {
            out[target * inner + j] += weight.value * in[source * inner + j];
          }
        }
      }
      in = std::move(out);
      inner *= to.shape[axis];
      if (x.size() == 4 && axis == 3 && op.clamps_between_axes(to.dtype)) {
        for (double& v : in) v = std::clamp(v, lowest_of(to.dtype), highest_of(to.dtype));
      }
    }
    if (!is_real(to.dtype)) std::ranges::for_each(in, [](double& v) { v = std::floor(v + 0.5); });
    to.write(plane * inner, in);
  });
}

}  // namespace plait::reference
