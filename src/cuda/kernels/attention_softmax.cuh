// The online softmax of flash attention, on a warp's scores as the tensor cores leave them: for
// each of `kBlocks` blocks of 16 queries, a lane has two rows and every fourth pair of columns.
#pragma once

#include "attention_operands.cuh"
#include "mma.cuh"
#include "rows.cuh"

/// The sums of one matmul already lie as the next wants its left operand.
template <class T>
__forceinline__ Vec<u32, 4> as_left_operand(const f32* sums) {
  return each_lane<4>([&](int word) {
    if constexpr (kIsHalf<T>) return narrow_pair<T>(sums[2 * word], sums[2 * word + 1]);
    // Any order of keys will do if the values follow it: key 2t goes at t, key 2t + 1 at t + 4.
    if constexpr (!kIsHalf<T>) return bit_cast<u32>(sums[word % 2 * 2 + word / 2]);
  });
}

template <class Problem, class Bias, class Fill, int kBlocks>
class OnlineSoftmax {
 public:
  static constexpr int kTileKeys = Problem::kTileKeys, kRows = 2 * kBlocks;
  static constexpr int kPaddedValueHeadSize = ceil_div(Problem::kValueHeadSize, 16) * 16;
  using Scores = f32[kBlocks][kTileKeys / 2];
  using Output = f32[kBlocks][kPaddedValueHeadSize / 2];
  using ByRow = Vec<f32, kRows>;

  /// What is known of a tile of keys before its scores are. Load it early.
  struct Tile {
    Index first_key;
    Vec<KeyTerms, ceil_div(kTileKeys, 32)> by_key;  ///< Lane `i` has those of keys i, i + 32...
    bool has_plain_mask;
  };

