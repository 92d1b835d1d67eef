#include "ir/resize_taps.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"

namespace plait::ir {
namespace {

using Filter = Resize::Filter;

// Positions are rounded to f32 at the same points as in ATen, since that decides what is read.
class Sampler {
 public:
  Sampler(const Resize& op, double scale, int64_t in, int64_t out) : op_(op), in_(in) {
    step_ = scale > 0 ? static_cast<float>(1 / scale) : static_cast<float>(in) / out;
    if (op.align_corners) step_ = out > 1 ? static_cast<float>(in - 1) / (out - 1) : 0;
    if (op.antialias) stretch_ = std::max(step_, 1.0F);
    if (op.filter == Filter::linear) radius_ = 1;
    if (op.filter == Filter::cubic) radius_ = 2;
  }

  // No band is longer.
  int64_t width_bound() const {
    return std::min<double>(2 * std::ceil(radius_ * stretch_) + 2, in_);
  }

  // Sets band `y` of `taps`, whose weights start as zeros.
  void sample(int64_t y, Taps& taps) const {
    const float centre = step_ * (y + 0.5F), corner = step_ * y;
    float* weights = &taps.weights[y * taps.width];
    int64_t first = 0, last = 0;
    if (radius_ == 0) {
      first = last = inside(op_.filter == Filter::nearest ? corner : centre);
      weights[0] = 1;
    } else if (op_.antialias) {  // Taps past the edge are dropped, and the rest renormalised.
      const double reach = static_cast<double>(radius_) * stretch_;
      first = inside(centre - reach + 0.5);
      last = inside(centre + reach - 0.5);
      double total = 0;
      for (int64_t x = first; x <= last; ++x) {
        total += weights[x - first] = filter((x + 0.5 - centre) / stretch_);
      }
      for (int64_t x = first; x <= last && total != 0; ++x) weights[x - first] /= total;
    } else {  // Taps past the edge read the edge.
      double position = op_.align_corners ? corner : centre - 0.5F;
      if (op_.filter == Filter::linear) position = std::max(position, 0.0);
      const double lowest = std::floor(position) + 1 - radius_;
      first = inside(lowest);
      for (int k = 0; k < 2 * radius_; ++k) {
        last = inside(lowest + k);
        weights[last - first] += filter(lowest + k - position);
      }
    }
    taps.first[y] = first;
    taps.count[y] = last - first + 1;
  }

 private:
  int64_t inside(double position) const { return std::clamp<double>(position, 0, in_ - 1); }

  double filter(double offset) const {
    const double t = std::abs(offset), sharpness = op_.antialias ? -0.5 : -0.75;
    if (t >= radius_) return 0;
    if (op_.filter == Filter::linear) return 1 - t;
    return t < 1 ? (t - 1) * ((sharpness + 2) * t * t - t - 1)
                 : sharpness * (t - 1) * (t - 2) * (t - 2);
  }

  const Resize& op_;
  int64_t in_;
  float step_, stretch_ = 1;
  int radius_ = 0;
};

Taps blank_taps(int64_t size, int64_t width) {
  return {std::vector<int32_t>(size), std::vector<int32_t>(size), std::vector<float>(size * width),
          width};
}

// The adjoint: for each of `sources` elements, the results that read it.
Taps transposed(const Taps& taps, int64_t sources) {
  Taps result = blank_taps(sources, 1);
  for (int64_t x = 0, first = 0, end = 0; x < sources; ++x) {
    while (first < taps.size() && taps.end(first) <= x) ++first;
    while (end < taps.size() && taps.first[end] <= x) ++end;
    result.first[x] = first;
    result.count[x] = end - first;
    result.width = std::max(result.width, end - first);
  }
  result.weights.resize(sources * result.width);
  for (int64_t y = 0; y < taps.size(); ++y) {
    for (int64_t x = taps.first[y]; x < taps.end(y); ++x) {
      result.weights[x * result.width + y - result.first[x]] =
          taps.weights_of(y)[x - taps.first[y]];
    }
  }
  return result;
}

Taps forward_taps(const Resize& op, double scale, int64_t in, int64_t out) {
  const bool ignores_scale = op.align_corners || (op.filter == Filter::linear && !op.antialias);
  if (in == out && (ignores_scale || scale == 0 || scale == 1)) return identity_taps(in);
  const Sampler sampler(op, scale, in, out);
  Taps taps = blank_taps(out, sampler.width_bound());
  for (int64_t y = 0; y < out; ++y) sampler.sample(y, taps);

  const int64_t bound = taps.width;
  taps.width = *std::ranges::max_element(taps.count);
  for (int64_t y = 1; y < out && taps.width < bound; ++y) {
    std::copy_n(&taps.weights[y * bound], taps.width, &taps.weights[y * taps.width]);
  }
  taps.weights.resize(out * taps.width);
  return taps;
}

}  // namespace

double Taps::mean_count() const {
  return std::accumulate(count.begin(), count.end(), 0.0) / static_cast<double>(size());
}

Taps identity_taps(int64_t size) {
  Taps taps{std::vector<int32_t>(size), std::vector<int32_t>(size, 1), std::vector<float>(size, 1)};
  std::iota(taps.first.begin(), taps.first.end(), 0);
  return taps;
}

Taps resize_taps(const Resize& op, int axis, int64_t from, int64_t to) {
  require(from > 0 && to > 0, "cannot resize a spatial axis from size ", from, " to size ", to);
  if (std::max(from, to) > INT32_MAX) {
    fail(ErrorKind::unsupported, "cannot resize an axis of size ", std::max(from, to),
         ": the limit is ", INT32_MAX);
  }
  const double scale = op.scales.empty() ? 0 : op.scales[axis];
  return op.backward ? transposed(forward_taps(op, scale, to, from), to)
                     : forward_taps(op, scale, from, to);
}

}  // namespace plait::ir
