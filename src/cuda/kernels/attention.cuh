// Attention in one pass over the keys, with a running softmax. A block of four warps takes a tile
// of one head's queries, which stay in registers; keys and values stream through shared memory.
#pragma once

#include "mma.cuh"

enum class BiasKind { none, by_key, full };

template <class Problem, class Queries, class Keys, class Values, class Bias>
class Attention {
 public:
  __forceinline__ Attention(Problem problem, Queries q, Keys k, Values v, Bias bias, char* shared)
      : problem_(problem), q_(q), k_(k), v_(v), bias_(bias), shared_(shared), batch_(blockIdx.x) {
    // The last queries come first: under a causal mask they have the most to do.
    const Index tiles = ceil_div(problem.queries(), kTileQueries);
    first_query_ = (tiles - 1 - peel(batch_, tiles)) * kTileQueries;
    head_ = peel(batch_, problem.heads());
    warp_query_ = first_query_ + threadIdx.x / 32 * 16 * kBlocks;
  }

  __forceinline__ void run() {
    Index keys = problem_.keys();
    if constexpr (Problem::kCausal)
      keys = min(keys, first_query_ + kTileQueries + problem_.causal_offset());
    const Index steps = ceil_div(keys, kTileKeys);
    wait_for_previous_kernel();
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) load_step(step, steps);
    load_queries();
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) peaks_[i] = -infinity();

