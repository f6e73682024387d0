// What lets attention skip the tiles of keys that a mask hides, without changing its result. A
// kernel before it bounds the queries and keys, checks that the values are finite, and sums up each
// tile of a stored mask. A hidden key is then known to weigh exactly zero.
#pragma once

#include "attention_operands.cuh"
#include "rows.cuh"

constexpr int kSurveyThreads = 256;
constexpr int kLinesPerBound = 64;

/// Of what a stored bias and fill make of a tile's scores.
struct alignas(16) MaskTile {
  f32 highest;   ///< Infinity if any is NaN.
  f32 floor;     ///< What every query has at least, for some key.
  u32 is_plain;  ///< Whether they change no score.
};

/// The bits of a magnitude, which are ordered as the numbers are, with NaN above infinity.
__forceinline__ u32 magnitude_bits(f32 x) { return bit_cast<u32>(x) & 0x7fffffff; }

template <int kTeam>
__forceinline__ u32 largest_in_team(u32 bits) {
  return combine_in_team<kTeam>(bits, [](u32 a, u32 b) { return max(a, b); });
}

/// Calls `visit(which of the thread's lines, an element)` on the `kLinesPerBound` lines from
/// `first` on, of which those before `end` exist. Eight lanes share a line.
template <class T, int kWidth, class Source, class Visit>
__forceinline__ void each_in_lines(const AttendedSequence& sequence, const Source& source,
                                   Index head, Index first, Index end, Visit visit) {
  constexpr int kChunk = Source::kAligned ? 16 / sizeof(T) : 1;
#pragma unroll
  for (int i = 0; i < kLinesPerBound * 8 / kSurveyThreads; ++i) {
    const Index index = min(first + Index(i * kSurveyThreads + threadIdx.x) / 8, end - 1);
#pragma unroll
    for (int start = 0; start < kWidth; start += 8 * kChunk) {
      const int column = start + threadIdx.x % 8 * kChunk;
      const auto chunk = column < kWidth
                             ? load_as<T, kChunk>(sequence.line(source, head, index) + column)
                             : Packed<T, kChunk>{};
#pragma unroll
      for (int c = 0; c < kChunk; ++c) visit(i, chunk[c]);
    }
  }
}

/// The `magnitude_bits` of the largest sum of squares among some of those lines.
template <class Problem, class Source>
__forceinline__ u32 longest_line(const AttendedSequence& sequence, const Source& source, Index head,
                                 Index first, Index end) {
  f32 squares[kLinesPerBound * 8 / kSurveyThreads] = {};
  each_in_lines<typename Problem::T, Problem::kHeadSize>(
      sequence, source, head, first, end, [&](int i, f32 x) { squares[i] += x * x; });
  u32 longest = 0;
#pragma unroll
  for (const f32 part : squares)
    longest =
        max(longest, magnitude_bits(combine_in_team<8>(part, [](f32 a, f32 b) { return a + b; })));
  return longest;
}

template <class Problem, class Keys, class Values>
__forceinline__ void bound_keys(const Problem& problem, Keys k, Values v, Index block) {
  Index batch = block;
  const Index first = peel(batch, ceil_div(problem.keys(), kLinesPerBound)) * kLinesPerBound;
  const Index head = peel(batch, problem.heads() / Keys::kGqaGroup) * Keys::kGqaGroup;
  const AttendedSequence sequence = AttendedSequence::at(problem, batch);
  f32 zero = 0;  // Unless a value is not finite.
  each_in_lines<typename Problem::T, Problem::kValueHeadSize>(
      sequence, v, head, first, sequence.keys, [&](int, f32 x) { zero += 0 * x; });
  const u32 longest = longest_line<Problem>(sequence, k, head, first, sequence.keys);
  const u32 bound = largest_in_team<kSurveyThreads>(max(longest, magnitude_bits(zero)));
  if (threadIdx.x == 0) problem.key_bounds()[block] = bound;
}

