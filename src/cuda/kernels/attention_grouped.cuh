// Decode attention on the tensor cores, for half types. A block takes one key head and up to 8 of
// the queries that share it, so the KV cache is read once. Each warp takes its own tiles of keys,
// straight from memory into fragments: the order of a head's elements is free, so a lane keeps
// whole chunks of 16 bytes.
//
//   scores [query][key]      = q k^T      the queries are the upper half of the A operand
//   output [element][query] += v^T p^T    which leaves them as the next B operand
//
// Long contexts are split over blocks (split-KV), as many as the sequence's length repays. Those
// merge through their cluster, or else through the workspace and `merge_splits`.
#pragma once

#include "attention_operands.cuh"
#include "hopper.cuh"
#include "rows.cuh"
#include "updates.cuh"

constexpr int kGroupedRows = 8;

/// Of one element of the output: the share of a softmax that some of the keys make.
struct PartialElement {
  f32 sum, maximum, total;
  bool is_open;
};

/// The same for all of a block's rows. Sums and totals are scaled by their own maximum.
template <int kWidth>
struct alignas(16) PartialRows {
  f32 sums[kGroupedRows][kWidth];
  f32 maximum[kGroupedRows], total[kGroupedRows];
  u32 is_open[kGroupedRows];

  __forceinline__ void set(int row, int column, const PartialElement& element) {
    sums[row][column] = element.sum;
    if (column > 0) return;
    maximum[row] = element.maximum;
    total[row] = element.total;
    is_open[row] = element.is_open;
  }

  /// Of the first `count` of `parts`.
  template <int kMost>
  static __forceinline__ PartialElement merged(const PartialRows* parts, int count, int row,
                                               int column) {
    const auto each = each_lane<kMost>([&](int i) -> PartialElement {
      if (i >= count) return {0, -infinity(), 0, false};
      const PartialRows& part = parts[i];
      return {part.sums[row][column], part.maximum[row], part.total[row], part.is_open[row] != 0};
    });
    PartialElement all{0, -infinity(), 0, false};
#pragma unroll
    for (int i = 0; i < kMost; ++i) all.maximum = fmaxf(all.maximum, each[i].maximum);
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      const f32 decay = decay_between(each[i].maximum, base_for(all.maximum));
      all.sum += each[i].sum * decay;
      all.total += each[i].total * decay;
      all.is_open |= each[i].is_open;
    }
    return all;
  }
};

/// The queries and keys that one block, or the blocks that split them, attend with.
template <class Problem>
struct QueryGroup {
  using Partial = PartialRows<Problem::kValueHeadSize>;
  static constexpr int kGroup = Problem::kGqaGroup;
  static constexpr int kKeysPerPass = Problem::kWarps * Problem::kTileKeys;

  Problem problem;
  Index batch, key_head, first_row;
  AttendedSequence sequence;
  Index first_key, end_key;

  __forceinline__ QueryGroup(Problem problem, Index index) : problem(problem), batch(index) {
    first_row = peel(batch, ceil_div(all_rows(), kGroupedRows)) * kGroupedRows;
    key_head = peel(batch, problem.heads() / kGroup);
  }

  __forceinline__ void read_lengths() {
    sequence = AttendedSequence::at(problem, batch);
    first_key = sequence.first_key<Problem>(0);
    end_key = sequence.end_key<Problem>(problem.queries() - 1);
  }

  __forceinline__ Index all_rows() const { return problem.queries() * kGroup; }
  __forceinline__ int rows() const { return min(all_rows() - first_row, Index(kGroupedRows)); }
  __forceinline__ Index query(int row) const { return (first_row + row) / kGroup; }
  __forceinline__ Index head(int row) const {
    return key_head * kGroup + (first_row + row) % kGroup;
  }

  __forceinline__ int splits() const {
    return min(max(ceil_div(end_key - first_key, kKeysPerPass), Index(1)), Problem::kSplitKv);
  }

  /// Calls `visit(row, column)` for this thread's elements of the output.
  template <class Visit>
  __forceinline__ void each_element(Visit visit) const {
    constexpr int kWidth = Problem::kValueHeadSize;
    for (int i = threadIdx.x; i < rows() * kWidth; i += 32 * Problem::kWarps)
      visit(i / kWidth, i % kWidth);
  }

  __forceinline__ void write(int row, int column, const PartialElement& x) const {
    const f32 y = weighs_nothing(problem, x.total, x.is_open) ? 0 * x.sum : x.sum / x.total;
    sequence.output(problem, head(row), query(row))[column] = narrow<typename Problem::T>(y);
  }

  __forceinline__ void write_merged(const Partial* parts) const {
    each_element([&](int row, int column) {
      write(row, column, Partial::template merged<Problem::kSplitKv>(parts, splits(), row, column));
    });
  }
};

