// Attention with a block, or on Hopper a cluster of them, for each query, as when decoding from a
// KV cache. It is all latency, so hundreds of keys are read at once; and it is strict float32.
// A team's lanes share the elements of one key.
#pragma once

#include "attention_operands.cuh"
#include "hopper.cuh"
#include "rows.cuh"

/// The share of a softmax's weighted sum that one warp has seen, scaled by its own maximum.
template <int kHeadSize>
struct alignas(16) PartialOutput {
  f32 sums[kHeadSize];
  f32 maximum, total;
  f32 is_open;  ///< 1 or 0. See `weighs_nothing`.
};

/// Stores four numbers in the shared memory of the first of `kSplitKv` blocks.
template <int kSplitKv>
__forceinline__ void send(f32* target, const f32* four) {
  if constexpr (kSplitKv > 1) store_in_block(0, shared_address(target), four);
  if constexpr (kSplitKv == 1) store(target, each_lane<4>([&](int i) { return four[i]; }));
}

template <class Problem, class Queries, class Keys, class Values, class Bias, class Fill>
__forceinline__ void decode_attention(Problem problem, Queries q, Keys k, Values v, Bias bias,
                                      Fill fill) {
  using T = typename Problem::T;
  constexpr int kChunk = Problem::kChunk, kThreads = Problem::kThreads, kTeam = Problem::kTeam;
  constexpr int kSplitKv = Problem::kSplitKv, kTeams = kSplitKv * kThreads / kTeam,
                kBatch = 32 / kChunk;
  const auto add = [](f32 a, f32 b) { return a + b; };
  const auto larger = [](f32 a, f32 b) { return fmaxf(a, b); };
  Index batch = blockIdx.x / kSplitKv;
  const int thread = blockIdx.x % kSplitKv * kThreads + threadIdx.x;
  const Index query = peel(batch, problem.queries()), head = peel(batch, problem.heads());
  static_assert(!Problem::kPacked);
  AttendedSequence sequence;

  const int column = threadIdx.x % kTeam * kChunk;
  const auto chunk_of = [&](const auto& source, Index line, int head_size) {
    return column < head_size ? load_as<T, kChunk>(sequence.line(source, head, line) + column)
                              : Packed<T, kChunk>{};
  };

  if constexpr (kSplitKv > 1) arrive_in_cluster();
  wait_for_previous_kernel();

  sequence = AttendedSequence::at(problem, batch);
  const Index keys = sequence.end_key<Problem>(query);
  const auto stored_query = chunk_of(q, query, Problem::kHeadSize);
  const auto own_query =
      each_lane<kChunk>([&](int c) { return stored_query[c] * problem.query_scale(); });
  const f32 unit = unit_weight<T>(keys);
  f32 maximum = thread < kTeam ? sink_of(problem, head) : -infinity();
  f32 total = Problem::kSinks ? weight_of_sink(maximum, unit) : 0;
  bool is_open = false;
  Vec<f32, kChunk> output = {};
  const auto raise_maximum = [&](f32 higher) {
    const f32 base = base_for(higher);
    const f32 decay = decay_between(maximum, base);
    maximum = higher;
    total *= decay;
    output = each_lane<kChunk>([&](int c) { return output[c] * decay; });
    return base;
  };
  for (Index first = sequence.first_key<Problem>(query); first < keys; first += kTeams * kBatch) {
    const auto key_at = [&](int i) { return first + i * kTeams + thread / kTeam; };
    const auto key_chunks = each_lane<kBatch>(
        [&](int i) { return chunk_of(k, key_at(i), key_at(i) < keys ? Problem::kHeadSize : 0); });
    const auto value_chunks = each_lane<kBatch>([&](int i) {
      return chunk_of(v, key_at(i), key_at(i) < keys ? Problem::kValueHeadSize : 0);
    });
    const auto terms = each_lane<kBatch>(
        [&](int i) { return KeyTerms::at<Problem>(sequence, bias, fill, head, query, key_at(i)); });
    Vec<f32, kBatch> scores;
    f32 higher = maximum;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      f32 dot = 0;
#pragma unroll
      for (int c = 0; c < kChunk; ++c) dot += own_query[c] * key_chunks[i][c];
      is_open |= terms[i].bias != -infinity();
      scores[i] = terms[i].logit(problem, combine_in_team<kTeam>(dot, add), query, key_at(i));
      higher = fmaxf(higher, scores[i]);
    }
    const f32 base = raise_maximum(higher);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const f32 exponential = op::fast_exp2((scores[i] - base) * op::kLog2E) * unit;
      const f32 weight = fmaxf(exponential, 0.0F);
      total += exponential;
      output = each_lane<kChunk>([&](int c) { return output[c] + weight * value_chunks[i][c]; });
    }
  }

  // The teams' sums are added within each warp, and then across the warps.
  raise_maximum(combine_in_team<32>(maximum, larger));
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int distance = kTeam; distance < 32; distance *= 2) {
    total += shuffle(total, lane ^ distance);
    output =
        each_lane<kChunk>([&](int c) { return output[c] + shuffle(output[c], lane ^ distance); });
  }
  constexpr int kWarps = kSplitKv * kThreads / 32;
  __shared__ PartialOutput<kTeam * kChunk> partials[kWarps];
  if constexpr (kSplitKv > 1) wait_for_cluster();  // Until every block has started.
  constexpr bool kZeroesMaskedRows = Problem::kZeroRows == ZeroRows::masked;
  is_open = !kZeroesMaskedRows || __any_sync(kWholeWarp, is_open);
  const f32 scales[4] = {maximum, total, is_open ? 1.0F : 0.0F};
  if (lane == 0) send<kSplitKv>(&partials[thread / 32].maximum, scales);
#pragma unroll
  for (int c = 0; c < kChunk; c += 4) {
    if (lane < kTeam) send<kSplitKv>(&partials[thread / 32].sums[column + c], &output[c]);
  }
  if constexpr (kSplitKv > 1) {
    arrive_in_cluster();
    wait_for_cluster();
  } else {
    __syncthreads();
  }
  if (blockIdx.x % kSplitKv != 0 || threadIdx.x / 32 * 32 >= Problem::kValueHeadSize) return;

  maximum = partials[lane % kWarps].maximum;
  total = partials[lane % kWarps].total;
  const f32 highest = combine_in_team<kWarps>(maximum, larger);
  const f32 decay = decay_between(maximum, base_for(highest));
  total = combine_in_team<kWarps>(total * decay, add);
  is_open = !kZeroesMaskedRows || __any_sync(kWholeWarp, partials[lane % kWarps].is_open != 0);
  for (int first = threadIdx.x - lane; first < Problem::kValueHeadSize; first += kThreads) {
    const int own = min(first + lane, int(Problem::kValueHeadSize) - 1);
    f32 sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      sum += partials[warp].sums[own] * shuffle(decay, warp);
    sequence.output(problem, head, query)[own] =
        narrow<T>(weighs_nothing(problem, total, is_open) ? 0 * sum : sum / total);
  }
}
