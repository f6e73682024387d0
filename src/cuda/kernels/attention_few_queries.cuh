// Attention with a block for each query, as when decoding. It is all latency, so the block's teams
// read hundreds of keys at once; and it is strict float32. A team's lanes share one key's depth.
#pragma once

#include "attention_operands.cuh"
#include "rows.cuh"

template <class Problem, class Queries, class Keys, class Values, class Bias>
__forceinline__ void few_queries_attention(Problem problem, Queries q, Keys k, Values v,
                                           Bias bias) {
  using T = typename Problem::T;
  constexpr int kChunk = 16 / sizeof(T), kThreads = Problem::kThreads, kTeam = Problem::kTeam;
  constexpr int kTeams = kThreads / kTeam, kBatch = 2 * sizeof(T);
  const auto add = [](f32 a, f32 b) { return a + b; };
  Index batch = blockIdx.x;
  const Index query = peel(batch, problem.queries()), head = peel(batch, problem.heads());
  static_assert(!Problem::kPacked);
  const Sequence sequence = Sequence::at(problem, batch);
  const int column = threadIdx.x % kTeam * kChunk;
  const auto chunk_of = [&](const auto& source, Index line, int depth) {
    return column < depth ? load_as<T, kChunk>(sequence.line(source, head, line) + column)
                          : Packed<T, kChunk>{};
  };
  Index keys = problem.keys();
  if constexpr (Problem::kCausal) keys = min(keys, query + problem.causal_offset() + 1);
  wait_for_previous_kernel();

  const auto own_query = chunk_of(q, query, Problem::kDepth);
  f32 peak = -infinity(), total = 0;
  Vec<f32, kChunk> output = {};
  const auto raise_peak = [&](f32 higher) {
    const f32 base = higher == -infinity() ? 0 : higher;  // No key is visible yet.
    const f32 decay = op::fast_exp2((peak - base) * op::kLog2E);
    peak = higher;
    total *= decay;
    output = each_lane<kChunk>([&](int c) { return output[c] * decay; });
    return base;
  };
  for (Index first = 0; first < keys; first += kTeams * kBatch) {
    const auto key_at = [&](int i) { return first + i * kTeams + Index(threadIdx.x) / kTeam; };
    const auto key_chunks = each_lane<kBatch>(
        [&](int i) { return chunk_of(k, key_at(i), key_at(i) < keys ? Problem::kDepth : 0); });
    const auto value_chunks = each_lane<kBatch>(
        [&](int i) { return chunk_of(v, key_at(i), key_at(i) < keys ? Problem::kValueDepth : 0); });
    auto scores = each_lane<kBatch>([&](int i) -> f32 {
      if (key_at(i) >= keys) return -infinity();
      if constexpr (Problem::kBias == BiasKind::none) return 0;
      if constexpr (Problem::kBias != BiasKind::none)
        return sequence.bias(bias, head, query, key_at(i));
    });
    f32 higher = peak;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      f32 dot = 0;
#pragma unroll
      for (int c = 0; c < kChunk; ++c) dot += own_query[c] * key_chunks[i][c];
      scores[i] += combine_in_team<kTeam>(dot, add) * problem.scale();
      higher = fmaxf(higher, scores[i]);
    }
    const f32 base = raise_peak(higher);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const f32 weight = op::fast_exp2((scores[i] - base) * op::kLog2E);
      total += weight;
      output = each_lane<kChunk>([&](int c) { return output[c] + weight * value_chunks[i][c]; });
    }
  }

  // The teams' sums are added within each warp, and then across the warps.
  raise_peak(combine_in_team<kThreads>(peak, [](f32 a, f32 b) { return fmaxf(a, b); }));
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int distance = kTeam; distance < 32; distance *= 2) {
    total += shuffle(total, lane ^ distance);
    output =
        each_lane<kChunk>([&](int c) { return output[c] + shuffle(output[c], lane ^ distance); });
  }
  __shared__ f32 outputs[kThreads / 32][kTeam * kChunk], totals[kThreads / 32];
  if (lane == 0) totals[threadIdx.x / 32] = total;
#pragma unroll
  for (int c = 0; c < kChunk; ++c) {
    if (lane < kTeam) outputs[threadIdx.x / 32][column + c] = output[c];
  }
  __syncthreads();
  if (threadIdx.x >= Problem::kValueDepth) return;
  f32 sum = total = 0;
#pragma unroll
  for (int warp = 0; warp < kThreads / 32; ++warp) {
    sum += outputs[warp][threadIdx.x];
    total += totals[warp];
  }
  sequence.output(problem, head, query)[threadIdx.x] =
      narrow<T>(gives_zeros(problem, total) ? 0 : sum / total);
}
