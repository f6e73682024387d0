// Scatter and Append, which change some rows of a tensor. In its place, they touch no others.
#pragma once

#include "ops.cuh"

/// Calls `visit` on the numbers below `count`, shared out over a grid of any size.
template <class Visit>
__forceinline__ void each_in_grid(Index count, Visit visit) {
  for (Index i = thread_in_grid(); i < count; i += Index(gridDim.x) * blockDim.x) visit(i);
}

// ---- Append

/// One head of a KV cache, as `ir::Append` extends it.
template <class Cache>
class AppendedHead {
 public:
  using T = typename Cache::T;
  static constexpr int kChunk = Cache::kChunk, kChunks = Cache::kWidth / kChunk;

  __forceinline__ AppendedHead(const Cache& cache, Index batch, Index head, Index start)
      : cache_(cache),
        past_(cache.past() + batch * cache.past_batch_stride() + head * cache.past_head_stride()),
        fresh_(cache.fresh() + batch * cache.fresh_batch_stride() +
               head * cache.fresh_head_stride()),
        present_(cache.present() + (batch * cache.heads() + head) * cache.rows() * Cache::kWidth),
        start_(start) {}

  static __forceinline__ bool is_in_place(const Cache& cache) {
    return cache.past() == cache.present() && cache.past_rows() == cache.rows();
  }

  __forceinline__ const T* fresh_line(Index i) const {
    return fresh_ + i * cache_.fresh_line_stride();
  }

  /// Where a row before the end of the fresh ones comes from.
  __forceinline__ const T* line(Index row) const {
    return row < start_ ? past_ + row * cache_.past_line_stride() : fresh_line(row - start_);
  }

  __forceinline__ bool changes_rows_before(Index end) const {
    return end > start_ || !is_in_place(cache_);
  }

  /// Puts a chunk of `line(row)` in the result, unless it lies there.
  __forceinline__ void keep(Index row, int column, const Packed<T, kChunk>& chunk) const {
    if (changes_rows_before(row + 1)) store(present_ + row * Cache::kWidth + column, chunk);
  }

  __forceinline__ void write(Index row, int column) const {
    const bool exists = row < start_ + cache_.fresh_rows();
    keep(row, column, exists ? load<kChunk>(line(row) + column) : Packed<T, kChunk>{});
  }

  /// Writes the rows outside `first` to `end`, with `threads` threads.
  __forceinline__ void write_all_but(Index first, Index end, int thread, int threads) const {
    const Index lowest = is_in_place(cache_) ? start_ : 0;
    const Index limit = is_in_place(cache_) ? start_ + cache_.fresh_rows() : cache_.rows();
    const Index gap_start = min(max(first, lowest), limit);
    const Index gap = min(max(end, gap_start), limit) - gap_start;
#pragma unroll 1
    for (Index i = lowest * kChunks + thread; i < (limit - gap) * kChunks; i += threads) {
      const Index row = i / kChunks;
      write(row < gap_start ? row : row + gap, i % kChunks * kChunk);
    }
  }

 private:
  Cache cache_;
  const T* past_;
  const T* fresh_;
  T* present_;
  Index start_;
};

template <class Cache>
__forceinline__ void append_to(const Cache& cache) {
  using Head = AppendedHead<Cache>;
  const bool is_in_place = Head::is_in_place(cache);
  const Index rows = is_in_place ? cache.fresh_rows() : cache.rows();
  each_in_grid(cache.batches() * cache.heads() * rows * Head::kChunks, [&](Index batch) {
    const int column = peel(batch, Head::kChunks) * Head::kChunk;
    const Index row = peel(batch, rows), head = peel(batch, cache.heads());
    const Index start = cache.starts()[batch];
    Head(cache, batch, head, start).write(is_in_place ? start + row : row, column);
  });
}

template <class... Caches>
__forceinline__ void append(Caches... caches) {
  wait_for_previous_kernel();
  (append_to(caches), ...);
}

// ---- Scatter
//
// It needs no atomics on the values: the updates of each row are chained into a list, and the
// threads of the update at the head of the list then walk it.

constexpr i64 kEndOfList = -1;

template <class Problem>
__forceinline__ void prepare_scatter(Problem problem) {
  constexpr int kChunk = Problem::kChunk;
  wait_for_previous_kernel();
  each_in_grid(Problem::kAddsAtomically ? 0 : problem.update_count(),
               [&](Index update) { problem.heads()[problem.targets()[update]] = kEndOfList; });
  if (problem.input() == problem.output()) return;
  each_in_grid(problem.rows() * problem.columns() / kChunk, [&](Index i) {
    store(problem.output() + i * kChunk, Problem::kIsUniform
                                             ? load_strided<kChunk>(problem.input(), 0)
                                             : load<kChunk>(problem.input() + i * kChunk));
  });
}

/// In place of the lists, for a sum that the hardware has and whose order may vary.
template <class Problem>
__forceinline__ void add_updates(Problem problem) {
  using T = typename Problem::T;
  wait_for_previous_kernel();
  Index update = thread_in_grid();
  const Index column = peel(update, problem.columns());
  if (update >= problem.update_count()) return;
  T* total = problem.output() + (Index(problem.targets()[update]) * problem.columns() + column);
  const T term = problem.updates()[thread_in_grid()];
  if constexpr (kSame<T, i64>) {
    atomicAdd(reinterpret_cast<u64*>(total), u64(term));
  } else {
    atomicAdd(total, term);
  }
}

template <class Problem>
__forceinline__ void link_updates(Problem problem) {
  wait_for_previous_kernel();
  const Index update = thread_in_grid();
  if (update >= problem.update_count()) return;
  auto* head = reinterpret_cast<u64*>(problem.heads() + problem.targets()[update]);
  const i64 next = atomicExch(head, u64(update));
  problem.links()[update] = next;
  if constexpr (Problem::kSortsLists) problem.ends_list()[update] = next == kEndOfList;
}

/// Puts each list in the order of the updates, by merging runs of 1, 2, 4... The thread of the
/// update that ended it does so.
template <class Problem>
__forceinline__ void sort_lists(Problem problem) {
  wait_for_previous_kernel();
  const Index update = thread_in_grid();
  if (update >= problem.update_count() || !problem.ends_list()[update]) return;
  i64* const head = problem.heads() + problem.targets()[update];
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
  Index update = thread_in_grid();
  const Index column = peel(update, problem.columns());
  if (update >= problem.update_count()) return;
  const Index row = problem.targets()[update];
  if (problem.heads()[row] != update) return;
  const Index element = row * problem.columns() + column;
  const T* updates = problem.updates() + column;
  if constexpr (Problem::kCombines) {
    // An unsorted list's order varies between runs; float64 nearly keeps that out of a float32.
    typename Problem::Total total = widen(problem.output()[element]);
    for (i64 u = problem.heads()[row]; u != kEndOfList; u = problem.links()[u]) {
      total = Problem::combine(total, decltype(total)(widen(updates[u * problem.columns()])));
    }
    problem.output()[element] = narrow<T>(total);
  } else {
    i64 last = kEndOfList;
    for (i64 u = problem.heads()[row]; u != kEndOfList; u = problem.links()[u]) last = max(last, u);
    problem.output()[element] = updates[last * problem.columns()];
  }
}