template <class Problem, class Queries>
__forceinline__ void bound_queries(const Problem& problem, Queries q, Index block) {
  Index batch = block;
  const Index first = peel(batch, ceil_div(problem.queries(), kLinesPerBound)) * kLinesPerBound;
  const Index head = peel(batch, problem.heads());
  const AttendedSequence sequence = AttendedSequence::at(problem, batch);
  const u32 bound = largest_in_team<kSurveyThreads>(
      longest_line<Problem>(sequence, q, head, first, sequence.queries));
  if (threadIdx.x == 0) problem.query_bounds()[block] = bound;
}

/// Of `kWidth` keys from `key` on. Past the last key, that one's is repeated.
template <int kWidth, TermKind kKind, class Source>
__forceinline__ Vec<f32, kWidth> adjacent_terms(const AttendedSequence& sequence,
                                                const Source& source, Index query, Index key,
                                                f32 absent) {
  if constexpr (kKind == TermKind::none) {
    return each_lane<kWidth>([&](int) { return absent; });
  } else if (sequence.has_term_vectors<kWidth>(source, 0, query, key, kWidth)) {
    const auto terms = load<kWidth>(sequence.term_address(source, 0, query, key));
    return each_lane<kWidth>([&](int i) { return terms[i]; });
  } else {
    return each_lane<kWidth>(
        [&](int i) { return sequence.term(source, 0, query, min(key + i, sequence.keys - 1)); });
  }
}

template <class Problem, class Bias, class Fill>
__forceinline__ void survey_mask(const Problem& problem, Bias bias, Fill fill, Index block) {
  constexpr int kKeys = Problem::kTileKeys, kWidth = 8, kTeam = kKeys / kWidth;
  const auto higher = [](f32 a, f32 b) { return fmaxf(a, b); };
  Index batch = block;
  const Index first_key = peel(batch, ceil_div(problem.keys(), kKeys)) * kKeys;
  const Index first_query =
      peel(batch, ceil_div(problem.queries(), Problem::kTileQueries)) * Problem::kTileQueries;
  const AttendedSequence sequence = AttendedSequence::at(problem, batch);
  f32 highest = -infinity(), floor = infinity();
  bool is_plain = true;
#pragma unroll 2
  for (int first = 0; first < Problem::kTileQueries; first += kSurveyThreads / kTeam) {
    const int row = min(first + int(threadIdx.x / kTeam), int(Problem::kTileQueries) - 1);
    const Index query = min(first_query + row, sequence.queries - 1);
    const Index key = first_key + threadIdx.x % kTeam * kWidth;
    const auto biases = adjacent_terms<kWidth, Problem::kBias>(sequence, bias, query, key, 0);
    const auto fills =
        adjacent_terms<kWidth, Problem::kFill>(sequence, fill, query, key, no_fill());
    f32 of_row = -infinity();
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const f32 term = filled(biases[i], fills[i]);
      is_plain &= KeyTerms{biases[i], fills[i]}.is_plain();
      of_row = fmaxf(of_row, term != term ? infinity() : term);
    }
    of_row = combine_in_team<kTeam>(of_row, higher);
    highest = fmaxf(highest, of_row);
    floor = fminf(floor, of_row);
  }
  const MaskTile tile{combine_in_team<kSurveyThreads>(highest, higher),
                      -combine_in_team<kSurveyThreads>(-floor, higher),
                      __syncthreads_and(is_plain) != 0};
  if (threadIdx.x == 0) reinterpret_cast<MaskTile*>(problem.mask_tiles())[block] = tile;
}

template <class Problem, class Queries, class Keys, class Values, class Bias, class Fill>
__forceinline__ void survey_attention(Problem problem, Queries q, Keys k, Values v, Bias bias,
                                      Fill fill) {
  wait_for_previous_kernel();
  Index block = blockIdx.x;
  if constexpr (!Problem::kCausal) {
    if (block < problem.mask_tile_count()) return survey_mask(problem, bias, fill, block);
    block -= problem.mask_tile_count();
  }
  if (block < problem.key_bound_count()) return bound_keys(problem, k, v, block);
  if constexpr (Problem::kBoundsQueries)
    bound_queries(problem, q, block - problem.key_bound_count());
}

