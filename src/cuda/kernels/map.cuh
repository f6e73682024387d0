// A formula, as the host generates it, has:
//
//   kWidth                  how many adjacent columns it works on at once; it divides their number
//   Result                  the type that its value is computed in
//   fetch(row, column)      issues its loads, so that a kernel can put other work in their shadow
//   compute(fetched, x)     its value, where `x` is the result of the step's primitive
//   write(fetched, x)       an epilogue's: stores that value in the output
//
// `fetch` is `fetch_by_row`, which takes `kRowWords` registers, and `fetch_by_column`, whose loads
// are the same for every row and can be handed between lanes with `from_lane`.
#pragma once

#include "ops.cuh"

/// What a formula without a primitive gets in place of its result.
struct NoResult {};

template <class Problem, class Epilogue>
__forceinline__ void map(Problem problem, Epilogue epilogue) {
  wait_for_previous_kernel();
  const Index vectors_per_row = problem.columns() / Epilogue::kWidth;
  Index row = thread_in_grid();
  if (row >= problem.rows() * vectors_per_row) return;
  const Index column = peel(row, vectors_per_row) * Epilogue::kWidth;
  epilogue.write(epilogue.fetch(row, column), NoResult{});
}

/// For vectors so narrow that a thread needs `kEach` of them in flight to keep memory busy.
template <class Problem, class Epilogue>
__forceinline__ void unrolled_map(Problem problem, Epilogue epilogue) {
  constexpr int kEach = Problem::kEach;
  wait_for_previous_kernel();
  const Index vectors_per_row = problem.columns() / Epilogue::kWidth, threads = blockDim.x;
  const Index first = Index(blockIdx.x) * threads * kEach + threadIdx.x;
  const Index left = problem.rows() * vectors_per_row - first;
  if (left <= 0) return;
  const auto fetched = each_lane<kEach>([&](int i) {
    Index row = first + (i * threads < left ? i * threads : 0);
    const Index column = peel(row, vectors_per_row) * Epilogue::kWidth;
    return epilogue.fetch(row, column);
  });
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (i * threads < left) epilogue.write(fetched[i], NoResult{});
  }
}

/// For a formula with operands that are dense along its columns, and others along some axis of its
/// rows, as in `transposing_map`. A warp takes two vectors of 16 rows: a whole sector either way.
template <class Problem, class Epilogue>
__forceinline__ void crosswise_map(Problem problem, Epilogue epilogue) {
  constexpr int kRows = 32, kColumns = 8 * Epilogue::kWidth;
  wait_for_previous_kernel();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Index height = problem.dense_rows(), width = problem.columns();
  Index outer = blockIdx.x;
  const Index x = peel(outer, ceil_div(width, kColumns)) * kColumns +
                  (warp % 4 * 2 + lane % 2) * Epilogue::kWidth;
  const Index y = peel(outer, ceil_div(height, kRows)) * kRows + warp / 4 * 16 + lane / 2;
  const Index inner = peel(outer, problem.inner_rows());
  if (x >= width || y >= height) return;
  epilogue.write(epilogue.fetch((outer * height + y) * problem.inner_rows() + inner, x),
                 NoResult{});
}

/// A map's dense output, for a kernel that computes the part of it that it is about to read.
template <class Buffer, class Formula>
struct Produced {
  Buffer buffer;
  Formula formula;

  /// `first` is aligned to `kCount` elements.
  template <int kCount, class T>
  __forceinline__ void compute(const T* first) const {
    constexpr int kWidth = Formula::kWidth;
    const auto fetched = each_lane<kCount / kWidth>([&](int i) {
      Index row = Index(first - buffer.data()) + i * kWidth;
      const Index column = peel(row, buffer.columns());
      return formula.fetch(row, column);
    });
#pragma unroll
    for (int i = 0; i < kCount / kWidth; ++i) formula.write(fetched[i], NoResult{});
  }
};

/// In place of `Produced`, for what is in memory already.
struct NoProducer {};

/// A formula whose operands are dense along some axis of its rows. A block computes a square tile
/// with its lanes along that axis, and then writes it with its lanes along the columns. The rows
/// are `[outer, dense_rows, inner_rows]`.
template <class Problem, class Epilogue>
__forceinline__ void transposing_map(Problem problem, Epilogue epilogue) {
  constexpr int kEdge = 32, kWarps = 4, kEach = kEdge / kWarps;
  __shared__ typename Epilogue::Result tile[kEdge][kEdge + 1];
  wait_for_previous_kernel();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Index height = problem.dense_rows(), width = problem.columns();
  Index outer = blockIdx.x;
  const Index left = peel(outer, ceil_div(width, kEdge)) * kEdge;
  const Index top = peel(outer, ceil_div(height, kEdge)) * kEdge;
  const Index inner = peel(outer, problem.inner_rows());
  const auto row_at = [&](Index y) { return (outer * height + y) * problem.inner_rows() + inner; };

  const Index row = row_at(min(top + lane, height - 1));
  const auto fetched = each_lane<kEach>(
      [&](int i) { return epilogue.fetch(row, min(left + warp + i * kWarps, width - 1)); });
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    tile[warp + i * kWarps][lane] = epilogue.compute(fetched[i], NoResult{})[0];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int y = warp + i * kWarps;
    if (top + y >= height || left + lane >= width) break;
    problem.output()[epilogue.output_row(row_at(top + y)) + left + lane] =
        narrow<typename Problem::T>(tile[lane][y]);
  }
}
