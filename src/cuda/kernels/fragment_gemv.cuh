// GEMV with block-quantized weights, on `mma.sync`. A block takes one tile of columns and up to 8
// rows. Its warps split K into *rounds* of four steps, and each stages its own stretch of the rows.
#pragma once

#include "gemv_rows.cuh"
#include "matmul_epilogue.cuh"
#include "weight_fragments.cuh"

template <class Problem, class Rows, class Weights, class Epilogue>
__forceinline__ void fragment_gemv(Problem problem, Rows source, Weights weights,
                                   Epilogue epilogue) {
  using T = typename Weights::T;
  constexpr int kWarps = Problem::kWarps, kRows = Problem::kRows, kSteps = Weights::kSteps;
  constexpr int kRoundSteps = 4, kRoundK = kRoundSteps * kStepK;
  constexpr int kRounds = ceil_div(kSteps, kWarps * kRoundSteps);
  constexpr int kPitch = kRoundK + 8;  // Keeps the rows of a matrix in different banks.
  __shared__ __align__(16) T staged[kWarps][kRows][kPitch];
  __shared__ f32 by_warp[kWarps][kRows][16];

  let_next_kernel_start();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  Index tile = blockIdx.x;
  const Index first_row = peel(tile, ceil_div(problem.rows(), kRows)) * kRows;
  const auto first_step = [&](int round) { return (warp * kRounds + round) * kRoundSteps; };
  const auto load_round = [&](int round) {
    return each_lane<kRoundSteps>(
        [&](int i) { return weights.load_step(tile, min(first_step(round) + i, kSteps - 1)); });
  };
  auto steps = load_round(0);
  if constexpr (kRounds > 1)
    weights.prefetch(tile, first_step(1), min(first_step(kRounds), kSteps));
  const auto prefetched = source.prefetch();
  wait_for_previous_kernel();

  const auto input = source.open(first_row, prefetched);

  const auto load_rows = [&](int round) {
    const int k = min(first_step(round) * kStepK + lane * 8, kSteps * kStepK - 8);
    return each_lane<kRows>([&](int i) { return load<8>(input[i] + k); });
  };
  auto rows = load_rows(0);
  const Index own_row = first_row + threadIdx.x / 16, own_column = tile * 16 + threadIdx.x % 16;
  const bool writes = threadIdx.x < 16 * kRows && threadIdx.x % Epilogue::kWidth == 0 &&
                      own_row < problem.rows() && own_column < Problem::kColumns;
  typename Epilogue::Fetched fetched;
  if (writes) fetched = epilogue.fetch(own_row, own_column);

  f32 sums[2][4] = {};  // Two chains, since each `mma` waits for the one before.
#pragma unroll 2
  for (int round = 0; round < kRounds; ++round) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kRows; ++i) store(&staged[warp][i][lane * 8], rows[i]);
    __syncwarp();
    const auto current = steps;
    if (round + 1 < kRounds) {
      steps = load_round(round + 1);
      rows = load_rows(round + 1);
    }
#pragma unroll
    for (int i = 0; i < 2 * kRoundSteps; ++i) {
      if (kSteps % (kWarps * kRoundSteps) != 0 && first_step(round) + i / 2 >= kSteps) break;
      const Vec<u32, 4> x = load_matrices(&staged[warp][lane % kRows][32 * i + lane / 8 * 8]);
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        TensorCores<T>::multiply(sums[j], Weights::fragment(current[i / 2], i % 2 * 2 + j),
                                 {x[2 * j], x[2 * j + 1]});
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = lane % 4 * 2 + i % 2;
    if (row < kRows) by_warp[warp][row][lane / 4 + i / 2 * 8] = sums[0][i] + sums[1][i];
  }
  __syncthreads();
  if (!writes) return;
  epilogue.write(fetched, each_lane<Epilogue::kWidth>([&](int c) {
                   f32 total = 0;
#pragma unroll
                   for (int i = 0; i < kWarps; ++i)
                     total += by_warp[i][threadIdx.x / 16][threadIdx.x % 16 + c];
                   return total;
                 }));
}
