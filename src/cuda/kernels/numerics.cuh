// Fourier transforms, plain matmuls and Gaussian elimination.
#pragma once

#include "rows.cuh"

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};

/// Stockham's passes over rows in shared memory, a thread for each result. A pass splits each of
/// `kStride` interleaved transforms into `kRadix` shorter ones. Returns where the results are.
template <int kLength, int kElements, int kStride, class T>
__forceinline__ const Complex<T>* fourier_passes(const Complex<T>*, Complex<T>* x, Complex<T>*) {
  return x;
}

template <int kLength, int kElements, int kStride, class T, int kRadix, int... kLater>
__forceinline__ const Complex<T>* fourier_passes(const Complex<T>* roots, Complex<T>* x,
                                                 Complex<T>* y) {
  constexpr unsigned kApart = kLength / kRadix;
  for (unsigned i = threadIdx.x; i < kElements; i += blockDim.x) {
    const unsigned at = i % kLength, k = at / kStride % kRadix;
    const unsigned first = at / (kStride * kRadix) * kStride;
    const Complex<T>* terms = x + (i - at + first + at % kStride);
    Complex<T> sum = terms[0];
#pragma unroll
    for (unsigned j = 1; j < kRadix; ++j) {
      const Complex<T> term = terms[j * kApart], root = roots[j * k % kRadix * kApart];
      sum = {sum.re + term.re * root.re - term.im * root.im,
             sum.im + term.re * root.im + term.im * root.re};
    }
    const Complex<T> turn = roots[first * k];
    y[i] = {sum.re * turn.re - sum.im * turn.im, sum.re * turn.im + sum.im * turn.re};
  }
  __syncthreads();
  return fourier_passes<kLength, kElements, kStride * kRadix, T, kLater...>(roots, y, x);
}

template <int... kRadices>
struct Radices {};

/// A block transforms `kRows` rows.
template <class Problem, int... kRadices>
__forceinline__ void fourier(Problem problem, Radices<kRadices...>) {
  using T = typename Problem::T;
  constexpr int kLength = Problem::kLength, kElements = Problem::kRows * kLength;
  __shared__ Complex<T> roots[kLength], data[kElements], spare[kElements];
  for (int i = threadIdx.x; i < kLength; i += blockDim.x) {
    const T half_turns = T(Problem::kInverse ? 2 * i : -2 * i) / kLength;
    if constexpr (kSame<T, f32>) sincospif(half_turns, &roots[i].im, &roots[i].re);
    if constexpr (kSame<T, f64>) sincospi(half_turns, &roots[i].im, &roots[i].re);
  }
  wait_for_previous_kernel();
  const Index first_row = Index(blockIdx.x) * Problem::kRows, rows = problem.rows();
  const T* x = problem.input() + first_row * kLength;
  for (int i = threadIdx.x; i < kElements; i += blockDim.x) {
    const bool exists = first_row + i / kLength < rows;
    data[i] = {exists ? x[i] : 0, exists && Problem::kIsComplex ? x[rows * kLength + i] : 0};
  }
  __syncthreads();
  const Complex<T>* spectrum =
      fourier_passes<kLength, kElements, 1, T, kRadices...>(roots, data, spare);
  for (int i = threadIdx.x; i < kElements; i += blockDim.x) {
    const Index row = first_row + i / kLength, bin = i % kLength;
    if (row >= rows || bin >= problem.bins()) continue;
    problem.output()[row * problem.bins() + bin] = spectrum[i].re;
    problem.output()[(rows + row) * problem.bins() + bin] = spectrum[i].im;
  }
}

/// A matmul of a type that tensor cores do not take, or pairwise distances. A block of 16 by 16
/// threads takes 64 rows by 64 columns.
template <class Problem, class Left, class Right, class Epilogue>
__forceinline__ void plain_matmul(Problem problem, Left a, Right b, Epilogue epilogue) {
  using T = typename Problem::T;
  constexpr int kEdge = 64, kSide = 16, kEach = kEdge / kSide;
  __shared__ T left[kSide][kEdge + 1], right[kSide][kEdge + 1];
  wait_for_previous_kernel();
  const int x = threadIdx.x % kSide, y = threadIdx.x / kSide;
  Index matrix = blockIdx.x;
  const Index first_column = peel(matrix, ceil_div(b.lines(), kEdge)) * kEdge;
  const Index first_row = peel(matrix, ceil_div(a.lines(), kEdge)) * kEdge;
  // A line is a row of the left matrix, or a column of the right. Lanes go the way that is dense.
  const auto place_in_tile = [&](bool is_dense_along_k, int i) {
    return is_dense_along_k ? Vec<int, 2>{x, y + i * kSide} : Vec<int, 2>{y, x + i * kSide};
  };
  const auto fetch = [&](auto operand, Index first_line, Index first_k) {
    return each_lane<kEach>([&](int i) {
      const auto place = place_in_tile(operand.kIsDenseAlongK, i);
      const Index k = first_k + place[0], line = first_line + place[1];
      if (k >= problem.k_size() || line >= operand.lines()) return T(0);
      return operand
          .data()[operand.start(matrix) + line * operand.line_stride() + k * operand.k_stride()];
    });
  };
  T sums[kEach][kEach] = {};
  auto next_left = fetch(a, first_row, 0), next_right = fetch(b, first_column, 0);
  for (Index first_k = 0; first_k < problem.k_size(); first_k += kSide) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const auto of_left = place_in_tile(Left::kIsDenseAlongK, i);
      const auto of_right = place_in_tile(Right::kIsDenseAlongK, i);
      left[of_left[0]][of_left[1]] = next_left[i];
      right[of_right[0]][of_right[1]] = next_right[i];
    }
    __syncthreads();
    next_left = fetch(a, first_row, first_k + kSide);
    next_right = fetch(b, first_column, first_k + kSide);
