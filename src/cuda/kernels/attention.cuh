// Flash attention: one pass over the keys, with an online softmax. A block takes a tile of
// one head's queries, which it holds; keys and values stream through shared memory.
#pragma once

#include "attention_survey.cuh"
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
    if constexpr (Matmuls::kQueriesAreShared) {
      load_tile<Problem::kHeadSize, kPaddedHeadSize, Problem::kScalesQueries>(
          q_, query_tile(), first_query_, sequence_.queries);
    }
    const KeyTiles<Problem, Keys> tiles(problem_, sequence_, head_, first_query_);
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) load_step(tiles.first + stage, tiles.end);
    if constexpr (!Matmuls::kQueriesAreShared) load_queries();

    Softmax softmax(problem_, bias_, fill_, sequence_, head_, warp_query_);
    typename Softmax::Output output = {};
#pragma unroll 1
    for (Index step = tiles.first; step < tiles.end; ++step) {
      const auto tile = softmax.load_tile(step * kTileKeys, tiles.is_plain(step));
      if constexpr (kStages == 1) {
        __syncthreads();
        load_step(step, tiles.end);
        wait_for_copies<0>(Matmuls::publish_tiles);
      } else {
        wait_for_copies<kStages - 2>(Matmuls::publish_tiles);
        load_step(step + kStages - 1, tiles.end);
      }
      if (!Matmuls::kQueriesAreShared && warp_query_ >= sequence_.queries) continue;
      const char* stage = shared_ + step % kStages * kStageBytes;
      typename Softmax::Scores scores;
      if constexpr (Matmuls::kQueriesAreShared) {
        Matmuls::template multiply_keys<kPaddedHeadSize>(scores, query_tile(), stage);
      } else {
        Matmuls::multiply_keys(scores, queries_, stage);
      }
      Softmax::rescale(output, softmax.weigh(scores, tile));
      Matmuls::multiply_values(output, scores, stage + kKeyBytes);
    }
    softmax.write(output, v_);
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
  using Softmax = OnlineSoftmax<Problem, Bias, Fill, kBlocks>;

  static __forceinline__ int lane() { return threadIdx.x % 32; }

  /// A lane has two rows of each block of 16.
  __forceinline__ Index query_of(int row) const { return warp_query_ + 8 * row + lane() / 4; }

  template <class Source>
  __forceinline__ auto line(const Source& source, Index index) const {
    return sequence_.line(source, head_, index);
  }

  __forceinline__ char* query_tile() const { return shared_ + kStages * kStageBytes; }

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
      load_tile<Problem::kHeadSize, kPaddedHeadSize>(k_, stage, step * kTileKeys, sequence_.keys);
      load_tile<Problem::kValueHeadSize, kPaddedValueHeadSize>(v_, stage + kKeyBytes,
                                                               step * kTileKeys, sequence_.keys);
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
};

template <class Problem, class Queries, class Keys, class Values, class Bias, class Fill>
__forceinline__ void flash_attention(Problem problem, Queries q, Keys k, Values v, Bias bias,
                                     Fill fill) {
  extern __shared__ __align__(128) char shared[];
  FlashAttention<Problem, Queries, Keys, Values, Bias, Fill>(problem, q, k, v, bias, fill, shared)
      .run();
}
