// Fourier transforms and Gaussian elimination.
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
