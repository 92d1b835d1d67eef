#include <algorithm>

#include "backends/reference/evaluate.hpp"

namespace plait::reference {
namespace {

// Sums a tile of c in registers, which is what lets graphs of real size be checked in seconds.
template <int kRows, int kColumns>
void multiply_add_tile(int64_t n, int64_t k, const double* a, const double* b, double* c) {
  double sums[kRows][kColumns] = {};
  for (int64_t p = 0; p < k; ++p) {
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kColumns; ++j) sums[i][j] += a[i * k + p] * b[p * n + j];
    }
  }
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < kColumns; ++j) c[i * n + j] += sums[i][j];
  }
}

template <int kColumns>
void multiply_add_strip(int64_t m, int64_t n, int64_t k, const double* a, const double* b,
                        double* c) {
  int64_t i = 0;
  for (; i + 2 <= m; i += 2) multiply_add_tile<2, kColumns>(n, k, a + i * k, b, c + i * n);
  if (i < m) multiply_add_tile<1, kColumns>(n, k, a + i * k, b, c + i * n);
}

}  // namespace

void multiply_add(int64_t m, int64_t n, int64_t k, const double* a, const double* b, double* c) {
  if (k == 0) return;
  int64_t j = 0;
  for (; j + 8 <= n; j += 8) multiply_add_strip<8>(m, n, k, a, b + j, c + j);
  for (; j < n; ++j) multiply_add_strip<1>(m, n, k, a, b + j, c + j);
}

void evaluate(const ir::MatMul& /*op*/, const Job& job) {
  constexpr int64_t kBlock = 168;
  const Tensor &a = job.args[0], &b = job.args[1], &c = job.result;
  const size_t row = c.shape.size() - 2, column = row + 1;
  const int64_t rows = c.shape[row], columns = c.shape[column], depth = a.shape[column];
  const int64_t down = ceil_div(rows, kBlock), across = ceil_div(columns, kBlock);
  job.for_each(c.size() / (rows * columns) * down * across, [&](int64_t task) {
    const int64_t batch = task / (down * across);
    const int64_t i = task / across % down * kBlock, m = std::min(kBlock, rows - i);
    const int64_t j = task % across * kBlock, n = std::min(kBlock, columns - j);
    std::vector<double> sums(m * n);
    for (int64_t p = 0; p < depth; p += kBlock) {
      const int64_t k = std::min(kBlock, depth - p);
      const auto left =
          a.narrowed(row, i, m).narrowed(column, p, k).read<double>(batch * m * k, m * k);
      const auto right =
          b.narrowed(row, p, k).narrowed(column, j, n).read<double>(batch * k * n, k * n);
      multiply_add(m, n, k, left.data(), right.data(), sums.data());
    }
    c.narrowed(row, i, m).narrowed(column, j, n).write(batch * m * n, sums);
  });
}

}  // namespace plait::reference