  __forceinline__ OnlineSoftmax(Problem problem, Bias bias, Fill fill,
                                const AttendedSequence& sequence, Index head, Index first_query)
      : problem_(problem),
        bias_(bias),
        fill_(fill),
        sequence_(sequence),
        head_(head),
        first_query_(first_query) {
    const f32 sink = sink_of(problem, head);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      maxima_[row] = sink;
      if (Problem::kSinks && lane() % 4 == 0) totals_[row] = weight_of_sink(sink, unit());
    }
  }

  __forceinline__ Index query_of(int row) const { return first_query_ + 8 * row + lane() / 4; }

  __forceinline__ Tile load_tile(Index first_key, bool has_plain_mask) const {
    const auto by_key = each_lane<ceil_div(kTileKeys, 32)>([&](int i) {
      return KeyTerms::of<Problem, TermKind::by_key>(sequence_, bias_, fill_, head_, 0,
                                                     existing(first_key + 32 * i + lane()));
    });
    return {first_key, by_key, has_plain_mask};
  }

  /// Turns scores into weights. Returns the factors that the output so far must be scaled by.
  __forceinline__ ByRow weigh(Scores& scores, const Tile& tile) {
    f32 scale = problem_.scale();  // What is yet to make logits of `scores`.
    if (kFusesScale && is_plain(tile)) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) is_open_[row] = true;
    } else {
      make_logits(scores, tile);
      scale = 1;
    }
    auto highest = each_lane<2 * kRows>([](int) { return -infinity(); });  // Two chains a row.
    each_sum(scores, [&](f32& score, int row, int key) {
      f32& chain = highest[2 * row + key % 2];
      chain = fmaxf(chain, score);
    });
    ByRow bases, decay;
    bool is_large = !kFusesScale;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const f32 of_tile = combine_in_team<4>(fmaxf(highest[2 * row], highest[2 * row + 1]),
                                             [](f32 a, f32 b) { return fmaxf(a, b); });
      const f32 maximum = fmaxf(maxima_[row], of_tile * scale);
      bases[row] = base_for(maximum);
      decay[row] = op::fast_exp2((maxima_[row] - bases[row]) * op::kLog2E);
      maxima_[row] = maximum;
      totals_[row] *= decay[row];
      is_large |= fabsf(bases[row]) > kLargestFusedBase;
    }
    // One multiply-add can scale a score, subtract the row maximum and change the base. But it
    // would leave the rounding error of a large maximum, and overflow a mask of -FLT_MAX.
    if (!kFusesScale || __any_sync(kWholeWarp, is_large)) {
      each_sum(scores,
               [&](f32& score, int row, int) { score = __fmul_rn(score, scale) - bases[row]; });
      scale = 1;
      bases = {};
    }
    const auto offsets = each_lane<kRows>([&](int row) { return bases[row] * -op::kLog2E; });
    each_sum(scores, [&](f32& score, int row, int) {
      score = op::fast_exp2(score * (scale * op::kLog2E) + offsets[row]);
      if constexpr (!kSame<T, f16>) score *= unit();
      totals_[row] += score;
    });
    return decay;
  }

  static __forceinline__ void rescale(Output& output, const ByRow& decay) {
    each_sum(output, [&](f32& sum, int row, int) { sum *= decay[row]; });
  }

  template <class Values>
  __forceinline__ void write(const Output& output, const Values& v) const {
    const auto either = [](u32 a, u32 b) { return a | b; };
    u32 spoiled = 0;  // A bit for each of the warp's queries that weighs nothing, but summed NaN.
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const f32 total = combine_in_team<4>(totals_[row], [](f32 a, f32 b) { return a + b; });
      bool is_open = true;
      if constexpr (Problem::kZeroRows == ZeroRows::masked)
        is_open = combine_in_team<4>(u32(is_open_[row]), either) != 0;
      const bool is_weightless = weighs_nothing(problem_, total, is_open);
      const bool exists = query_of(row) < sequence_.queries;
      const bool is_spoiled =
          Problem::kZeroRows != ZeroRows::none && is_weightless && total != total;
      if (exists && is_spoiled) spoiled |= 1U << (8 * row + lane() / 4);
      write_row(output, row, is_weightless ? 1 : 1 / total, exists && !is_spoiled);
    }
    if constexpr (Problem::kZeroRows != ZeroRows::none) {
      if (__any_sync(kWholeWarp, spoiled != 0))
        write_weightless_rows(v, combine_in_team<32>(spoiled, either));
    }
  }

 private:
  using T = typename Problem::T;
  static constexpr bool kFusesScale =
      kIsHalf<T> && Problem::kHasPositiveScale && !Problem::kSoftCaps;
  static constexpr f32 kLargestFusedBase = 512;

  static constexpr bool has(TermKind kind) {
    return Problem::kBias == kind || Problem::kFill == kind;
  }
  static __forceinline__ int lane() { return threadIdx.x % 32; }

  __forceinline__ f32 unit() const { return unit_weight<T>(sequence_.keys); }
  __forceinline__ Index existing(Index key) const {
    return max(min(key, sequence_.keys - 1), Index(0));
  }

  /// Calls `visit(sum, row, column less that of the lane's first)` on each of a lane's sums.
  template <int kCount, class Visit>
  static __forceinline__ void each_sum(f32 (&sums)[kBlocks][kCount], Visit visit) {
#pragma unroll
    for (int i = 0; i < kBlocks * kCount; ++i) {
      const int block = i / kCount, k = i % kCount;
      visit(sums[block][k], 2 * block + k / 2 % 2, k / 4 * 8 + k % 2);
    }
  }

  __forceinline__ bool is_within_band(Index first_key) const {
    return first_key >= sequence_.first_key<Problem>(first_query_ + 8 * kRows - 1) &&
           first_key + kTileKeys <= sequence_.end_key<Problem>(first_query_);
  }

  __forceinline__ bool has_later_keys(Index first_key) const {
    return Problem::kCausal && first_key + kTileKeys - 1 > first_query_ + problem_.causal_offset();
  }

  /// Whether every score of the tile is a logit but for its scale.
  __forceinline__ bool is_plain(const Tile& tile) const {
    bool is_plain = is_within_band(tile.first_key) && !has_later_keys(tile.first_key);
    if constexpr (has(TermKind::full)) return is_plain && tile.has_plain_mask;
    if constexpr (!has(TermKind::by_key)) return is_plain;
#pragma unroll
    for (int i = 0; i < ceil_div(kTileKeys, 32); ++i) is_plain &= tile.by_key[i].is_plain();
    return __all_sync(kWholeWarp, is_plain);
  }

  /// Calls `visit(score, row, key, term)` on each of a lane's scores, with its bias or its fill.
  template <TermKind kKind, class Source, class Visit>
  __forceinline__ void each_term(Scores& scores, const Tile& tile, const Source& source,
                                 f32 KeyTerms::* member, Visit visit) const {
    const int own_key = lane() % 4 * 2;
    if constexpr (kKind == TermKind::by_key) {
#pragma unroll
      for (int i = 0; i < kTileKeys / 4; ++i) {
        const int key = i / 2 * 8 + i % 2;
        const f32 term = shuffle(tile.by_key[key / 32].*member, key % 32 + own_key);
#pragma unroll
        for (int row = 0; row < kRows; ++row)
          visit(scores[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2], row, key, term);
      }
    } else if constexpr (kKind == TermKind::full) {
      const Index first_key = tile.first_key + own_key;
      const auto queries =
          each_lane<kRows>([&](int row) { return min(query_of(row), sequence_.queries - 1); });
      bool has_pairs = true;
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        has_pairs &= sequence_.has_term_vectors<2>(source, head_, queries[row], first_key,
                                                   kTileKeys - own_key);
      has_pairs = __all_sync(kWholeWarp, has_pairs);
      // A few at a time, as there are no registers for all.
      constexpr int kBatchKeys = kTileKeys < 64 ? kTileKeys : 64, kPairs = kBatchKeys / 8 * kRows;
#pragma unroll
      for (int first = 0; first < kTileKeys; first += kBatchKeys) {
        const auto address = [&](int row, Index key) {
          return sequence_.term_address(source, head_, queries[row], key);
        };
        Vec<decltype(load<2>(address(0, 0))), kPairs> pairs;
        if (has_pairs) {
          pairs = each_lane<kPairs>([&](int i) {
            return load<2>(address(i % kRows, first_key) + first + i / kRows * 8);
          });
        } else {
          pairs = each_lane<kPairs>([&](int i) {
            const Index key = first_key + first + i / kRows * 8;
            return bit_cast<decltype(load<2>(address(0, 0)))>(
                each_lane<2>([&](int k) { return *address(i % kRows, existing(key + k)); }));
          });
        }
#pragma unroll
        for (int i = 0; i < 2 * kPairs; ++i) {
          const int row = i / 2 % kRows, key = first + i / 2 / kRows * 8 + i % 2;
          visit(scores[row / 2][key / 8 * 4 + row % 2 * 2 + i % 2], row, key, pairs[i / 2][i % 2]);
        }
      }
    }
  }

  __forceinline__ void make_logits(Scores& scores, const Tile& tile) {
    const int own_key = lane() % 4 * 2;
    const Index first_key = tile.first_key + own_key;
    const auto in_tile = [&](Index key) {
      return int(min(max(key - first_key, Index(-1)), Index(kTileKeys)));
    };
    const auto firsts = each_lane<kRows>(
        [&](int row) { return in_tile(sequence_.first_key<Problem>(query_of(row))); });
    const auto ends = each_lane<kRows>(
        [&](int row) { return in_tile(sequence_.end_key<Problem>(query_of(row))); });
    const auto is_in_band = [&](int row, int key) {
      return key < ends[row] && (!Problem::kBand || key >= firsts[row]);
    };
    each_sum(scores, [&](f32& score, int, int) { score = score_of(problem_, score); });
    each_term<Problem::kBias>(scores, tile, bias_, &KeyTerms::bias,
                              [&](f32& score, int row, int key, f32 bias) {
                                if constexpr (Problem::kZeroRows == ZeroRows::masked)
                                  is_open_[row] |= is_in_band(row, key) && bias != -infinity();
                                score += bias;
                              });
    each_term<Problem::kFill>(scores, tile, fill_, &KeyTerms::fill,
                              [](f32& score, int, int, f32 fill) { score = filled(score, fill); });
    if constexpr (Problem::kZeroRows == ZeroRows::masked && Problem::kBias == TermKind::none)
      each_sum(scores, [&](f32&, int row, int key) { is_open_[row] |= is_in_band(row, key); });
    if (has_later_keys(tile.first_key)) {
      const auto lasts = each_lane<kRows>(
          [&](int row) { return in_tile(query_of(row) + problem_.causal_offset()); });
      each_sum(scores, [&](f32& score, int row, int key) {
        if (key > lasts[row]) score = hidden_logit(problem_, score);
      });
    }
    if (is_within_band(tile.first_key)) return;
    each_sum(scores, [&](f32& score, int row, int key) {
      if (!is_in_band(row, key)) score = -infinity();
    });
  }

  __forceinline__ void write_row(const Output& output, int row, f32 factor, bool exists) const {
    constexpr int kWidth = Problem::kValueHeadSize, kPair = kWidth % 2 == 0 ? 2 : 1;
    // Of half types, four lanes first exchange their pairs, so that each stores 16 bytes.
    constexpr int kInChunks = kIsHalf<T> && kWidth % 8 == 0 ? kWidth / 32 * 32 : 0;
    T* target = sequence_.output(problem_, head_, query_of(row));
    const auto element = [&](int first_column, int i) {
      return output[row / 2][first_column / 2 + row % 2 * 2 + i] * factor;
    };
    if constexpr (kInChunks > 0) {
#pragma unroll
      for (int first = 0; first < kInChunks; first += 32) {
        auto pairs = each_lane<4>([&](int j) {
          return narrow_pair<T>(element(first + 8 * j, 0), element(first + 8 * j, 1));
        });
        transpose_in_quad(pairs);
        if (exists) store(target + first + lane() % 4 * 8, bit_cast<Packed<T, 8>>(pairs));
      }
    }
#pragma unroll
    for (int i = kInChunks / 4; i < kPaddedValueHeadSize / 4; i += kPair) {
      const int column = i / 2 * 8 + lane() % 4 * 2 + i % 2;
      if (exists && column < kWidth)
        store(target + column,
              each_lane<kPair>([&](int c) { return element(i / 2 * 8, i % 2 + c); }));
    }
  }

  /// Zero times the values, which is NaN in a column that has one that is not finite.
  template <class Values>
  __forceinline__ void write_weightless_rows(const Values& v, u32 rows) const {
#pragma unroll 1
    for (int column = lane(); column < Problem::kValueHeadSize; column += 32) {
      f32 sum = 0;
#pragma unroll 1
      for (Index key = 0; key < sequence_.keys; ++key)
        sum += 0 * widen(converted<T>(sequence_.line(v, head_, key)[column]));
#pragma unroll 1
      for (int row = 0; row < 8 * kRows; ++row) {
        if ((rows >> row & 1) != 0)
          sequence_.output(problem_, head_, first_query_ + row)[column] = narrow<T>(sum);
      }
    }
  }

  Problem problem_;
  Bias bias_;
  Fill fill_;
  AttendedSequence sequence_;
  Index head_, first_query_;
  f32 maxima_[kRows];
  f32 totals_[kRows] = {};    ///< Of this lane's columns only, until the end.
  bool is_open_[kRows] = {};  ///< Likewise. See `weighs_nothing`.
};
