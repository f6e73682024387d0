// Flash attention: one pass over the keys, with an online softmax. A block takes a tile of
// one head's queries, which it holds; keys and values stream through shared memory.
#pragma once

#include "attention_bounds.cuh"
#include "attention_operands.cuh"
#include "attention_warps.cuh"

template <class Problem, class Queries, class Keys, class Values, class Bias, class Fill>
class FlashAttention {
 public:
  __forceinline__ FlashAttention(Problem problem, Queries q, Keys k, Values v, Bias bias, Fill fill,
                                 char* shared)
      : problem_(problem),
        q_(q),
        k_(k),
        v_(v),
        bias_(bias),
        fill_(fill),
        shared_(aligned_in_shared<Matmuls::kAlignment>(shared)),
        batch_(blockIdx.x) {
    // The last queries come first: under a causal mask they have the most to do.
    const Index tiles = ceil_div(problem.longest(), kTileQueries);
    first_query_ = (tiles - 1 - peel(batch_, tiles)) * kTileQueries;
    head_ = peel(batch_, problem.heads());
    warp_query_ = first_query_ + threadIdx.x / 32 * 16 * kBlocks;
  }

  __forceinline__ void run() {
    wait_for_previous_kernel();
    sequence_ = AttendedSequence::at(problem_, batch_);
    if (Problem::kPacked && first_query_ >= sequence_.queries) return;
    const Index last_query = min(first_query_ + kTileQueries, sequence_.queries) - 1;
    const Index first_step = sequence_.first_key<Problem>(first_query_) / kTileKeys;
    Index steps = ceil_div(sequence_.end_key<Problem>(last_query), kTileKeys);
    if constexpr (Matmuls::kQueriesAreShared)
      load_tile<Problem::kHeadSize, kPaddedHeadSize, Problem::kScalesQueries>(
          q_, query_tile(), first_query_, sequence_.queries);
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) load_step(first_step + stage, steps);
    if constexpr (!Matmuls::kQueriesAreShared) load_queries();
    if constexpr (Problem::kSkipsHiddenKeys) steps = steps_to_visit(steps);
    const f32 sink = sink_of(problem_, head_);
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      row_maxima_[i] = sink;
      if (Problem::kSinks && lane() % 4 == 0)
        totals_[i] = weight_of_sink(sink, unit_weight<T>(sequence_.keys));
    }