#pragma unroll
    for (int k = 0; k < kSide; ++k) {
#pragma unroll
      for (int at = 0; at < kEach * kEach; ++at) {
        const int r = at / kEach, c = at % kEach;
        T p = left[k][y + r * kSide], q = right[k][x + c * kSide];
        if constexpr (Problem::kSquaresDifferences) p = q = p - q;
        sums[r][c] = op::add(sums[r][c], op::multiply(p, q));
      }
    }
  }
#pragma unroll
  for (int at = 0; at < kEach * kEach; ++at) {
    const int r = at / kEach, c = at % kEach;
    const Index row = first_row + y + r * kSide, column = first_column + x + c * kSide;
    if (row < a.lines() && column < b.lines())
      epilogue.write(epilogue.fetch(matrix * a.lines() + row, column), Vec<T, 1>{sums[r][c]});
  }
}

/// As ir/elimination.h does it, with a block for each matrix.
template <class Problem>
__forceinline__ void eliminate(Problem problem) {
  constexpr int kThreads = Problem::kThreads;
  constexpr bool kInverts = Problem::kInverts;
  wait_for_previous_kernel();
  const Index n = problem.n(), start = blockIdx.x * n * n;
  f64* const matrix = problem.matrices() + start;
  f64* const factors = problem.factors() + blockIdx.x * n;
  i64* const pivots = problem.pivots() + blockIdx.x * n;
  for (Index i = threadIdx.x; i < n * n; i += kThreads) matrix[i] = problem.input()[start + i];
  f64 product = 1;
  for (Index k = 0; k < n; ++k) {
    __syncthreads();
    // The bits of a magnitude ascend as it does, with NaN last.
    const auto size_at = [&](Index i) { return bit_cast<u64>(fabs(matrix[i * n + k])); };
    u64 largest = 0;
    Index best = n;
    for (Index i = k + threadIdx.x; i < n; i += kThreads) {
      if (best < n && size_at(i) <= largest) continue;
      largest = size_at(i);
      best = i;
    }
    if (largest != combine_in_team<kThreads>(largest, [](u64 a, u64 b) { return max(a, b); }))
      best = n;
    best = combine_in_team<kThreads>(best, [](Index a, Index b) { return min(a, b); });
    const f64 pivot = matrix[best * n + k];
    for (Index i = threadIdx.x; i < n; i += kThreads)
      factors[i] = matrix[(i == best ? k : i) * n + k];
    if (threadIdx.x == 0) pivots[k] = best;
    product *= best == k ? pivot : -pivot;
    __syncthreads();
    for (Index j = threadIdx.x; j < n; j += kThreads) {
      const f64 raised = j == k ? 1 : matrix[best * n + j];
      matrix[best * n + j] = matrix[k * n + j];
      matrix[k * n + j] = raised / (!kInverts && pivot == 0 ? 1 : pivot);
    }
    __syncthreads();
    const Index first = kInverts ? 0 : k + 1, edge = n - first;
    for (Index at = threadIdx.x; at < edge * edge; at += kThreads) {
      Index i = at;
      const Index j = first + peel(i, edge);
      i += first;
      if (i != k)
        matrix[i * n + j] = (j == k ? 0 : matrix[i * n + j]) - factors[i] * matrix[k * n + j];
    }
  }
  __syncthreads();
  if constexpr (kInverts) {
    for (Index i = threadIdx.x; i < n; i += kThreads) {
      f64* row = matrix + i * n;
      for (Index k = n; k-- > 0;) {
        const f64 moved = row[k];
        row[k] = row[pivots[k]];
        row[pivots[k]] = moved;
      }
    }
  } else if (threadIdx.x == 0) {
    problem.output()[blockIdx.x] = product;
  }
}
