// Convolution and pooling.
#include <algorithm>
#include <cmath>

#include "backends/reference/evaluate.hpp"

namespace plait::reference {
namespace {

Dims spatial(const Tensor& tensor) { return {tensor.shape.begin() + 2, tensor.shape.end()}; }

// Where in a plane of x each tap of each window falls.
struct Taps {
  static constexpr int64_t kPadding = -1, kOverhang = -2;

  Taps(const ir::Window& window, const Dims& kernel, const Dims& x, const Dims& y)
      : x_size(element_count(x)), y_size(element_count(y)), count(element_count(kernel)) {
    if (y_size == 0 || count == 0) return;
    const Dims strides = dense_strides(x);
    Dims output(y.size()), tap(y.size());
    do {
      do {
        int64_t place = 0;
        bool padding = false, overhang = false;
        for (size_t axis = 0; axis < x.size(); ++axis) {
          const int64_t at = output[axis] * window.strides[axis] +
                             tap[axis] * window.dilations[axis] - window.pads_begin[axis];
          padding |= at < 0 || at >= x[axis];
          overhang |= at >= x[axis] + window.pads_end[axis];
          place += at * strides[axis];
        }
        places.push_back(overhang ? kOverhang : padding ? kPadding : place);
      } while (next_index(tap, kernel));
    } while (next_index(output, y));
  }
  std::span<const int64_t> of(int64_t output) const {
    return std::span(places).subspan(output * count, count);
  }

  int64_t x_size, y_size, count;
  std::vector<int64_t> places;
};

// For one image and group, y[outputs, y_size] = w[outputs, depth] patches[depth, y_size].
class Convolution {
 public:
  Convolution(const ir::Conv& op, const Tensor& x, const Tensor& w, const Tensor& y)
      : x_(x),
        w_(w),
        y_(y),
        taps_(op.window, spatial(w), spatial(x), spatial(y)),
        groups_(op.groups),
        inputs_(w.shape[1]),
        outputs_(w.shape[0] / op.groups),
        depth_(inputs_ * taps_.count) {}

  void forward(const Job& job) const {
    job.for_each(x_.shape[0] * groups_, [&](int64_t part) {
      const std::vector<double> x = read_x(part), w = read_w(part % groups_);
      for_each_block([&](const Tensor& y, int64_t first, int64_t count) {
        std::vector<double> patches(depth_ * count), sums(outputs_ * count);
        for_each_tap(first, count, [&](int64_t row, int64_t column, int64_t place) {
          patches[row * count + column] = x[place];
        });
        multiply_add(outputs_, count, depth_, w.data(), patches.data(), sums.data());
        y.write(part * outputs_ * count, sums);
      });
    });
  }

  void backward_data(const Job& job) const {
    job.for_each(x_.shape[0] * groups_, [&](int64_t part) {
      const std::vector<double> w = read_w(part % groups_), dy = read_y(part);
      std::vector<double> dx(inputs_ * taps_.x_size);
      for_each_block([&](const Tensor&, int64_t first, int64_t count) {
        std::vector<double> flipped(count * outputs_), patches(count * depth_);
        for (int64_t i = 0; i < count * outputs_; ++i) {
          flipped[i] = dy[i % outputs_ * taps_.y_size + first + i / outputs_];
        }
        multiply_add(count, depth_, outputs_, flipped.data(), w.data(), patches.data());
        for_each_tap(first, count, [&](int64_t row, int64_t column, int64_t place) {
          dx[place] += patches[column * depth_ + row];
        });
      });
      x_.write(part * std::ssize(dx), dx);
    });
  }

  void backward_weights(const Job& job) const {
    job.for_each(groups_, [&](int64_t group) {
      std::vector<double> dw(outputs_ * depth_);
      for (int64_t part = group; part < x_.shape[0] * groups_; part += groups_) {
        const std::vector<double> x = read_x(part);
        for_each_block([&](const Tensor& y, int64_t first, int64_t count) {
          const auto dy = y.read<double>(part * outputs_ * count, outputs_ * count);
          std::vector<double> patches(count * depth_);
          for_each_tap(first, count, [&](int64_t row, int64_t column, int64_t place) {
            patches[column * depth_ + row] = x[place];
          });
          multiply_add(outputs_, depth_, count, dy.data(), patches.data(), dw.data());
        });
      }
      w_.write(group * std::ssize(dw), dw);
    });
  }

