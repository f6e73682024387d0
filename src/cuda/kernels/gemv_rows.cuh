// The few rows that a GEMV multiplies. A source of them has:
//
//   prefetch(...)           called before `wait_for_previous_kernel`
//   open(first row, ...)    called after it by the whole block; gives the rows, from that one on
#pragma once

#include "rows.cuh"

/// Past the last row, that one is repeated.
template <class T>
struct RowsInMemory {
  const T* first;
  Index stride;
  Index count;

  __forceinline__ const T* operator[](int row) const {
    return first + min(Index(row), count - 1) * stride;
  }
};

template <class Matrix>
struct StoredRows {
  Matrix matrix;

  __forceinline__ int prefetch() const { return 0; }

  __forceinline__ auto open(Index first_row, int /*prefetched*/) const {
    return RowsInMemory<typename Matrix::T>{matrix.input() + first_row * matrix.row_stride(),
                                            matrix.row_stride(), matrix.rows() - first_row};
  }
};

/// Each block does the norm that gives the rows, into its shared memory. That takes less time than
/// a kernel of its own takes to start and end.
template <class Norm, class Prologue, class Gains>
struct NormalizedRows {
  using T = typename Norm::Stored;
  static constexpr int kTeam = Norm::kTeam, kHeld = Norm::kHeld, kWidth = Gains::kWidth;

  Norm norm;
  Prologue prologue;
  Gains gains;

  /// The gains are weights, and the same for every row.
  __forceinline__ auto prefetch() const {
    return each_lane<kHeld>([&](int i) {
      return gains.fetch(0, min(Index((threadIdx.x + i * kTeam) * kWidth), Norm::kSize - kWidth));
    });
  }

  __forceinline__ RowsInMemory<T> open(Index first_row,
                                       const Vec<typename Gains::Fetched, kHeld>& fetched) const {
    __shared__ __align__(16) T normalized[Norm::kRows][Norm::kSize];
#pragma unroll
    for (int row = 0; row < Norm::kRows; ++row) {
      const RowShare<kTeam, kHeld, Prologue> share(prologue, min(first_row + row, norm.rows() - 1),
                                                   Norm::kSize);
      const RowNorm<Norm> row_norm(norm, share);
      share.each_vector([&](int i, Index column, const auto& x) {
        store(&normalized[row][column], gains.compute(fetched[i], row_norm.of(x)));
      });
    }
    __syncthreads();
    return {normalized[0], Norm::kSize, Norm::kRows};
  }
};
