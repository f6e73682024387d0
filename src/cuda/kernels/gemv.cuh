// GEMV: a few rows times constant weights. Reading the weights is all the work, so the float units
// do as well as the tensor cores, and float32 is not rounded to TF32.
// A team of threads takes a column, or the pair that the epilogue combines.
#pragma once

#include "gemv_rows.cuh"
#include "matmul_epilogue.cuh"

template <class T, int N>
__forceinline__ void add_dot_product(Sum<T>& sum, const Packed<T, N>& x, const Packed<T, N>& w) {
  if constexpr (kSame<T, u8>) {
    const auto a = bit_cast<Vec<u32, N / 4>>(x), b = bit_cast<Vec<u32, N / 4>>(w);
#pragma unroll
    for (int i = 0; i < N / 4; ++i)
      asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a[i]), "r"(b[i]));
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) sum += x[i] * w[i];
  }
}

template <class Problem, class Rows, class Epilogue>
__forceinline__ void gemv(Problem problem, Rows source, Epilogue epilogue) {
  using T = typename Problem::T;
  constexpr int kChunk = 16 / sizeof(T), kTeam = Problem::kTeam, kRows = Problem::kRows;
  constexpr int kWidth = Epilogue::kWidth, kTurns = ceil_div(Problem::kSizeK, kTeam * kChunk);
  constexpr int kMostHeld = 6 / kWidth;  // Chunks that load while the previous kernel runs.
  constexpr int kHeld = kTurns < kMostHeld ? kTurns : kMostHeld;
  let_next_kernel_start();
  const int member = threadIdx.x % kTeam;
  const Index line = row_of_team<kTeam>() * kWidth;
  const Index column = Problem::kInFeedingOrder ? column_fed_at<T>(line) : line;
  const bool exists = column < Problem::kColumns;
  const auto k_at = [&](int turn) { return (turn * kTeam + member) * kChunk; };
  const auto load_weights = [&](int turn) {
    const bool inside = exists && k_at(turn) < Problem::kSizeK;
    return each_lane<kWidth>([&](int i) {
      const T* chunk = problem.weights() + (line + i) * Problem::kPitch + k_at(turn);
      return bit_cast<Packed<T, kChunk>>(inside ? load_once(chunk) : uint4{});
    });
  };
  const auto held = each_lane<kHeld>(load_weights);
  const auto prefetched = source.prefetch();
  wait_for_previous_kernel();

  const bool writes = exists && member < problem.rows();
  typename Epilogue::Fetched fetched;
  if (writes) fetched = epilogue.fetch(member, column);
  const auto rows = source.open(0, prefetched);
  Sum<T> sums[kRows][kWidth] = {};
  const auto accumulate = [&](int turn, const Vec<Packed<T, kChunk>, kWidth>& weights) {
    if (k_at(turn) >= Problem::kSizeK) return;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const auto x = load<kChunk>(rows[row] + k_at(turn));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) add_dot_product(sums[row][i], x, weights[i]);
    }
  };
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) accumulate(turn, held[turn]);
#pragma unroll 4
  for (int turn = kHeld; turn < kTurns; ++turn) accumulate(turn, load_weights(turn));

  Vec<Sum<T>, kWidth> own = {};
#pragma unroll
  for (int i = 0; i < kRows * kWidth; ++i) {
    const Sum<T> sum = combine_in_team<kTeam>(sums[i / kWidth][i % kWidth],
                                              [](Sum<T> a, Sum<T> b) { return a + b; });
    if (member == i / kWidth) own[i % kWidth] = sum;
  }
  if (writes) epilogue.write(fetched, own);
}