/// The tiles of keys that a tile of queries must visit. Every warp works them out alike.
template <class Problem, class Keys>
class KeyTiles {
 public:
  __forceinline__ KeyTiles(const Problem& problem, const AttendedSequence& sequence, Index head,
                           Index first_query) {
    const Index last_query = min(first_query + Problem::kTileQueries, sequence.queries) - 1;
    first = sequence.first_key<Problem>(first_query) / kKeys;
    end = ceil_div(sequence.end_key<Problem>(last_query), kKeys);
    if constexpr (Problem::kSurveyed) {
      const f32 bound = score_bound(problem, sequence, head, first_query, last_query);
      if constexpr (Problem::kCausal) {
        if (outweighs(0, problem.causal_fill(), bound))
          end = min(end, (last_query + problem.causal_offset()) / kKeys + 1);
      } else {
        const Index batch = Problem::kMaskVariesByBatch ? sequence.batch : 0;
        const Index query_tiles = ceil_div(sequence.queries, Problem::kTileQueries);
        mask_ = reinterpret_cast<const MaskTile*>(problem.mask_tiles()) +
                (batch * query_tiles + first_query / Problem::kTileQueries) * end;
        trim_hidden(bound);
      }
    }
  }

  /// Whether a stored mask that differs from query to query is known to change nothing in `tile`.
  __forceinline__ bool is_plain(Index tile) const {
    if constexpr (Problem::kSurveyed && !Problem::kCausal) return mask_[tile].is_plain != 0;
    return false;
  }

  Index first, end;

 private:
  static constexpr int kKeys = Problem::kTileKeys;

  static __forceinline__ f32 longest(const u32* bounds, Index count) {
    u32 largest = 0;
    for (Index i = threadIdx.x % 32; i < count; i += 32) largest = max(largest, bounds[i]);
    return sqrtf(bit_cast<f32>(largest_in_team<32>(largest)));
  }

  /// On the magnitude of the scores, by Cauchy and Schwarz. NaN if a value is not finite.
  static __forceinline__ f32 score_bound(const Problem& problem, const AttendedSequence& sequence,
                                         Index head, Index first_query, Index last_query) {
    const Index all_heads = sequence.batch * problem.heads() + head;
    const Index count = ceil_div(sequence.keys, kLinesPerBound);
    const f32 of_keys = longest(problem.key_bounds() + all_heads / Keys::kGqaGroup * count, count);
    constexpr f32 kLongestOfFloat16 = 65504 * 16;
    f32 of_queries = kLongestOfFloat16;
    if constexpr (Problem::kBoundsQueries) {
      const Index first = first_query / kLinesPerBound;
      of_queries = longest(
          problem.query_bounds() + all_heads * ceil_div(sequence.queries, kLinesPerBound) + first,
          last_query / kLinesPerBound + 1 - first);
    }
    return of_queries * problem.query_scale() * of_keys * fabsf(problem.scale());
  }

  /// Whether, beside a key with the term `visible`, one with `hidden` gets no weight at all.
  static __forceinline__ bool outweighs(f32 visible, f32 hidden, f32 bound) {
    constexpr f32 kUnderflow = 200;
    return hidden < visible - 4 * bound - kUnderflow;
  }

  __forceinline__ void trim_hidden(f32 bound) {
    f32 floor = -infinity();
    for (Index i = threadIdx.x % 32; i < end; i += 32) floor = fmaxf(floor, mask_[i].floor);
    floor = combine_in_team<32>(floor, [](f32 a, f32 b) { return fmaxf(a, b); });
    Index lowest = end - 1, highest = 0;
    for (Index i = threadIdx.x % 32; i < end; i += 32) {
      if (outweighs(floor, mask_[i].highest, bound)) continue;
      lowest = min(lowest, i);
      highest = max(highest, i);
    }
    first = combine_in_team<32>(lowest, [](Index a, Index b) { return min(a, b); });
    end = combine_in_team<32>(highest, [](Index a, Index b) { return max(a, b); }) + 1;
  }

  const MaskTile* mask_ = nullptr;
};
