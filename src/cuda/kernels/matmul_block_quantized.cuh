// Matmuls with block-quantized weights of 4 or 8 bits, for the types and sizes that
// weight_fragments.cuh does not take.
//
// Four adjacent columns, a quad, are stored together: a word of quantized values from each in
// turn, and likewise their scales and zero points. One load then serves four columns at one k.
#pragma once

#include "gemv_rows.cuh"
#include "matmul.cuh"
#include "rows.cuh"
#include "weight_fragments.cuh"

template <class Stored>
struct BlockQuantizedSource : Stored {
  using Line = Index;
  using T = typename Stored::T;
  using Scale = typename Stored::Scale;
  static constexpr int kBits = Stored::kBits, kPerWord = 32 / kBits;
  static constexpr Index kWords = Stored::kBlocks * Stored::kBlock / kPerWord;

  /// What `N` columns of a quad hold for the stretch of K in one word.
  template <int N>
  struct Piece {
    Packed<u32, N> quantized;
    Packed<Scale, N> scales, zero_points;

    /// Value `i` less its zero point. Put atop a mantissa, it avoids a slow conversion to float.
    __forceinline__ f32 steps(int column, int i) const {
      constexpr int kMantissaBits = 23, kExponentBias = 127;
      constexpr u32 kMask = ((1U << kBits) - 1) << (kMantissaBits - kBits);
      constexpr u32 kExponent = (kExponentBias + kBits) << kMantissaBits;
      const int shift = kMantissaBits - kBits * (i + 1);
      const u32 moved = shift >= 0 ? quantized[column] << shift : quantized[column] >> -shift;
      const f32 zero_point = Stored::kOneZeroPoint ? Stored::zero_point() : zero_points[column];
      return bit_cast<f32>(moved & kMask | kExponent) - (f32(1 << kBits) + zero_point);
    }
  };

  template <int N>
  __forceinline__ Piece<N> piece(Index column, Index word) const {
    const Index quad = column / 4;
    const Index block =
        (quad * Stored::kBlocks + word * kPerWord / Stored::kBlock) * 4 + column % 4;
    Piece<N> piece{load<N>(this->quantized() + (quad * kWords + word) * 4 + column % 4),
                   load<N>(this->scales() + block)};
    if constexpr (!Stored::kOneZeroPoint) piece.zero_points = load<N>(this->zero_points() + block);
    return piece;
  }

  // As a source of the tiled matmul.
  __forceinline__ Line line(Index, Index column) const { return column; }

  __forceinline__ auto decode(Line column, Index k) const {
    constexpr int kChunk = 16 / sizeof(T);
    auto pieces = each_lane<ceil_div(kChunk, kPerWord)>(
        [&](int i) { return piece<1>(column, k / kPerWord + i); });
    if constexpr (kChunk < kPerWord) pieces[0].quantized.words[0] >>= k % kPerWord * kBits;
    return each_lane<kChunk>([&](int i) {
      return pieces[i / kPerWord].steps(0, i % kPerWord) * pieces[i / kPerWord].scales[0];
    });
  }
};

/// Writes the weights out as Hopper's TMA takes them. A thread takes one word of a quad.
template <class Problem, class Weights>
__forceinline__ void dequantize_weights(Problem problem, Weights weights) {
  constexpr int kPerWord = Weights::kPerWord;
  Index quad = thread_in_grid();
  const Index word = peel(quad, Problem::kWords);
  const auto piece = weights.template piece<4>(4 * min(quad, Problem::kQuads - 1), word);
  wait_for_previous_kernel();
  if (quad >= Problem::kQuads) return;
#pragma unroll
  for (int column = 0; column < 4; ++column) {
    const Index line = position_that_feeds<typename Weights::T>(4 * quad + column);
    store(
        problem.lines() + line * Problem::kPitch + word * kPerWord,
        each_lane<kPerWord>([&](int i) { return piece.steps(column, i) * piece.scales[column]; }));
  }
}

/// For a decoder's few rows, where reading the weights is all the work. A block takes a quad.
template <class Problem, class Rows, class Weights, class Epilogue>
__forceinline__ void block_quantized_gemv(Problem problem, Rows source, Weights weights,
                                          Epilogue epilogue) {
  using Piece = typename Weights::template Piece<4>;
  constexpr int kThreads = Problem::kThreads, kRows = Problem::kRows, kPerWord = Weights::kPerWord;
  constexpr int kWords = Problem::kSizeK / kPerWord, kTurns = ceil_div(kWords, kThreads);
  constexpr int kMostHeld = 4;  // Words that load while the previous kernel runs.
  constexpr int kHeld = kTurns < kMostHeld ? kTurns : kMostHeld;
  const Index first_column = Index(blockIdx.x) * 4;
  const auto word_at = [](int turn) { return turn * kThreads + int(threadIdx.x); };
  const auto load_piece = [&](int turn) {
    return weights.template piece<4>(first_column, min(word_at(turn), kWords - 1));
  };
  const auto held = each_lane<kHeld>(load_piece);
  const auto prefetched = source.prefetch();

  wait_for_previous_kernel();

  const Index own_row = threadIdx.x / 4, own_column = first_column + threadIdx.x % 4;
  const bool writes = threadIdx.x % Epilogue::kWidth == 0 && own_row < problem.rows() &&
                      own_column < Problem::kColumns;
  typename Epilogue::Fetched fetched;
  if (writes) fetched = epilogue.fetch(own_row, own_column);
  const auto rows = source.open(0, prefetched);
  f32 sums[kRows * 4] = {};
  const auto accumulate = [&](int turn, const Piece& piece) {
    if (word_at(turn) >= kWords) return;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const auto x = load<kPerWord>(rows[row] + word_at(turn) * kPerWord);
#pragma unroll
      for (int column = 0; column < 4; ++column) {
        f32 part = 0;
#pragma unroll
        for (int i = 0; i < kPerWord; ++i) part += x[i] * piece.steps(column, i);
        sums[row * 4 + column] += part * piece.scales[column];
      }
    }
  };
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) accumulate(turn, held[turn]);
#pragma unroll 2
  for (int turn = kHeld; turn < kTurns; ++turn) accumulate(turn, load_piece(turn));

  __shared__ f32 by_warp[kThreads / 32][kRows * 4];
#pragma unroll
  for (int i = 0; i < kRows * 4; ++i) {
    const f32 sum = combine_in_team<32>(sums[i], [](f32 a, f32 b) { return a + b; });
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32][i] = sum;
  }
  __syncthreads();
  if (!writes) return;
  epilogue.write(fetched, each_lane<Epilogue::kWidth>([&](int i) {
                   f32 total = 0;
#pragma unroll
                   for (int warp = 0; warp < kThreads / 32; ++warp)
                     total += by_warp[warp][threadIdx.x + i];
                   return total;
                 }));
}