/// Keys or values that are only read, with the methods of an `AppendedHead`.
template <class Source>
struct StoredHead {
  Source source;
  Index batch, head;

  __forceinline__ StoredHead(const Source& source, Index batch, Index head, Index)
      : source(source), batch(batch), head(head) {}

  __forceinline__ auto line(Index row) const {
    return source.data() + batch * source.batch_stride() + head * source.head_stride() +
           row * source.line_stride();
  }
};

template <class Problem, class Queries, class Keys, class Values, class Bias, class Fill>
class GroupedAttention {
 public:
  __forceinline__ GroupedAttention(Problem problem, Queries q, Keys k, Values v, Bias bias,
                                   Fill fill, char* shared)
      : problem_(problem),
        q_(q),
        k_(k),
        v_(v),
        bias_(bias),
        fill_(fill),
        by_warp_(reinterpret_cast<Partial*>(shared)),
        group_(problem, blockIdx.x / kSplitKv) {}

  __forceinline__ void run() {
    if constexpr (Problem::kInCluster) {
      arrive_in_cluster();
      wait_for_cluster();  // Until every block has started.
    }
    prefetch_first_tile();
    wait_for_previous_kernel();

    const auto queries = load_queries();
    group_.read_lengths();
    const auto keys = head_of(k_);
    const auto values = head_of(v_);
    const int splits = group_.splits();
    if (split() < splits) {
      if (unit_index() == 0) maximum_ = sink_of(problem_, group_.head(own_row()));
      if (Problem::kSinks && lane() % 4 == 0) total_ = weight_of_sink(maximum_, unit());
      const Index stride = splits * kWarps * kTileKeys;
#pragma unroll 1
      for (Index key = first_tile(); key < group_.end_key; key += stride) {
        const Tile tile = load_tile(keys, values, key);
        prefetch_tile(keys, values, key + stride);
        attend(queries, tile, key);
        if constexpr (Problem::kAppends) keep_tile(keys, values, tile, key);
      }
    }
    if constexpr (Problem::kAppends) {
      const int thread = unit_index() * 32 + lane(), threads = kSplitKv * kWarps * 32;
      if (group_.first_row == 0) {
        keys.write_all_but(group_.first_key, group_.end_key, thread, threads);
        values.write_all_but(group_.first_key, group_.end_key, thread, threads);
      }
    }
    finish(splits);
  }

 private:
  using T = typename Problem::T;
  using Partial = typename QueryGroup<Problem>::Partial;
  using Chunk = Vec<u32, 4>;
  static constexpr int kWarps = Problem::kWarps, kSplitKv = Problem::kSplitKv;
  static constexpr int kTileKeys = Problem::kTileKeys;
  static constexpr int kHeadSize = Problem::kHeadSize, kValueHeadSize = Problem::kValueHeadSize;
  /// That a lane holds. Four lanes share a key, and eight a value.
  static constexpr int kKeyChunks = ceil_div(kHeadSize, 32);
  static constexpr int kValueChunks = ceil_div(kValueHeadSize, 64);

  struct Tile {
    Chunk keys[kTileKeys / 8][kKeyChunks];
    Chunk values[kTileKeys / 4][kValueChunks];
  };

  static __forceinline__ int lane() { return threadIdx.x % 32; }
  static __forceinline__ int split() { return blockIdx.x % kSplitKv; }
  /// Of this warp among all that share the keys.
  static __forceinline__ int unit_index() { return split() * kWarps + threadIdx.x / 32; }

  /// The key of a lane's score `i`, and of its value `i`.
  static __forceinline__ int scored_key(int i) { return i / 2 * 8 + lane() % 4 * 2 + i % 2; }
  static __forceinline__ int key_column(int chunk) { return (chunk * 4 + lane() % 4) * 8; }
  static __forceinline__ int value_column(int chunk) { return (chunk * 8 + lane() / 4) * 8; }

  __forceinline__ int own_row() const { return min(lane() / 4, group_.rows() - 1); }
  __forceinline__ Index first_tile() const { return group_.first_key + unit_index() * kTileKeys; }
  __forceinline__ f32 unit() const { return unit_weight<T>(group_.sequence.keys); }

  template <class Source>
  __forceinline__ auto head_of(const Source& source) const {
    const Index start = group_.sequence.position;
    if constexpr (Problem::kAppends) {
      return AppendedHead<Source>(source, group_.batch, group_.key_head, start);
    } else {
      return StoredHead<Source>(source, group_.batch, group_.key_head, start);
    }
  }

