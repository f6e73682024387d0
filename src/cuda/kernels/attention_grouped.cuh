// Decode attention on the tensor cores, for half types. A block takes one key head and up to 8 of
// the queries that share it, so the KV cache is read once. Each warp streams its own tiles of 16
// keys through shared memory, and waits for no other.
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

constexpr int kGroupedRows = 8, kGroupedTileKeys = 16;

/// Of one element of the output: the share of a softmax that some of the keys make.
struct PartialElement {
  f32 sum, maximum, total;
  bool is_open;
};

/// The same for all of a block's rows. Sums and totals are scaled by their own maximum.
template <int kWidth>
struct alignas(16) PartialRows {
  f32 sums[kGroupedRows][kWidth + 4];  ///< Padded, against bank conflicts.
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
  static constexpr int kKeysInFlight = Problem::kWarps * Problem::kStages * kGroupedTileKeys;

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
    return min(max(ceil_div(end_key - first_key, kKeysInFlight), Index(1)), Problem::kSplitKv);
  }

  /// Calls `visit(row, column)` for this thread's elements of the output.
  template <class Visit>
  __forceinline__ void each_element(Visit visit) const {
    constexpr int kWidth = Problem::kValueHeadSize;
#pragma unroll 1
    for (int i = threadIdx.x; i < rows() * kWidth; i += 32 * Problem::kWarps)
      visit(i / kWidth, i % kWidth);
  }

  __forceinline__ void write(int row, int column, const PartialElement& x) const {
    const f32 y = weighs_nothing(problem, x.total, x.is_open)
                      ? 0 * x.sum
                      : x.sum * op::fast_reciprocal(x.total);
    sequence.output(problem, head(row), query(row))[column] = narrow<typename Problem::T>(y);
  }

  __forceinline__ void write_merged(const Partial* parts) const {
    each_element([&](int row, int column) {
      write(row, column, Partial::template merged<Problem::kSplitKv>(parts, splits(), row, column));
    });
  }
};