 private:
  static std::vector<double> read_part(const Tensor& tensor, int64_t part, int64_t size) {
    return tensor.read<double>(part * size, size);
  }
  std::vector<double> read_x(int64_t i) const { return read_part(x_, i, inputs_ * taps_.x_size); }
  std::vector<double> read_y(int64_t i) const { return read_part(y_, i, outputs_ * taps_.y_size); }
  std::vector<double> read_w(int64_t i) const { return read_part(w_, i, outputs_ * depth_); }

  // Patches are built for a few rows of y at a time: visit(those rows, first position, count).
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    if (taps_.y_size == 0) return;
    const int64_t rows = y_.shape[2], width = taps_.y_size / rows, step = ceil_div(128, width);
    for (int64_t row = 0; row < rows; row += step) {
      const int64_t count = std::min(step, rows - row);
      visit(y_.narrowed(2, row, count), row * width, count * width);
    }
  }

  // visit(row of the patches, column, place in x) for each tap that falls inside x.
  template <class Visit>
  void for_each_tap(int64_t first, int64_t count, const Visit& visit) const {
    for (int64_t channel = 0; channel < inputs_; ++channel) {
      for (int64_t column = 0; column < count; ++column) {
        int64_t row = channel * taps_.count;
        for (const int64_t place : taps_.of(first + column)) {
          if (place >= 0) visit(row, column, channel * taps_.x_size + place);
          ++row;
        }
      }
    }
  }

  const Tensor &x_, &w_, &y_;
  Taps taps_;
  int64_t groups_, inputs_, outputs_, depth_;
};

// The place of a window's first maximum, where a NaN beats any number; -1 if it holds only padding.
int64_t place_of_maximum(std::span<const int64_t> window, const std::vector<double>& x) {
  int64_t best = -1;
  for (const int64_t place : window) {
    if (place >= 0 && (best < 0 || x[place] > x[best] || std::isnan(x[place]))) best = place;
  }
  return best;
}

}  // namespace

void evaluate(const ir::Conv& op, const Job& job) {
  switch (op.direction) {
    case ir::Conv::Direction::forward:
      return Convolution(op, job.args[0], job.args[1], job.result).forward(job);
    case ir::Conv::Direction::backward_data:
      return Convolution(op, job.result, job.args[1], job.args[0]).backward_data(job);
    case ir::Conv::Direction::backward_weights:
      return Convolution(op, job.args[0], job.result, job.args[1]).backward_weights(job);
  }
}

void evaluate(const ir::Pool& op, const Job& job) {
  const Tensor &from = job.args[0], &to = job.result;
  const Taps taps(op.window, op.kernel, spatial(op.backward ? to : from),
                  spatial(op.backward ? from : to));
  const int64_t from_size = element_count(spatial(from)), to_size = element_count(spatial(to));
  const int64_t least = op.kind == ir::Pool::Kind::average_with_padding ? Taps::kPadding : 0;
  job.for_each(to.shape[0] * to.shape[1], [&](int64_t plane) {
    const auto in = from.read<double>(plane * from_size, from_size);
    std::vector<double> out(to_size);
    if (op.kind == ir::Pool::Kind::max) {
      const auto x = op.backward ? job.args[1].read<double>(plane * to_size, to_size) : in;
      for (int64_t i = 0; i < taps.y_size; ++i) {
        const int64_t best = place_of_maximum(taps.of(i), x);
        if (!op.backward) out[i] = best < 0 ? -HUGE_VAL : x[best];
        if (op.backward && best >= 0) out[best] += in[i];
      }
    } else {
      for (int64_t i = 0; i < taps.y_size; ++i) {
        const double divisor =
            std::ranges::count_if(taps.of(i), [&](int64_t place) { return place >= least; });
        for (const int64_t place : taps.of(i)) {
          if (place >= 0) out[op.backward ? place : i] += in[op.backward ? i : place] / divisor;
        }
      }
    }
    to.write(plane * to_size, out);
  });
}

}  // namespace plait::reference
