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

// A scatter is turned into a gather, which needs no atomics on the values: the updates of each row
// are chained into a list, and each element of the output then walks its row's list.

constexpr i64 kEndOfList = -1;

template <class Problem>
__forceinline__ void clear_lists(Problem problem) {
  wait_for_previous_kernel();
  if (thread_in_grid() < problem.rows()) problem.heads()[thread_in_grid()] = kEndOfList;
}

template <class Problem>
__forceinline__ void link_updates(Problem problem) {
  wait_for_previous_kernel();
  const Index update = thread_in_grid();
  if (update >= problem.update_count()) return;
  auto* head = reinterpret_cast<u64*>(problem.heads() + problem.targets()[update]);
  problem.links()[update] = atomicExch(head, u64(update));
}

/// Puts each list in the order of the updates, by merging runs of 1, 2, 4...
template <class Problem>
__forceinline__ void sort_lists(Problem problem) {
  wait_for_previous_kernel();
  if (thread_in_grid() >= problem.rows()) return;
  i64* const head = problem.heads() + thread_in_grid();
  i64* const links = problem.links();
  for (i64 run = 1, merges = 2; merges > 1; run *= 2) {
    i64* tail = head;
    merges = 0;
    for (i64 a = *head, b; a != kEndOfList; a = b, ++merges) {
      i64 left_of_a = 0, left_of_b = run;
      for (b = a; left_of_a < run && b != kEndOfList; b = links[b]) ++left_of_a;
      while (left_of_a > 0 || (left_of_b > 0 && b != kEndOfList)) {
        const bool takes_a = left_of_a > 0 && (left_of_b == 0 || b == kEndOfList || a < b);
        const i64 taken = takes_a ? a : b;
        if (takes_a) {
          a = links[a];
          --left_of_a;
        } else {
          b = links[b];
          --left_of_b;
        }
        *tail = taken;
        tail = links + taken;
      }
    }
    *tail = kEndOfList;
  }
}

template <class Problem>
__forceinline__ void apply_updates(Problem problem) {
  using T = typename Problem::T;
  wait_for_previous_kernel();
  const Index element = thread_in_grid();
  Index row = element;
  const Index column = peel(row, problem.columns());
  if (row >= problem.rows()) return;
  const T* updates = problem.updates() + column;
  if constexpr (Problem::kCombines) {
    // An unsorted list's order varies between runs; float64 nearly keeps that out of a float32.
    typename Problem::Total total = widen(problem.input()[element]);
    for (i64 u = problem.heads()[row]; u != kEndOfList; u = problem.links()[u]) {
      total = Problem::combine(total, decltype(total)(widen(updates[u * problem.columns()])));
    }
    problem.output()[element] = narrow<T>(total);
  } else {
    i64 last = kEndOfList;
    for (i64 u = problem.heads()[row]; u != kEndOfList; u = problem.links()[u]) last = max(last, u);
    problem.output()[element] =
        last == kEndOfList ? problem.input()[element] : updates[last * problem.columns()];
  }
}
