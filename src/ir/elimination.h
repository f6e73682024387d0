// Gaussian elimination with partial pivoting, in place on a dense `n` by `n` matrix.
// `subtract(factor, x, y, count)` does `y -= factor * x`, and `before_column` may throw.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace headrace::ir {

/// Swaps row `k` with the one from there on whose column `k` is largest, and returns which that is.
inline int64_t raise_pivot(double* matrix, int64_t n, int64_t k) {
  int64_t best = k;
  for (int64_t i = k + 1; i < n; ++i) {
    const double candidate = matrix[i * n + k];
    if (std::abs(candidate) > std::abs(matrix[best * n + k]) || std::isnan(candidate)) best = i;
  }
  if (best != k) std::swap_ranges(matrix + k * n, matrix + (k + 1) * n, matrix + best * n);
  return best;
}

template <class Subtract, class BeforeColumn>
double determinant_in_place(double* matrix, int64_t n, Subtract subtract,
                            BeforeColumn before_column) {
  double product = 1;
  for (int64_t k = 0; k < n; ++k) {
    before_column();
    const bool swaps = raise_pivot(matrix, n, k) != k;
    const double* row = matrix + k * n;
    product *= swaps ? -row[k] : row[k];
    const double divisor = row[k] == 0 ? 1 : row[k];
    for (int64_t i = k + 1; i < n; ++i)
      subtract(matrix[i * n + k] / divisor, row + k + 1, matrix + i * n + k + 1, n - k - 1);
  }
  return product;
}

/// Gauss-Jordan: the inverse's columns take the place of those that are cleared. `pivots` has room
/// for `n`.
template <class Subtract, class BeforeColumn>
void invert_in_place(double* matrix, int64_t n, int64_t* pivots, Subtract subtract,
                     BeforeColumn before_column) {
  for (int64_t k = 0; k < n; ++k) {
    before_column();
    pivots[k] = raise_pivot(matrix, n, k);
    double* unit_row = matrix + k * n;
    const double pivot = std::exchange(unit_row[k], 1);
    for (int64_t j = 0; j < n; ++j) unit_row[j] /= pivot;
    for (int64_t i = 0; i < n; ++i) {
      if (i == k) continue;
      double* other = matrix + i * n;
      const double factor = other[k];
      subtract(factor, unit_row, other, n);
      other[k] = 0 - factor * unit_row[k];
    }
  }
  // Swapping a matrix's rows swaps its inverse's columns.
  for (int64_t k = n; k-- > 0;) {
    for (int64_t i = 0; i < n && pivots[k] != k; ++i)
      std::swap(matrix[i * n + k], matrix[i * n + pivots[k]]);
  }
}

}  // namespace headrace::ir