  template <class KeyHead, class ValueHead>
  __forceinline__ void prefetch_tile(const KeyHead& keys, const ValueHead& values,
                                     Index first) const {
    constexpr int kLineElements = 64;
    const Index key = first + lane();
    if (lane() >= kTileKeys || key >= group_.end_key) return;
#pragma unroll
    for (int c = 0; c < kHeadSize; c += kLineElements) prefetch_to_l2(keys.line(key) + c);
#pragma unroll
    for (int c = 0; c < kValueHeadSize; c += kLineElements) prefetch_to_l2(values.line(key) + c);
  }

  // The lengths may not be written yet, so here they are only a hint, and are kept in bounds.
  __forceinline__ void prefetch_first_tile() {
    group_.read_lengths();
    if constexpr (Problem::kAppends) {
      group_.end_key = min(group_.end_key, k_.past_rows());
      group_.sequence.position = group_.end_key;
    }
    group_.end_key = min(group_.end_key, problem_.keys());
    if (group_.first_key < 0 || group_.first_key >= group_.end_key) return;
    prefetch_tile(head_of(k_), head_of(v_), first_tile());
  }

  __forceinline__ Vec<Chunk, kKeyChunks> load_queries() const {
    const T* line = group_.sequence.line(q_, group_.head(own_row()), group_.query(own_row()));
    return each_lane<kKeyChunks>([&](int c) {
      if (key_column(c) >= kHeadSize) return Chunk{};
      const auto stored = load<8>(line + key_column(c));
      if constexpr (!Problem::kScalesQueries) return bit_cast<Chunk>(stored);
      return each_lane<4>([&](int i) {
        const f32 scale = problem_.query_scale();
        return narrow_pair<T>(stored[2 * i] * scale, stored[2 * i + 1] * scale);
      });
    });
  }

  /// Calls `visit(the head, a key, a column, the chunk of the tile, whether that exists)`.
  template <class KeyHead, class ValueHead, class AnyTile, class Visit>
  __forceinline__ void each_chunk(const KeyHead& keys, const ValueHead& values, AnyTile& tile,
                                  Index first, Visit visit) const {
#pragma unroll
    for (int i = 0; i < kTileKeys / 8 * kKeyChunks; ++i) {
      const Index key = first + i / kKeyChunks * 8 + lane() / 4;
      const int column = key_column(i % kKeyChunks);
      visit(keys, key, column, tile.keys[i / kKeyChunks][i % kKeyChunks],
            key < group_.end_key && column < kHeadSize);
    }
#pragma unroll
    for (int i = 0; i < kTileKeys / 4 * kValueChunks; ++i) {
      const Index key = first + scored_key(i / kValueChunks);
      const int column = value_column(i % kValueChunks);
      visit(values, key, column, tile.values[i / kValueChunks][i % kValueChunks],
            key < group_.end_key && column < kValueHeadSize);
    }
  }

  template <class KeyHead, class ValueHead>
  __forceinline__ Tile load_tile(const KeyHead& keys, const ValueHead& values, Index first) const {
    Tile tile;
    each_chunk(keys, values, tile, first,
               [&](const auto& head, Index key, int column, Chunk& chunk, bool exists) {
                 chunk = exists ? bit_cast<Chunk>(load_as<T, 8>(head.line(key) + column)) : Chunk{};
               });
    return tile;
  }

  template <class KeyHead, class ValueHead>
  __forceinline__ void keep_tile(const KeyHead& keys, const ValueHead& values, const Tile& tile,
                                 Index first) const {
    if (group_.first_row != 0) return;
    each_chunk(keys, values, tile, first,
               [&](const auto& head, Index key, int column, const Chunk& chunk, bool exists) {
                 if (exists) head.keep(key, column, bit_cast<Packed<T, 8>>(chunk));
               });
  }