/// Keys or values that are only read, in place of an `AppendedHead`.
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
        shared_(shared),
        group_(problem, blockIdx.x / kSplitKv) {}

  template <class QueryProducer, class KeyProducer>
  __forceinline__ void run(QueryProducer query_producer, KeyProducer key_producer) {
    let_next_kernel_start();
    if constexpr (Problem::kInCluster) {
      arrive_in_cluster_relaxed();
      wait_for_cluster();  // Until every block has started.
    }
    if constexpr (Problem::kAppends) prefetch_cache();
    wait_for_previous_kernel();

    group_.read_lengths();
    produce(query_producer, key_producer);
    const auto queries = load_queries();
    const int splits = group_.splits();
    if (split() < splits) stream_keys(queries, splits * kWarps * kTileKeys);
    if constexpr (Problem::kAppends) {
      const int thread = warp_in_group() * 32 + lane(), threads = kSplitKv * kWarps * 32;
      if (group_.first_row == 0) {
        head_of(k_).write_all_but(group_.first_key, group_.end_key, thread, threads);
        head_of(v_).write_all_but(group_.first_key, group_.end_key, thread, threads);
      }
    }
    finish(splits);
  }

 private:
  using T = typename Problem::T;
  using Partial = typename QueryGroup<Problem>::Partial;
  static constexpr int kWarps = Problem::kWarps, kSplitKv = Problem::kSplitKv;
  static constexpr int kTileKeys = kGroupedTileKeys, kStages = Problem::kStages;
  static constexpr int kHeadSize = Problem::kHeadSize, kValueHeadSize = Problem::kValueHeadSize;
  /// Of 16 elements each.
  static constexpr int kKeyParts = ceil_div(kHeadSize, 16),
                       kValueParts = ceil_div(kValueHeadSize, 16);
  using QueryFragments = Vec<Vec<u32, 2>, kKeyParts>;

  // One spare chunk on each line keeps the lines of a matrix in different banks.
  struct Tile {
    T keys[kTileKeys][16 * kKeyParts + 8];
    T values[kTileKeys][16 * kValueParts + 8];
  };
  /// The warps' tiles, or afterwards their partial results. In a cluster, the blocks' follow.
  static constexpr int kWarpBytes = kWarps * kStages * sizeof(Tile);
  static_assert(sizeof(Partial) <= sizeof(Tile));

  static __forceinline__ int lane() { return threadIdx.x % 32; }
  static __forceinline__ int split() { return blockIdx.x % kSplitKv; }
  static __forceinline__ int warp_in_group() { return split() * kWarps + threadIdx.x / 32; }

  __forceinline__ int own_row() const { return min(lane() / 4, group_.rows() - 1); }
  __forceinline__ Index first_tile() const {
    return group_.first_key + warp_in_group() * kTileKeys;
  }
  __forceinline__ f32 unit() const { return unit_weight<T>(group_.sequence.keys); }

  __forceinline__ Tile& tile_at(u32 turn) const {
    return reinterpret_cast<Tile*>(shared_)[threadIdx.x / 32 * kStages + turn % kStages];
  }

  template <class Source>
  __forceinline__ auto head_of(const Source& source) const {
    const Index start = group_.sequence.position;
    if constexpr (Problem::kAppends) {
      return AppendedHead<Source>(source, group_.batch, group_.key_head, start);
    } else {
      return StoredHead<Source>(source, group_.batch, group_.key_head, start);
    }
  }

  /// Brings the first keys and values to L2 while the kernel before runs. Their number may not be
  /// written yet, but any number is harmless once it is clamped.
  __forceinline__ void prefetch_cache() const {
    constexpr int kMostBytes = 4 << 20;  // For all blocks. More would hold up that kernel.
    constexpr int kLineElements = 128 / sizeof(T);
    i64 start;
    asm volatile("ld.relaxed.gpu.global.s64 %0, [%1];"
                 : "=l"(start)
                 : "l"(problem_.starts() + group_.batch));
    const Index end = min(max(start, i64(0)), i64(k_.past_rows()));
    const Index first = Problem::kKeysBefore < 0 ? 0 : max(end - Problem::kKeysBefore, Index(0));
    const Index most =
        kMostBytes / ((kHeadSize + kValueHeadSize) * sizeof(T)) / (gridDim.x / kSplitKv);
    const auto prefetch = [&](const auto& cache, int width) {
      const AppendedHead head(cache, group_.batch, group_.key_head, end);
      const int lines = ceil_div(width, kLineElements);
#pragma unroll 1
      for (Index i = warp_in_group() * 32 + lane(); i < min(end - first, most) * lines;
           i += kSplitKv * kWarps * 32)
        prefetch_line_to_l2(head.line(first + i / lines) + i % lines * kLineElements);
    };
    prefetch(k_, kHeadSize);
    prefetch(v_, kValueHeadSize);
  }

  /// Computes the block's queries and fresh keys, such as by RoPE. Blocks that share some write the
  /// same values. The keys go to the last threads, so that they need not wait for the queries.
  template <class QueryProducer, class KeyProducer>
  __forceinline__ void produce(QueryProducer queries, KeyProducer keys) const {
    constexpr int kChunks = kHeadSize / 8, kThreads = 32 * kWarps;
    constexpr bool kHasQueries = !kSame<QueryProducer, NoProducer>;
    constexpr bool kHasKeys = !kSame<KeyProducer, NoProducer>;
    if constexpr (kHasQueries) {
#pragma unroll 1
      for (int i = threadIdx.x; i < group_.rows() * kChunks; i += kThreads) {
        const int row = i / kChunks;
        const T* line = group_.sequence.line(q_, group_.head(row), group_.query(row));
        queries.template compute<8>(line + i % kChunks * 8);
      }
    }
    if constexpr (kHasKeys) {
#pragma unroll 1
      for (Index i = kThreads - 1 - threadIdx.x; i < problem_.queries() * kChunks; i += kThreads)
        keys.template compute<8>(head_of(k_).fresh_line(i / kChunks) + i % kChunks * 8);
    }
    if constexpr (kHasQueries || kHasKeys) __syncthreads();
  }

  __forceinline__ QueryFragments load_queries() const {
    const T* line = group_.sequence.line(q_, group_.head(own_row()), group_.query(own_row()));
    return each_lane<kKeyParts>([&](int part) {
      return each_lane<2>([&](int half) -> u32 {
        if (16 * part + 8 * half >= kHeadSize) return 0;
        const auto pair = load<2>(line + 16 * part + 8 * half + lane() % 4 * 2);
        if constexpr (!Problem::kScalesQueries) return bit_cast<u32>(pair);
        return narrow_pair<T>(pair[0] * problem_.query_scale(), pair[1] * problem_.query_scale());
      });
    });
  }

  /// Calls `visit(a key, a column, its chunk of `lines`, whether that exists)` on a lane's chunks.
  template <int kWidth, int kPitch, class Visit>
  __forceinline__ void each_chunk(T (&lines)[kTileKeys][kPitch], Index first, Visit visit) const {
    constexpr int kChunks = kPitch / 8 - 1;
#pragma unroll
    for (int i = 0; i < kTileKeys * kChunks; i += 32) {
      const int line = (i + lane()) / kChunks, column = (i + lane()) % kChunks * 8;
      visit(first + line, column, &lines[line][column],
            first + line < group_.end_key && column < kWidth);
    }
  }

  template <int kWidth, class Head, class Lines>
  __forceinline__ void copy_lines(const Head& head, Lines& lines, Index first) const {
    each_chunk<kWidth>(lines, first, [&](Index key, int column, T* chunk, bool exists) {
      const auto* source = head.line(min(key, group_.end_key - 1)) + min(column, kWidth - 8);
      if constexpr (kSame<decltype(source), const T*>) {
        copy_chunk(chunk, source, exists);
      } else {
        store(chunk, exists ? load_as<T, 8>(source) : Packed<T, 8>{});
      }
    });
  }

  template <int kWidth, class Head, class Lines>
  __forceinline__ void keep_lines(const Head& head, Lines& lines, Index first) const {
    if (group_.first_row != 0 || !head.changes_rows_before(first + kTileKeys)) return;
    each_chunk<kWidth>(lines, first, [&](Index key, int column, T* chunk, bool exists) {
      if (exists) head.keep(key, column, load<8>(chunk));
    });
  }

  // One loop also fills the stages, which keeps the code short: a decoder runs it only a few times.
  __forceinline__ void stream_keys(const QueryFragments& queries, Index stride) {
    if (warp_in_group() == 0) maximum_ = sink_of(problem_, group_.head(own_row()));
    if (Problem::kSinks && lane() % 4 == 0) total_ = weight_of_sink(maximum_, unit());
    const auto keys = head_of(k_);
    const auto values = head_of(v_);
    u32 turn = 0;
#pragma unroll 1
    for (Index key = first_tile() - (kStages - 1) * stride; key < group_.end_key; key += stride) {
      if (const Index next = key + (kStages - 1) * stride; next < group_.end_key) {
        copy_lines<kHeadSize>(keys, tile_at(turn).keys, next);
        copy_lines<kValueHeadSize>(values, tile_at(turn).values, next);
      }
      commit_copies();
      if (++turn < kStages) continue;
      wait_for_own_copies<kStages - 1>();
      __syncwarp();
      attend(queries, tile_at(turn), key);
      if constexpr (Problem::kAppends) {
        keep_lines<kHeadSize>(keys, tile_at(turn).keys, key);
        keep_lines<kValueHeadSize>(values, tile_at(turn).values, key);
      }
      __syncwarp();
    }
  }

  __forceinline__ void attend(const QueryFragments& queries, const Tile& tile, Index first) {
    // Matrices 0 and 1 are of the first 8 keys, and 2 and 3 of the others.
    const int line = lane() % 8 + lane() / 16 * 8, column = lane() / 8 % 2 * 8;
    f32 dots[2][4] = {};
#pragma unroll
    for (int part = 0; part < kKeyParts; ++part) {
      const Vec<u32, 4> k = load_matrices(&tile.keys[line][16 * part + column]);
      const Vec<u32, 4> q{queries[part][0], 0, queries[part][1], 0};
      TensorCores<T>::multiply(dots[0], q, {k[0], k[1]});
      TensorCores<T>::multiply(dots[1], q, {k[2], k[3]});
    }
    const Index head = group_.head(own_row()), query = group_.query(own_row());
    f32 higher = maximum_;
    const auto logits = each_lane<4>([&](int i) {
      const Index key = first + i / 2 * 8 + lane() % 4 * 2 + i % 2;
      const auto terms = KeyTerms::at<Problem>(group_.sequence, bias_, fill_, head, query, key);
      is_open_ |= terms.bias != -infinity();
      const f32 logit = terms.logit(problem_, dots[i / 2][i % 2], query, key);
      higher = fmaxf(higher, logit);
      return logit;
    });

    higher = combine_in_team<4>(higher, [](f32 a, f32 b) { return fmaxf(a, b); });
    const f32 base = base_for(higher), decay = decay_between(maximum_, base);
    maximum_ = higher;
    total_ *= decay;
    const auto weights = each_lane<4>([&](int i) {
      const f32 exponential = op::fast_exp2((logits[i] - base) * op::kLog2E) * unit();
      total_ += exponential;
      return fmaxf(exponential, 0.0F);
    });
    const Vec<u32, 2> p{narrow_pair<T>(weights[0], weights[1]),
                        narrow_pair<T>(weights[2], weights[3])};
    const auto decays = each_lane<2>([&](int i) { return shuffle(decay, lane() % 4 * 8 + 4 * i); });
#pragma unroll
    for (int part = 0; part < kValueParts; ++part) {
#pragma unroll
      for (int i = 0; i < 4; ++i) output_[part][i] *= decays[i % 2];
      TensorCores<T>::multiply(output_[part],
                               load_matrices_transposed(&tile.values[line][16 * part + column]), p);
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
    for (int i = 0; i < kValueHeadSize / 4; ++i)
      own.sums[lane() % 4 * 2 + i % 2][i / 2 * 8 + lane() / 4] = output_[i / 4][i % 4];
  }

  __forceinline__ Partial* by_split() const {
    if constexpr (Problem::kInCluster) {
      return in_block(0, reinterpret_cast<Partial*>(shared_ + kWarpBytes));
    } else {
      return reinterpret_cast<Partial*>(problem_.partials()) + blockIdx.x / kSplitKv * kSplitKv;
    }
  }

  __forceinline__ void finish(int splits) const {
    if (split() < splits) {
      Partial* by_warp = reinterpret_cast<Partial*>(shared_);
      __syncthreads();
      store_partial(by_warp[threadIdx.x / 32]);
      __syncthreads();
      group_.each_element([&](int row, int column) {
        const PartialElement element =
            Partial::template merged<kWarps>(by_warp, kWarps, row, column);
        if (kSplitKv == 1 || splits == 1) return group_.write(row, column, element);
        by_split()[split()].set(row, column, element);
      });
    }
    if constexpr (Problem::kInCluster) {
      if (splits == 1) return;
      arrive_in_cluster();
      wait_for_cluster();
      if (split() == 0) group_.write_merged(reinterpret_cast<Partial*>(shared_ + kWarpBytes));
    }
  }

  Problem problem_;
  Queries q_;
  Keys k_;
  Values v_;
  Bias bias_;
  Fill fill_;
  char* shared_;
  QueryGroup<Problem> group_;
  f32 output_[kValueParts][4] = {};
  f32 maximum_ = -infinity();
  f32 total_ = 0;  ///< Of this lane's keys only, until the end.
  bool is_open_ = false;
};

template <class Problem, class Queries, class Keys, class Values, class Bias, class Fill,
          class QueryProducer, class KeyProducer>
__forceinline__ void grouped_attention(Problem problem, Queries q, Keys k, Values v, Bias bias,
                                       Fill fill, QueryProducer query_producer,
                                       KeyProducer key_producer) {
  extern __shared__ __align__(128) char shared[];
  GroupedAttention<Problem, Queries, Keys, Values, Bias, Fill>(problem, q, k, v, bias, fill, shared)
      .run(query_producer, key_producer);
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
