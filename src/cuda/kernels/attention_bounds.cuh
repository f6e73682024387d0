// The check that lets causal attention skip hidden keys: see `skipping_limit` in ir/attention.h.
// One kernel bounds each stretch of a head's keys, and the attention after it reads the bounds.
#pragma once

#include "attention_operands.cuh"
#include "rows.cuh"

/// The bits of a magnitude, which are ordered as the numbers are, with NaN above infinity.
__forceinline__ u32 magnitude_bits(f32 x) { return bit_cast<u32>(x) & 0x7fffffff; }

/// The largest `magnitude_bits` in this thread's share of `kLines` lines from `first` on, of which
/// those before `end` exist. `line(i)` points to a line.
template <class T, int kLines, int kWidth, bool kAligned, int kThreads, class Line>
__forceinline__ u32 largest_in_lines(Line line, Index first, Index end) {
  constexpr int kChunk = kAligned ? 16 / sizeof(T) : 1, kChunks = ceil_div(kWidth, kChunk);
  u32 largest = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < kLines * kChunks; i += kThreads) {
    const Index index = min(first + i / kChunks, end - 1);
    const auto chunk = load_as<T, kChunk>(line(index) + i % kChunks * kChunk);
#pragma unroll
    for (int c = 0; c < kChunk; ++c) largest = max(largest, magnitude_bits(chunk[c]));
  }
  return largest;
}

/// A block stores the largest magnitude in its keys, or NaN if one of their values is not finite.
template <class Problem, class Keys, class Values>
__forceinline__ void bound_keys(Problem problem, Keys k, Values v) {
  using T = typename Problem::T;
  constexpr int kThreads = Problem::kThreads, kLines = Problem::kKeysPerBound;
  Index batch = blockIdx.x;
  const Index first = peel(batch, ceil_div(problem.keys(), kLines)) * kLines;
  const Index head = peel(batch, problem.heads() / Keys::kGqaGroup) * Keys::kGqaGroup;
  wait_for_previous_kernel();

  const AttendedSequence sequence = AttendedSequence::at(problem, batch);
  const u32 of_keys = largest_in_lines<T, kLines, Problem::kHeadSize, Keys::kAligned, kThreads>(
      [&](Index key) { return sequence.line(k, head, key); }, first, sequence.keys);
  const u32 of_values =
      largest_in_lines<T, kLines, Problem::kValueHeadSize, Values::kAligned, kThreads>(
          [&](Index key) { return sequence.line(v, head, key); }, first, sequence.keys);
  const u32 own = of_values < magnitude_bits(infinity()) ? of_keys : magnitude_bits(no_fill());
  const u32 bound = combine_in_team<kThreads>(own, [](u32 a, u32 b) { return max(a, b); });
  if (threadIdx.x == 0) problem.bounds()[blockIdx.x] = bound;
}

/// Whether the block's tile of queries, from `first_query` on, may skip the keys hidden from it.
/// Every thread of the block calls this, and all get the same answer.
template <int kThreads, class Keys, class Problem, class Queries>
__forceinline__ bool may_skip_keys(const Problem& problem, const AttendedSequence& sequence,
                                   const Queries& q, Index head, Index first_query) {
  const Index count = ceil_div(sequence.keys, Problem::kKeysPerBound);
  const Index key_head = (sequence.batch * problem.heads() + head) / Keys::kGqaGroup;
  u32 of_keys = 0;
  for (Index i = threadIdx.x % 32; i < count; i += 32)
    of_keys = max(of_keys, problem.bounds()[key_head * count + i]);
  const u32 of_queries = largest_in_lines<typename Problem::T, Problem::kTileQueries,
                                          Problem::kHeadSize, Queries::kAligned, kThreads>(
      [&](Index query) { return sequence.line(q, head, query); }, first_query, sequence.queries);
  of_keys = combine_in_team<32>(of_keys, [](u32 a, u32 b) { return max(a, b); });
  const f32 product = bit_cast<f32>(of_queries) * bit_cast<f32>(of_keys);
  return __syncthreads_and(product < problem.skipping_limit()) != 0;
}