#pragma unroll 1
    for (Index step = 0; step < steps; ++step) {
      if constexpr (kStages == 1) {
        __syncthreads();
        load_step(step, steps);
        wait_for_copies<0>();
      } else {
        wait_for_copies<kStages - 2>();
        load_step(step + kStages - 1, steps);
      }
      if (warp_query_ >= problem_.queries()) continue;
      const char* stage = shared_ + step % kStages * kStageBytes;
      Scores scores = {};
      multiply_keys(scores, stage);
      add_bias(scores, stage, step * kTileKeys);
      exponentiate(scores);
      multiply_values(scores, stage + kTileKeys * kKeyPitch);
    }
    write_output();
  }

 private:
  using T = typename Problem::T;
  using Unit = typename Problem::Unit;
  static constexpr int kBlocks = Problem::kTileQueries / 64, kTileQueries = Problem::kTileQueries;
  static constexpr int kTileKeys = Problem::kTileKeys, kStages = Problem::kStages;
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kDepth = ceil_div(Problem::kDepth, 16) * 16;
  static constexpr int kValueDepth = ceil_div(Problem::kValueDepth, 16) * 16;
  // One spare chunk on each line keeps the lines of a matrix in different banks.
  static constexpr int kKeyPitch = kDepth * sizeof(T) + 16,
                       kValuePitch = kValueDepth * sizeof(T) + 16;
  static constexpr int kMaskOffset = kTileKeys * (kKeyPitch + kValuePitch);
  static constexpr int kStageBytes = kMaskOffset + kTileKeys * sizeof(f32);
  using Scores = f32[kBlocks][kTileKeys / 2];

  static __forceinline__ int lane() { return threadIdx.x % 32; }

  /// A lane has two rows of each block of 16.
  __forceinline__ Index query_of(int row) const { return warp_query_ + 8 * row + lane() / 4; }

  template <class Source>
  __forceinline__ const T* line(const Source& source, Index index) const {
    return source.data() + batch_ * source.batch_stride() + head_ * source.head_stride() +
           index * source.line_stride();
  }

  template <int kWidth, int kPadded, class Source>
  __forceinline__ void load_tile(const Source& source, char* tile, Index first_key) const {
    constexpr int kChunks = kPadded / kChunk;
#pragma unroll
    for (int first = 0; first < kTileKeys * kChunks; first += 128) {
      const int i = first + threadIdx.x, column = i % kChunks * kChunk;
      if (kTileKeys * kChunks % 128 != 0 && i >= kTileKeys * kChunks) break;
      const Index key = first_key + i / kChunks;
      const bool exists = key < problem_.keys() && column < kWidth;
      const T* from = line(source, exists ? key : 0) + (column < kWidth ? column : 0);
      char* to = tile + i / kChunks * (kChunks + 1) * 16 + i % kChunks * 16;
      if constexpr (Source::kAligned) {
        copy_chunk(to, from, exists);
      } else {
        fill_chunk<T>(to, [&](int c) { return exists && column + c < kWidth ? from[c] : T{}; });
      }
    }
  }

  __forceinline__ void load_step(Index step, Index steps) const {
    if (step < steps) {
      char* stage = shared_ + step % kStages * kStageBytes;
      const Index key = step * kTileKeys + threadIdx.x;
      f32 mask = key < problem_.keys() ? 0 : -infinity();
      if constexpr (Problem::kBias == BiasKind::by_key) {
        if (threadIdx.x < kTileKeys && key < problem_.keys())
          mask = widen(line(bias_, 0)[key * bias_.key_stride()]);
      }
      load_tile<Problem::kDepth, kDepth>(k_, stage, step * kTileKeys);
      load_tile<Problem::kValueDepth, kValueDepth>(v_, stage + kTileKeys * kKeyPitch,
                                                   step * kTileKeys);
      if (threadIdx.x < kTileKeys) reinterpret_cast<f32*>(stage + kMaskOffset)[threadIdx.x] = mask;
    }
    commit_copies();
  }

  __forceinline__ void load_queries() {
    constexpr int kPerWord = 4 / sizeof(T);
#pragma unroll
    for (int i = 0; i < kBlocks * kDepth / (2 * kChunk); ++i) {
      const int block = i % kBlocks, part = i / kBlocks;
      queries_[block][part] = each_lane<4>([&](int word) {
        const T* from = line(q_, min(query_of(2 * block + word % 2), problem_.queries() - 1));
        const int column = (2 * part + word / 2) * kChunk + lane() % 4 * kPerWord;
        if constexpr (Queries::kAligned) {
          return column < Problem::kDepth ? *reinterpret_cast<const u32*>(from + column) : 0;
        } else {
          return bit_cast<u32>(each_lane<kPerWord>(
              [&](int c) { return column + c < Problem::kDepth ? from[column + c] : T{}; }));
        }
      });
    }
  }

  __forceinline__ void multiply_keys(Scores& scores, const char* keys) const {
    const char* own = keys + (lane() % 8 + lane() / 16 * 8) * kKeyPitch + lane() / 8 % 2 * 16;
#pragma unroll
    for (int part = 0; part < kDepth / (2 * kChunk); ++part) {
      const auto rows =
          each_lane<kBlocks>([&](int i) { return Unit::prepare_a(queries_[i][part]); });
#pragma unroll
      for (int j = 0; j < kTileKeys / 8; j += 2) {
        const auto words = load_matrices(own + 8 * j * kKeyPitch + 32 * part);
        multiply(scores, j, rows, words[0], words[1]);
        multiply(scores, j + 1, rows, words[2], words[3]);
      }
    }
  }

  template <class Sums, class Rows>
  static __forceinline__ void multiply(Sums& sums, int j, const Rows& rows, u32 low, u32 high) {
    const auto columns = Unit::prepare_b(low, high);
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) Unit::multiply(&sums[i][4 * j], rows[i], columns);
  }

  /// Calls `visit(sum, row, column)` on each of a lane's sums.
  template <int kCount, class Visit>
  static __forceinline__ void each_sum(f32 (&sums)[kBlocks][kCount], Visit visit) {
#pragma unroll
    for (int i = 0; i < kBlocks * kCount; ++i) {
      const int block = i / kCount, k = i % kCount;
      visit(sums[block][k], 2 * block + k / 2 % 2, k / 4 * 8 + lane() % 4 * 2 + k % 2);
    }
  }

  __forceinline__ void add_bias(Scores& scores, const char* stage, Index first_key) const {
    const auto* mask = reinterpret_cast<const f32*>(stage + kMaskOffset);
    each_sum(scores, [&](f32& score, int row, int key) {
      score = score * problem_.scale() + mask[key];
      if constexpr (Problem::kBias == BiasKind::full) {
        const T* bias = line(bias_, min(query_of(row), problem_.queries() - 1));
        score += widen(bias[min(first_key + key, problem_.keys() - 1) * bias_.key_stride()]);
      }
    });
    if constexpr (Problem::kCausal) {
      if (first_key + kTileKeys - 1 <= warp_query_ + problem_.causal_offset()) return;
      each_sum(scores, [&](f32& score, int row, int key) {
        if (first_key + key > query_of(row) + problem_.causal_offset()) score = -infinity();
      });
    }
  }

  // The peak is subtracted before the change of base, which would overflow a mask of -FLT_MAX.
  __forceinline__ void exponentiate(Scores& scores) {
    auto peaks = each_lane<2 * kBlocks>([&](int row) { return peaks_[row]; });
    each_sum(scores, [&](f32& score, int row, int) { peaks[row] = fmaxf(peaks[row], score); });
    Vec<f32, 2 * kBlocks> decay;
#pragma unroll
    for (int row = 0; row < 2 * kBlocks; ++row) {
      f32 peak = fmaxf(peaks[row], shuffle(peaks[row], lane() ^ 1));
      peak = fmaxf(peak, shuffle(peak, lane() ^ 2));
      peaks[row] = peak == -infinity() ? 0 : peak;  // No key is visible yet.
      decay[row] = op::fast_exp2((peaks_[row] - peaks[row]) * op::kLog2E);
      peaks_[row] = peak;
      totals_[row] *= decay[row];
    }
    each_sum(output_, [&](f32& sum, int row, int) { sum *= decay[row]; });
    each_sum(scores, [&](f32& score, int row, int) {
      score = op::fast_exp2((score - peaks[row]) * op::kLog2E);
      totals_[row] += score;
    });
  }

  // The sums of one product already lie as the next wants its left operand.
  __forceinline__ void multiply_values(const Scores& weights, const char* values) {
#pragma unroll
    for (int part = 0; part < kTileKeys / (2 * kChunk); ++part) {
      const auto rows = each_lane<kBlocks>([&](int i) {
        const f32* p = &weights[i][part * kChunk];
        return Unit::prepare_a(each_lane<4>([&](int word) {
          if constexpr (kIsHalf<T>) return narrow_pair<T>(p[2 * word], p[2 * word + 1]);
          // Any order of keys will do if the values follow it: key 2t goes at t, key 2t + 1 at t
          // + 4.
          if constexpr (!kIsHalf<T>) return bit_cast<u32>(p[word % 2 * 2 + word / 2]);
        }));
      });
      const char* keys = values + part * 2 * kChunk * kValuePitch;
#pragma unroll
      for (int j = 0; j < kValueDepth / 8; j += 2) {
        Vec<u32, 4> words;
        if constexpr (kIsHalf<T>) {
          words =
              load_matrices_transposed(keys + lane() % 16 * kValuePitch + (j + lane() / 16) * 16);
        } else {
          words = each_lane<4>([&](int word) {
            const char* key = keys + (lane() % 4 * 2 + word % 2) * kValuePitch;
            return reinterpret_cast<const u32*>(key)[8 * (j + word / 2) + lane() / 4];
          });
        }
        multiply(output_, j, rows, words[0], words[1]);
        multiply(output_, j + 1, rows, words[2], words[3]);
      }
    }
  }

  __forceinline__ void write_output() {
    constexpr int kWidth = Problem::kValueDepth % 2 == 0 ? 2 : 1;
#pragma unroll
    for (int row = 0; row < 2 * kBlocks; ++row) {
      f32 total = totals_[row] + shuffle(totals_[row], lane() ^ 1);
      total += shuffle(total, lane() ^ 2);
      if (query_of(row) >= problem_.queries()) continue;
      const bool is_zero = (Problem::kZeroUndefinedRows && !(total > 0)) || problem_.keys() == 0;
      const f32 factor = 1 / total;
      T* target = problem_.output() +
                  ((batch_ * problem_.queries() + query_of(row)) * problem_.heads() + head_) *
                      Problem::kValueDepth;
#pragma unroll
      for (int i = 0; i < kValueDepth / 4; i += kWidth) {
        const int column = i / 2 * 8 + lane() % 4 * 2 + i % 2;
        const f32* sums = &output_[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2];
        if (column >= Problem::kValueDepth) continue;
        store(target + column,
              each_lane<kWidth>([&](int c) { return is_zero ? 0 : sums[c] * factor; }));
      }
    }
  }

  Problem problem_;
  Queries q_;
  Keys k_;
  Values v_;
  Bias bias_;
  char* shared_;
  Index batch_, head_, first_query_, warp_query_;
  Vec<u32, 4> queries_[kBlocks][kDepth / (2 * kChunk)];
  f32 output_[kBlocks][kValueDepth / 2] = {};
  f32 peaks_[2 * kBlocks];
  f32 totals_[2 * kBlocks] = {};  ///< Of this lane's columns only, until the end.
};

template <class Problem, class Queries, class Keys, class Values, class Bias>
__forceinline__ void attention(Problem problem, Queries q, Keys k, Values v, Bias bias) {
  extern __shared__ __align__(128) char shared[];
  Attention<Problem, Queries, Keys, Values, Bias>(problem, q, k, v, bias, shared).run();
}
