// The primitives whose result depends on order: running reductions, sorting and scattering.
#pragma once

#include "ops.cuh"

/// A warp for each row.
template <class Problem>
__forceinline__ void scan(Problem problem) {
  using T = typename Problem::T;
  wait_for_previous_kernel();
  const int lane = threadIdx.x % 32;
  const Index row = Index(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  const Index columns = problem.columns();
  if (row >= problem.rows()) return;
  Wide<T> carry = problem.identity();
  for (Index first = 0; first < columns; first += 32) {
    const Index at = row * columns + first + lane;
    Wide<T> x = first + lane < columns ? widen(problem.input()[at]) : problem.identity();
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const Wide<T> before = shuffle(x, lane - distance);
      if (lane >= distance) x = Problem::combine(before, x);
    }
    x = Problem::combine(carry, x);
    if (first + lane < columns) problem.output()[at] = narrow<T>(x);
    carry = shuffle(x, 31);
  }
}

/// One pass of a merge sort of positions: `kWays` sorted runs become one. Each element finds its
/// place by counting, in every other run, those that go before it. The first pass has runs of one.
template <class Problem>
__forceinline__ void merge_runs(Problem problem) {
  wait_for_previous_kernel();
  const Index columns = problem.columns(), run = problem.run();
  Index row = thread_in_grid();
  const Index place = peel(row, columns);
  if (row >= problem.rows()) return;
  const auto position_at = [&](Index i) {
    return run == 1 ? i : Index(problem.order()[row * columns + i]);
  };
  const auto value_at = [&](Index i) {
    return widen(problem.input()[row * columns + position_at(i)]);
  };
  const auto precedes = [](auto a, auto b) {
    return Problem::kDescending ? b < a || (a != a && b == b) : a < b || (b != b && a == a);
  };

  const auto value = value_at(place);
  const Index own_run = place / run, first_run = own_run / Problem::kWays * Problem::kWays;
  Index rank = first_run * run + place % run;
  for (Index other = first_run; other < first_run + Problem::kWays && i64(other) * run < columns;
       ++other) {
    if (other == own_run) continue;
    Index low = other * run, high = low + min(run, columns - low);
    while (low < high) {
      const Index middle = low + (high - low) / 2;
      // Ties go to the earlier run, which keeps the sort stable.
      const bool before =
          other < own_run ? !precedes(value, value_at(middle)) : precedes(value_at(middle), value);
      if (before) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    rank += low - other * run;
  }
  if (rank < problem.kept()) problem.output()[row * problem.kept() + rank] = position_at(place);
}
