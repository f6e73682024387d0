// Running reductions, and compaction, which is a running count. A problem is `outer` by `inner`
// dense lines of `length`.
#pragma once

#include "rows.cuh"

/// Where line `line` starts. Its elements are `inner` apart.
template <class Problem>
__forceinline__ Index line_start(const Problem& problem, Index line) {
  const Index within = peel(line, problem.inner());
  return line * problem.length() * problem.inner() + within;
}

/// The running reduction of the positions from `first` up to `end`, after `carry`, by `kWarps`
/// warps that are a whole block unless there is one. Calls `write(position, element, running
/// total)`.
template <int kWarps, int kItems, class T, class Combine, class Read, class Write>
__forceinline__ void scan_stretch(Index first, Index end, T identity, T carry, Combine combine,
                                  Read read, Write write) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % kWarps;
  for (; first < end; first += kWarps * kItems * 32) {
    const Index start = first + warp * kItems * 32 + lane;
    const auto elements = each_lane<kItems>(
        [&](int i) { return start + i * 32 < end ? T(read(start + i * 32)) : identity; });
    auto totals = elements;
    T of_warp = identity;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const T before = shuffle(totals[i], lane - distance);
        if (lane >= distance) totals[i] = combine(before, totals[i]);
      }
      if (i > 0) totals[i] = combine(of_warp, totals[i]);
      of_warp = shuffle(totals[i], 31);
    }
    T before = carry;
    if constexpr (kWarps > 1) {
      __shared__ T of_warps[kWarps];
      __syncthreads();
      if (lane == 0) of_warps[warp] = of_warp;
      __syncthreads();
#pragma unroll
      for (int other = 0; other < kWarps; ++other) {
        if (other == warp) before = carry;
        carry = combine(carry, of_warps[other]);
      }
    } else {
      carry = combine(carry, of_warp);
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (start + i * 32 < end) write(start + i * 32, elements[i], combine(before, totals[i]));
    }
  }
}

/// A warp for each line.
template <class Problem>
__forceinline__ void scan_by_warp(Problem problem) {
  using T = typename Problem::T;
  wait_for_previous_kernel();
  const Index line = row_of_team<32>();
  if (line >= problem.lines()) return;
  const Index start = line_start(problem, line), step = problem.inner();
  scan_stretch<1, 2>(
      0, problem.length(), problem.identity(), problem.identity(),
      [](Wide<T> a, Wide<T> b) { return Problem::combine(a, b); },
      [&](Index i) { return widen(problem.input()[start + i * step]); },
      [&](Index i, auto, auto total) { problem.output()[start + i * step] = narrow<T>(total); });
}

/// A thread for each line, where many lie side by side.
template <class Problem>
__forceinline__ void scan_across(Problem problem) {
  using T = typename Problem::T;
  constexpr int kInFlight = 16;
  wait_for_previous_kernel();
  if (thread_in_grid() >= problem.lines()) return;
  const Index start = line_start(problem, thread_in_grid()), step = problem.inner();
  typename Problem::Total total = problem.identity();
  for (Index first = 0; first < problem.length(); first += kInFlight) {
    const auto elements = each_lane<kInFlight>([&](int i) {
      return problem.input()[start + min(first + i, problem.length() - 1) * step];
    });
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i >= problem.length()) break;
      total = Problem::combine(total, decltype(total)(widen(elements[i])));
      problem.output()[start + (first + i) * step] = narrow<T>(total);
    }
  }
}

/// A block's part of a long line. One kernel reduces each part, and the next scans it, starting
/// from the totals of those before it. So the order of a sum never varies.
template <class Problem>
struct LinePart {
  using T = typename Problem::Running;
  static constexpr int kThreads = 256;

  const Problem& problem;
  Index part, start, first, end;

  __forceinline__ explicit LinePart(const Problem& problem) : problem(problem) {
    wait_for_previous_kernel();
    Index line = blockIdx.x;
    part = peel(line, problem.parts());
    start = line_start(problem, line);
    first = part * problem.part_length();
    end = min(first + problem.part_length(), problem.length());
  }

  __forceinline__ T at(Index i) const {
    return T(widen(problem.input()[start + i * problem.inner()]));
  }

  template <class Read>
  __forceinline__ T reduce(Index from, Index to, Read read) const {
    const auto combine = [](T a, T b) { return Problem::combine(a, b); };
    Series series(T(problem.identity()), combine);
#pragma unroll 8
    for (Index i = from + threadIdx.x; i < to; i += kThreads) series.add(read(i));
    return combine_in_team<kThreads>(series.total(), combine);
  }

  template <class Write>
  __forceinline__ void scan(Write write) const {
    const T* totals = problem.totals() + (blockIdx.x - part);
    const T carry = reduce(0, part, [&](Index i) { return totals[i]; });
    scan_stretch<kThreads / 32, 8>(
        first, end, T(problem.identity()), carry, [](T a, T b) { return Problem::combine(a, b); },
        [&](Index i) { return at(i); }, write);
  }
};

template <class Problem>
__forceinline__ void total_parts(Problem problem) {
  const LinePart<Problem> part(problem);
  const auto total = part.reduce(part.first, part.end, [&](Index i) { return part.at(i); });
  if (threadIdx.x == 0) problem.totals()[blockIdx.x] = total;
}

template <class Problem>
__forceinline__ void scan_parts(Problem problem) {
  const LinePart<Problem> part(problem);
  part.scan([&](Index i, auto, auto total) {
    problem.output()[part.start + i * problem.inner()] = narrow<typename Problem::T>(total);
  });
}

template <class Problem>
__forceinline__ void compact_parts(Problem problem) {
  LinePart<Problem>(problem).scan([&](Index i, Index is_true, Index count) {
    if (is_true && count <= problem.count()) problem.output()[count - 1] = i;
  });
}
