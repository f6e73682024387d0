// Finding extremes, and sorting.
#pragma once

#include "scan.cuh"

/// An element's place in the order, as an unsigned number, and then its position, for ties.
template <class Key>
struct alignas(sizeof(Key) + sizeof(Index) > 8 ? 16 : 8) Entry {
  Key key;
  Index position;

  __forceinline__ bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
  /// It comes after any element.
  static __forceinline__ Entry last() { return {~Key(0), Index(~UnsignedIndex(0) >> 1)}; }
};

/// Ascends as `x` does. Zeros of both signs are equal, and NaN is the largest.
template <class Key, class T>
__forceinline__ Key key_of(T x) {
  constexpr Key kTopBit = Key(1) << (8 * sizeof(Key) - 1);
  if constexpr (kIsReal<T>) {
    const Key bits = x == 0 ? 0 : bit_cast<Key>(x);
    return x != x ? ~Key(0) : bits & kTopBit ? ~bits : bits | kTopBit;
  } else {
    return op::kIsSigned<T> ? Key(x) ^ kTopBit : Key(x);
  }
}

/// A team of 1, 32 or a whole block of threads finds the best of a part of a line. If there are
/// several parts, a second launch, with `kReadsParts`, finds the best of those.
template <class Problem>
__forceinline__ void arg_reduce(Problem problem) {
  using Key = typename Problem::Key;
  using Best = Entry<Key>;
  constexpr int kTeam = Problem::kTeam;
  wait_for_previous_kernel();
  const Index team = row_of_team<kTeam>();
  Index line = team;
  const Index part = Problem::kReadsParts ? 0 : peel(line, problem.parts());
  if (line >= problem.lines()) return;

  const auto* x = problem.input() + line_start(problem, line);
  const auto order_of = [&](Index i) { return Problem::kTakesLast ? problem.length() - 1 - i : i; };
  Best best = Best::last();
  const Index first = part * problem.part_length();
  const Index end =
      Problem::kReadsParts ? problem.parts() : min(first + problem.part_length(), problem.length());
#pragma unroll 8
  for (Index i = first + threadIdx.x % kTeam; i < end; i += kTeam) {
    Best next;
    if constexpr (Problem::kReadsParts) {
      next = problem.bests()[line * problem.parts() + i];
    } else {
      const auto value = widen(x[i * problem.inner()]);
      const Key key = key_of<Key>(value);
      next = {value != value ? 0 : Problem::kFindsMaximum ? ~key : key, order_of(i)};
    }
    if (next < best) best = next;
  }
  const Key key = combine_in_team<kTeam>(best.key, [](Key a, Key b) { return min(a, b); });
  const Index position =
      combine_in_team<kTeam>(best.key == key ? best.position : Best::last().position,
                             [](Index a, Index b) { return min(a, b); });
  if (threadIdx.x % kTeam != 0) return;
  if constexpr (Problem::kWritesParts) {
    problem.bests()[team] = {key, position};
  } else {
    problem.output()[line] = order_of(position);
  }
}

// The two kernels of a sort, whose passes gpu/sort_generator.h describes.

/// Puts an entry at `rank` of a row's run, for the next pass or else in the output.
template <class Problem, class Key>
__forceinline__ void put_entry(const Problem& problem, Index row, Index run, Index rank,
                               Entry<Key> entry) {
  if (rank >= problem.kept()) return;
  if constexpr (Problem::kIsLast) {
    problem.output()[row * problem.kept() + rank] = entry.position;
  } else {
    problem.next()[(row * problem.runs() + run) * problem.kept() + rank] = entry;
  }
}

/// Batcher's bitonic network, on tiles of `kTile` in shared memory. A thread takes two elements.
template <class Problem>
__forceinline__ void sort_tiles(Problem problem) {
  using Key = typename Problem::Key;
  constexpr int kTile = Problem::kTile, kThreads = Problem::kThreads;
  __shared__ Entry<Key> entries[2 * kThreads];
  wait_for_previous_kernel();
  const auto for_own = [&](auto visit) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int slot = threadIdx.x + half * kThreads;
      Index row = Index(blockIdx.x) * (2 * kThreads / kTile) + slot / kTile;
      const Index run = peel(row, problem.runs()), column = run * kTile + slot % kTile;
      visit(slot, row, run, column, row < problem.rows() && column < problem.columns());
    }
  };
  for_own([&](int slot, Index row, Index, Index column, bool exists) {
    entries[slot] = Entry<Key>::last();
    if (!exists) return;
    const Key key = key_of<Key>(widen(problem.input()[row * problem.columns() + column]));
    entries[slot] = {Problem::kDescending ? ~key : key, column};
  });
  __syncthreads();
#pragma unroll
  for (int sorted = 1; sorted < kTile; sorted *= 2) {
#pragma unroll
    for (int gap = sorted; gap > 0; gap /= 2) {
      // The first round of a merge mirrors its second run, so that every comparison ascends.
      const int low = 2 * threadIdx.x - threadIdx.x % gap;
      const int high = gap == sorted ? low ^ (2 * gap - 1) : low + gap;
      const Entry<Key> a = entries[low], b = entries[high];
      if (b < a) {
        entries[low] = b;
        entries[high] = a;
      }
      // Up to a gap of 32, a warp keeps to its own 64 entries.
      const int next_gap = gap > 1 ? gap / 2 : 2 * sorted;
      if (gap > 32 || next_gap > 32) {
        __syncthreads();
      } else {
        __syncwarp();
      }
    }
  }
  __syncthreads();
  for_own([&](int slot, Index row, Index run, Index, bool exists) {
    if (exists) put_entry(problem, row, run, slot % kTile, entries[slot]);
  });
}

/// `kWays` sorted runs become one. Each entry finds its rank by counting, in every other run, those
/// that go before it. The searches go in step, so that their loads overlap.
template <class Problem>
__forceinline__ void merge_runs(Problem problem) {
  constexpr int kWays = Problem::kWays;
  wait_for_previous_kernel();
  const Index given_kept = problem.given_kept(), given_runs = problem.given_runs();
  Index row = thread_in_grid();
  const Index place = peel(row, given_kept), own = peel(row, given_runs);
  const auto length_of = [&](Index run) -> Index {
    if (run >= given_runs) return 0;
    return min(i64(given_kept), problem.columns() - run * problem.given_span());
  };
  if (row >= problem.rows() || place >= length_of(own)) return;
  const Index first_run = own / kWays * kWays;
  const auto* runs = problem.given() + (row * given_runs + first_run) * given_kept;
  const auto entry = runs[(own - first_run) * given_kept + place];
  const auto lengths = each_lane<kWays>([&](int way) { return length_of(first_run + way); });
  auto before = each_lane<kWays>([](int) { return Index(0); });
  Index rank = 0;
  for (Index step = Index(1) << (63 - __clzll(given_kept)); step > 0 && rank < problem.kept();
       step /= 2) {
#pragma unroll
    for (int way = 0; way < kWays; ++way) {
      const Index probe = before[way] + step;
      const bool exists = probe <= lengths[way];
      const bool is_before = runs[exists ? way * given_kept + probe - 1 : 0] < entry;
      if (exists && is_before) {
        before[way] = probe;
        rank += step;
      }
    }
  }
  put_entry(problem, row, own / kWays, rank, entry);
}
