// A few rows times constant weights. Reading the weights is all the work, so the float units do as
// well as the tensor cores, and float32 is not rounded to TF32. A team of threads takes a column.
#pragma once

#include "product_epilogue.cuh"
#include "rows.cuh"

template <class Problem, class Epilogue>
__forceinline__ void few_rows_product(Problem problem, Epilogue epilogue) {
  using T = typename Problem::T;
  constexpr int kChunk = 16 / sizeof(T), kTeam = Problem::kTeam, kRows = Problem::kRows;
  constexpr int kTurns = ceil_div(Problem::kDepth, kTeam * kChunk), kHeld = kTurns < 6 ? kTurns : 6;
  const int member = threadIdx.x % kTeam;
  const Index line = row_of_team<kTeam>();
  const Index column = Problem::kInFeedingOrder ? column_fed_at<T>(line) : line;
  const bool exists = column < Problem::kColumns;
  const auto depth_at = [&](int turn) { return (turn * kTeam + member) * kChunk; };
  const auto load_weights = [&](int turn) {
    const bool inside = exists && depth_at(turn) < Problem::kDepth;
    return inside ? load<kChunk>(problem.weights() + line * Problem::kPitch + depth_at(turn))
                  : Packed<T, kChunk>{};
  };
  const auto held = each_lane<kHeld>(load_weights);
  wait_for_previous_kernel();

  const bool writes = exists && member < problem.rows();
  typename Epilogue::Fetched fetched;
  if (writes) fetched = epilogue.fetch(member, column);
  f32 sums[kRows] = {};
  const auto add_products = [&](int turn, const Packed<T, kChunk>& weights) {
    if (depth_at(turn) >= Problem::kDepth) return;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const Index start = min(Index(row), problem.rows() - 1) * problem.row_stride();
      const auto x = load<kChunk>(problem.input() + start + depth_at(turn));
#pragma unroll
      for (int i = 0; i < kChunk; ++i) sums[row] += x[i] * weights[i];
    }
  };
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) add_products(turn, held[turn]);
#pragma unroll 4
  for (int turn = kHeld; turn < kTurns; ++turn) add_products(turn, load_weights(turn));

  f32 own = 0;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const f32 sum = combine_in_team<kTeam>(sums[row], [](f32 a, f32 b) { return a + b; });
    if (member == row) own = sum;
  }
  if (writes) epilogue.write(fetched, Vec<f32, 1>{own});
}