#pragma unroll 1
    for (Index step = first_step; step < steps; ++step) {
      if constexpr (kStages == 1) {
        __syncthreads();
        load_step(step, steps);
        wait_for_copies<0>(Matmuls::publish_tiles);
      } else {
        wait_for_copies<kStages - 2>(Matmuls::publish_tiles);
        load_step(step + kStages - 1, steps);
      }
      if (!Matmuls::kQueriesAreShared && warp_query_ >= sequence_.queries) continue;
      const char* stage = shared_ + step % kStages * kStageBytes;
      Scores scores;
      if constexpr (Matmuls::kQueriesAreShared) {
        Matmuls::template multiply_keys<kPaddedHeadSize>(scores, query_tile(), stage);
      } else {
        Matmuls::multiply_keys(scores, queries_, stage);
      }
      make_logits(scores, terms_of(step), step * kTileKeys);
      exponentiate(scores);
      Matmuls::multiply_values(output_, scores, stage + kKeyBytes);
    }
    write_output();
  }

 private:
  using T = typename Problem::T;
  using Matmuls = typename Problem::Matmuls;
  static constexpr int kThreads = 128, kTileQueries = Problem::kTileQueries;
  static constexpr int kBlocks = kTileQueries / 16 / (kThreads / 32);
  static constexpr int kTileKeys = Problem::kTileKeys, kStages = Problem::kStages;
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kPaddedHeadSize = ceil_div(Problem::kHeadSize, 16) * 16;
  static constexpr int kPaddedValueHeadSize = ceil_div(Problem::kValueHeadSize, 16) * 16;
  static constexpr int kKeyBytes = Matmuls::tile_bytes(kPaddedHeadSize);
  static constexpr int kStageBytes = kKeyBytes + Matmuls::tile_bytes(kPaddedValueHeadSize);
  using Scores = f32[kBlocks][kTileKeys / 2];

  static __forceinline__ int lane() { return threadIdx.x % 32; }

  /// A lane has two rows of each block of 16.
  __forceinline__ Index query_of(int row) const { return warp_query_ + 8 * row + lane() / 4; }

  template <class Source>
  __forceinline__ auto line(const Source& source, Index index) const {
    return sequence_.line(source, head_, index);
  }

  __forceinline__ char* query_tile() const { return shared_ + kStages * kStageBytes; }

  /// For each of a step's keys, what is added to its score: its bias, and minus infinity beyond the
  /// last key. If there is a fill for each key, those come next.
  __forceinline__ f32* terms_of(Index step) const {
    constexpr int kTerms = Problem::kFill == TermKind::by_key ? 2 : 1;
    char* terms = query_tile() + (Matmuls::kQueriesAreShared ? kKeyBytes : 0);
    return reinterpret_cast<f32*>(terms) + step % kStages * kTerms * kTileKeys;
  }

  /// At least one, whose loads have begun.
  __forceinline__ Index steps_to_visit(Index all) const {
    static_assert(kStages <= 2);
    const Index seen = ceil_div(first_query_ + kTileQueries + problem_.causal_offset(), kTileKeys);
    if (seen >= all) return all;
    return may_skip_keys<kThreads, Keys>(problem_, sequence_, q_, head_, first_query_) ? seen : all;
  }

  template <int kCount>
  __forceinline__ Packed<T, kCount> scaled_queries(const Packed<T, kCount>& x) const {
    return bit_cast<Packed<T, kCount>>(
        each_lane<kCount>([&](int c) { return narrow<T>(x[c] * problem_.query_scale()); }));
  }

  template <int kWidth, int kPadded, bool kScales = false, class Source>
  __forceinline__ void load_tile(const Source& source, char* tile, Index first_line,
                                 Index lines) const {
    constexpr int kChunks = kPadded / kChunk;
#pragma unroll
    for (int first = 0; first < kTileKeys * kChunks; first += kThreads) {
      const int i = first + threadIdx.x, column = i % kChunks * kChunk;
      if (kTileKeys * kChunks % kThreads != 0 && i >= kTileKeys * kChunks) break;
      const Index index = first_line + i / kChunks;
      const bool exists = index < lines && column < kWidth;
      const auto* from = line(source, exists ? index : 0) + (column < kWidth ? column : 0);
      char* to = tile + Matmuls::template chunk_offset<kPadded>(i / kChunks, i % kChunks);
      if constexpr (Source::kAligned && !Source::kConverted && !kScales) {
        copy_chunk(to, from, exists);
      } else {
        Packed<T, kChunk> chunk = {};
        if constexpr (Source::kAligned) {
          if (exists) chunk = load_as<T, kChunk>(from);
        } else {
          chunk = bit_cast<Packed<T, kChunk>>(each_lane<kChunk>(
              [&](int c) { return exists && column + c < kWidth ? converted<T>(from[c]) : T{}; }));
        }
        if constexpr (kScales) chunk = scaled_queries(chunk);
        store(reinterpret_cast<T*>(to), chunk);
      }
    }
  }

  __forceinline__ void load_step(Index step, Index steps) const {
    if (step < steps) {
      char* stage = shared_ + step % kStages * kStageBytes;
      const Index key = step * kTileKeys + threadIdx.x;
      f32 bias = key < sequence_.keys ? 0 : -infinity(), fill = -infinity();
      if (threadIdx.x < kTileKeys && key < sequence_.keys) {
        if constexpr (Problem::kBias == TermKind::by_key)
          bias = sequence_.term(bias_, head_, 0, key);
        if constexpr (Problem::kFill == TermKind::by_key)
          fill = sequence_.term(fill_, head_, 0, key);
      }
      load_tile<Problem::kHeadSize, kPaddedHeadSize>(k_, stage, step * kTileKeys, sequence_.keys);
      load_tile<Problem::kValueHeadSize, kPaddedValueHeadSize>(v_, stage + kKeyBytes,
                                                               step * kTileKeys, sequence_.keys);
      if (threadIdx.x < kTileKeys) {
        terms_of(step)[threadIdx.x] = bias;
        if constexpr (Problem::kFill == TermKind::by_key)
          terms_of(step)[kTileKeys + threadIdx.x] = fill;
      }
    }
    commit_copies();
  }

  __forceinline__ void load_queries() {
    constexpr int kPerWord = 4 / sizeof(T);
#pragma unroll
    for (int i = 0; i < kBlocks * kPaddedHeadSize / (2 * kChunk); ++i) {
      const int block = i % kBlocks, part = i / kBlocks;
      queries_[block][part] = each_lane<4>([&](int word) {
        const T* from = line(q_, min(query_of(2 * block + word % 2), sequence_.queries - 1));
        const int column = (2 * part + word / 2) * kChunk + lane() % 4 * kPerWord;
        if constexpr (Queries::kAligned) {
          return column < Problem::kHeadSize ? *reinterpret_cast<const u32*>(from + column) : 0;
        } else {
          return bit_cast<u32>(each_lane<kPerWord>(
              [&](int c) { return column + c < Problem::kHeadSize ? from[column + c] : T{}; }));
        }
      });
      if constexpr (Problem::kScalesQueries) {
        queries_[block][part] = bit_cast<Vec<u32, 4>>(
            scaled_queries(bit_cast<Packed<T, kChunk>>(queries_[block][part])));
      }
    }
  }

  /// Calls `visit(sum, row, column)` on each of a lane's sums.
  template <int kCount, class Visit>
  static __forceinline__ void each_sum(f32 (&sums)[kBlocks][kCount], Visit visit) {
#pragma unroll
    for (int i = 0; i < kBlocks * kCount; ++i) {
      const int block = i / kCount, k = i % kCount;
      const int row = 2 * block + k / 2 % 2;
      const int column = k / 4 * 8 + lane() % 4 * 2 + k % 2;
      visit(sums[block][k], row, column);
    }
  }

  __forceinline__ void make_logits(Scores& scores, const f32* terms, Index first_key) {
    each_sum(scores, [&](f32& score, int row, int key) {
      const auto element_of = [&](const auto& term) {
        return sequence_.term(term, head_, min(query_of(row), sequence_.queries - 1),
                              min(first_key + key, sequence_.keys - 1));
      };
      f32 bias = terms[key];
      score = score_of(problem_, score) + bias;
      if constexpr (Problem::kBias == TermKind::full) {
        bias = element_of(bias_);
        score += bias;
      }
      if constexpr (Problem::kZeroRows == ZeroRows::masked) {
        const bool is_in_band =
            !Problem::kBand || sequence_.is_in_band<Problem>(query_of(row), first_key + key);
        is_open_[row] |= is_in_band && bias != -infinity();
      }
      if constexpr (Problem::kFill == TermKind::by_key)
        score = filled(score, terms[kTileKeys + key]);
      if constexpr (Problem::kFill == TermKind::full) {
        const f32 fill = element_of(fill_);
        score = first_key + key < sequence_.keys ? filled(score, fill) : -infinity();
      }
    });
    if constexpr (Problem::kBand) {
      const bool is_all_visible =
          first_key >= sequence_.first_key<Problem>(warp_query_ + 16 * kBlocks - 1) &&
          first_key + kTileKeys <= sequence_.end_key<Problem>(warp_query_);
      if (is_all_visible) return;
      each_sum(scores, [&](f32& score, int row, int key) {
        if (!sequence_.is_in_band<Problem>(query_of(row), first_key + key)) score = -infinity();
      });
    }
    if constexpr (Problem::kCausal) {
      if (first_key + kTileKeys - 1 <= warp_query_ + problem_.causal_offset()) return;
      each_sum(scores, [&](f32& score, int row, int key) {
        if (first_key + key > query_of(row) + problem_.causal_offset())
          score = first_key + key < sequence_.keys ? hidden_logit(problem_, score) : -infinity();
      });
    }
  }

  // The row maximum is subtracted before the change of base, which would overflow a mask of
  // -FLT_MAX.
  __forceinline__ void exponentiate(Scores& scores) {
    auto maxima = each_lane<2 * kBlocks>([&](int row) { return row_maxima_[row]; });
    each_sum(scores, [&](f32& score, int row, int) { maxima[row] = fmaxf(maxima[row], score); });
    Vec<f32, 2 * kBlocks> decay;
#pragma unroll
    for (int row = 0; row < 2 * kBlocks; ++row) {
      f32 maximum = fmaxf(maxima[row], shuffle(maxima[row], lane() ^ 1));
      maximum = fmaxf(maximum, shuffle(maximum, lane() ^ 2));
      maxima[row] = base_for(maximum);
      decay[row] = op::fast_exp2((row_maxima_[row] - maxima[row]) * op::kLog2E);
      row_maxima_[row] = maximum;
      totals_[row] *= decay[row];
    }
    each_sum(output_, [&](f32& sum, int row, int) { sum *= decay[row]; });
    const f32 unit = unit_weight<T>(sequence_.keys);
    each_sum(scores, [&](f32& score, int row, int) {
      score = op::fast_exp2((score - maxima[row]) * op::kLog2E);
      if constexpr (!kSame<T, f16>) score *= unit;
      totals_[row] += score;
    });
  }

  __forceinline__ void write_output() {
    constexpr int kWidth = Problem::kValueHeadSize % 2 == 0 ? 2 : 1;
    const auto either = [](u32 a, u32 b) { return a | b; };
    u32 spoiled = 0;  // A bit for each of the warp's queries that weighs nothing, but summed NaN.
#pragma unroll
    for (int row = 0; row < 2 * kBlocks; ++row) {
      f32 total = totals_[row] + shuffle(totals_[row], lane() ^ 1);
      total += shuffle(total, lane() ^ 2);
      bool is_open = true;
      if constexpr (Problem::kZeroRows == ZeroRows::masked)
        is_open = combine_in_team<4>(u32(is_open_[row]), either) != 0;
      if (query_of(row) >= sequence_.queries) continue;
      const bool is_weightless = weighs_nothing(problem_, total, is_open);
      if (Problem::kZeroRows != ZeroRows::none && is_weightless && total != total) {
        spoiled |= 1U << (8 * row + lane() / 4);
        continue;
      }
      const f32 factor = is_weightless ? 1 : 1 / total;
      T* target = sequence_.output(problem_, head_, query_of(row));
#pragma unroll
      for (int i = 0; i < kPaddedValueHeadSize / 4; i += kWidth) {
        const int column = i / 2 * 8 + lane() % 4 * 2 + i % 2;
        const f32* sums = &output_[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2];
        if (column >= Problem::kValueHeadSize) continue;
        store(target + column, each_lane<kWidth>([&](int c) { return sums[c] * factor; }));
      }
    }
    if constexpr (Problem::kZeroRows != ZeroRows::none) {
      if (__any_sync(kWholeWarp, spoiled != 0))
        write_weightless_rows(combine_in_team<32>(spoiled, either));
    }
  }

  /// Zero times the values, which is NaN in a column that has one that is not finite.
  __forceinline__ void write_weightless_rows(u32 rows) const {
#pragma unroll 1
    for (int column = lane(); column < Problem::kValueHeadSize; column += 32) {
      f32 sum = 0;
      for (Index key = 0; key < sequence_.keys; ++key)
        sum += 0 * widen(converted<T>(line(v_, key)[column]));
#pragma unroll 1
      for (int row = 0; row < 16 * kBlocks; ++row) {
        if ((rows >> row & 1) != 0)
          sequence_.output(problem_, head_, warp_query_ + row)[column] = narrow<T>(sum);
      }
    }
  }

  Problem problem_;
  Queries q_;
  Keys k_;
  Values v_;
  Bias bias_;
  Fill fill_;
  char* shared_;
  AttendedSequence sequence_;
  Index batch_, head_, first_query_, warp_query_;
  Vec<u32, 4> queries_[kBlocks][kPaddedHeadSize / (2 * kChunk)];
  f32 output_[kBlocks][kPaddedValueHeadSize / 2] = {};
  f32 row_maxima_[2 * kBlocks];
  f32 totals_[2 * kBlocks] = {};    ///< Of this lane's columns only, until the end.
  bool is_open_[2 * kBlocks] = {};  ///< Likewise. See `weighs_nothing`.
};

template <class Problem, class Queries, class Keys, class Values, class Bias, class Fill>
__forceinline__ void flash_attention(Problem problem, Queries q, Keys k, Values v, Bias bias,
                                     Fill fill) {
  extern __shared__ __align__(128) char shared[];
  FlashAttention<Problem, Queries, Keys, Values, Bias, Fill>(problem, q, k, v, bias, fill, shared)
      .run();
}