  __forceinline__ void attend(const Vec<Chunk, kKeyChunks>& queries, const Tile& tile,
                              Index first) {
    const Index head = group_.head(own_row()), query = group_.query(own_row());
    f32 logits[kTileKeys / 4];
    f32 higher = maximum_;
#pragma unroll
    for (int j = 0; j < kTileKeys / 8; ++j) {
      f32 dots[4] = {};
#pragma unroll
      for (int i = 0; i < 4 * kKeyChunks; i += 2) {
        const Chunk &q = queries[i / 4], &k = tile.keys[j][i / 4];
        TensorCores<T>::multiply(dots, {q[i % 4], 0, q[i % 4 + 1], 0}, {k[i % 4], k[i % 4 + 1]});
      }
#pragma unroll
      for (int i = 2 * j; i < 2 * j + 2; ++i) {
        const Index key = first + scored_key(i);
        const auto terms = KeyTerms::at<Problem>(group_.sequence, bias_, fill_, head, query, key);
        is_open_ |= terms.bias != -infinity();
        logits[i] = terms.logit(problem_, dots[i % 2], query, key);
        higher = fmaxf(higher, logits[i]);
      }
    }

    higher = combine_in_team<4>(higher, [](f32 a, f32 b) { return fmaxf(a, b); });
    const f32 base = base_for(higher), decay = decay_between(maximum_, base);
    maximum_ = higher;
    total_ *= decay;
    const auto decays = each_lane<2>([&](int i) { return shuffle(decay, lane() % 4 * 8 + 4 * i); });
#pragma unroll
    for (int i = 0; i < 16 * kValueChunks; ++i) output_[i / 4][i % 4] *= decays[i % 2];

    const auto weights = each_lane<kTileKeys / 4>([&](int i) {
      const f32 exponential = op::fast_exp2((logits[i] - base) * op::kLog2E) * unit();
      total_ += exponential;
      return fmaxf(exponential, 0.0F);
    });
#pragma unroll
    for (int i = 0; i < kTileKeys / 4; i += 4) {
      const Vec<u32, 2> p{narrow_pair<T>(weights[i], weights[i + 1]),
                          narrow_pair<T>(weights[i + 2], weights[i + 3])};
#pragma unroll
      for (int word = 0; word < 4 * kValueChunks; ++word) {
        const auto transposed = each_lane<4>([&](int part) {
          constexpr u32 kLowHalves = 0x5410, kHighHalves = 0x7632;
          const int key = i + part / 2 * 2;
          return __byte_perm(tile.values[key][word / 4][word % 4],
                             tile.values[key + 1][word / 4][word % 4],
                             part % 2 == 0 ? kLowHalves : kHighHalves);
        });
        TensorCores<T>::multiply(output_[word], transposed, p);
      }
    }
  }

  __forceinline__ void store_partial(Partial& own) const {
    const f32 total = combine_in_team<4>(total_, [](f32 a, f32 b) { return a + b; });
    const u32 is_open = combine_in_team<4>(u32(is_open_), [](u32 a, u32 b) { return a | b; });
    if (lane() % 4 == 0) {
      own.maximum[lane() / 4] = maximum_;
      own.total[lane() / 4] = total;
      own.is_open[lane() / 4] = is_open;
    }
#pragma unroll
    for (int i = 0; i < 2 * kValueChunks; ++i) {
      const int row = lane() % 4 * 2 + i % 2, chunk = i / 2;
      if (row >= group_.rows() || value_column(chunk) >= kValueHeadSize) continue;
      store(&own.sums[row][value_column(chunk)],
            each_lane<8>([&](int c) { return output_[chunk * 4 + c / 2][c % 2 * 2 + i % 2]; }));
    }
  }

  __forceinline__ Partial* by_split() const {
    if constexpr (Problem::kInCluster) {
      return in_block(0, by_warp_ + kWarps);
    } else {
      return reinterpret_cast<Partial*>(problem_.partials()) + blockIdx.x / kSplitKv * kSplitKv;
    }
  }

  __forceinline__ void finish(int splits) const {
    if (split() < splits) {
      store_partial(by_warp_[threadIdx.x / 32]);
      __syncthreads();
      group_.each_element([&](int row, int column) {
        const PartialElement element =
            Partial::template merged<kWarps>(by_warp_, kWarps, row, column);
        if (kSplitKv == 1 || splits == 1) return group_.write(row, column, element);
        by_split()[split()].set(row, column, element);
      });
    }
    if constexpr (Problem::kInCluster) {
      if (splits == 1) return;
      arrive_in_cluster();
      wait_for_cluster();
      if (split() == 0) group_.write_merged(by_warp_ + kWarps);
    }
  }

  Problem problem_;
  Queries q_;
  Keys k_;
  Values v_;
  Bias bias_;
  Fill fill_;
  Partial* by_warp_;  ///< In a cluster, one for each block follows.
  QueryGroup<Problem> group_;
  f32 output_[4 * kValueChunks][4] = {};
  f32 maximum_ = -infinity();
  f32 total_ = 0;  ///< Of this lane's keys only, until the end.
  bool is_open_ = false;
};

template <class Problem, class Queries, class Keys, class Values, class Bias, class Fill>
__forceinline__ void grouped_attention(Problem problem, Queries q, Keys k, Values v, Bias bias,
                                       Fill fill) {
  extern __shared__ __align__(128) char shared[];
  GroupedAttention<Problem, Queries, Keys, Values, Bias, Fill>(problem, q, k, v, bias, fill, shared)
      .run();
}

template <class Problem>
__forceinline__ void merge_splits(Problem problem) {
  QueryGroup<Problem> group(problem, blockIdx.x);
  wait_for_previous_kernel();
  group.read_lengths();
  using Partial = typename QueryGroup<Problem>::Partial;
  const auto* parts = reinterpret_cast<const Partial*>(problem.partials());
  if (group.splits() > 1) group.write_merged(parts + blockIdx.x * Problem::kSplitKv);
}
