// Rows that each choose their matrices, as the tokens of an MoE choose experts. A block takes some
// columns of one matrix and finds the rows that chose it, so a matrix that none chose is never
// read.
//
// It computes the transpose: weights are `mma.sync`'s 16-row operand, and 8 rows the other. K may
// be in any order that both share, so each lane loads a span of it straight into its fragments.
#pragma once

#include "mma.cuh"

template <class Problem>
class GroupedTile {
 public:
  using T = typename Problem::Element;
  using Unit = typename Problem::Unit;

  static constexpr int kWarps = 4;  ///< They split K.
  static constexpr int kColumns = 32, kRows = 32;
  static constexpr int kSpan = Problem::kSpan, kSpanWords = kSpan * sizeof(T) / 4;

  struct Shared {
    Index rows[kWarps][kRows];
    f32 sums[kWarps][kRows][kColumns + 4];
  };

  __forceinline__ GroupedTile(const Problem& problem, Shared& shared, i64 matrix, Index column)
      : problem_(problem), shared_(shared), matrix_(matrix), column_(column) {}

  __forceinline__ void run() {
    for (Index next = 0; next < problem_.rows();) {
      const int count = list_rows(next);
      if (count > 0) multiply(count);
    }
  }

 private:
  using Span = Vec<u32, kSpanWords>;

  static __forceinline__ int warp() { return threadIdx.x / 32; }
  static __forceinline__ int lane() { return threadIdx.x % 32; }

  /// Lists the rows from `next` on that chose the matrix, as far as they fit. Every warp does so.
  __forceinline__ int list_rows(Index& next) {
    int count = 0;
    while (count < kRows && next < problem_.rows()) {
      const Index row = next + lane();
      const bool chose = row < problem_.rows() && problem_.choices()[row] == matrix_;
      const u32 choosers = __ballot_sync(kWholeWarp, chose);
      const int place = count + __popc(choosers & ((1U << lane()) - 1));
      if (chose && place < kRows) shared_.rows[warp()][place] = row;
      const u32 left_over = __ballot_sync(kWholeWarp, chose && place >= kRows);
      next += left_over == 0 ? 32 : __ffs(left_over) - 1;
      count = min(count + __popc(choosers), kRows);
    }
    __syncwarp();
    return count;
  }

  /// The whole warp must call this.
  __forceinline__ Span dequantized(i64 line, int k) const {
    constexpr int kBits = Problem::kBits, kPerWord = 32 / kBits;
    const auto bytes =
        load<kSpan * kBits / 8>(problem_.weights() + (line * Problem::kPaddedK + k) / (8 / kBits));
    const auto words = bit_cast<Vec<u32, kSpan / kPerWord>>(bytes);
    const i64 block = line * (Problem::kPaddedK / Problem::kBlock) + k / Problem::kBlock;
    const f32 scale = widen(problem_.scales()[block]);
    const f32 zero_point = problem_.zero_point(block);
    const auto weight = [&](int i) {
      const int place = (Problem::kIsHighFirst ? i ^ 1 : i) % kPerWord;
      const u32 q = words[i / kPerWord] >> place * kBits & ((1U << kBits) - 1);
      if constexpr (Problem::kHasLevels) {
        return (shuffle(problem_.levels()[lane() % 16], int(q)) - zero_point) * scale;
      } else {
        // As the mantissa of 2^23, which is quicker than converting.
        return (bit_cast<f32>(q | 0x4b000000U) - 8388608.0F - zero_point) * scale;
      }
    };
    return each_lane<kSpanWords>([&](int i) {
      if constexpr (kIsHalf<T>) {
        return narrow_pair<T>(weight(2 * i), weight(2 * i + 1));
      } else {
        return bit_cast<u32>(weight(i));
      }
    });
  }

  __forceinline__ Span weights_at(Index column, int k) const {
    const i64 line = matrix_ * Problem::kColumns + min(column, Index(Problem::kColumns - 1));
    const int within = min(k, int(Problem::kPaddedK) - kSpan);
    Span span;
    if constexpr (Problem::kIsQuantized) {
      span = dequantized(line, within);
    } else {
      span = bit_cast<Span>(load<kSpan>(problem_.weights() + line * Problem::kPaddedK + within));
    }
    if constexpr (Problem::kPaddedK % (4 * kSpan) == 0) return span;
    return each_lane<kSpanWords>([&](int i) { return k == within ? span[i] : 0; });
  }

  __forceinline__ Span inputs_at(const T* row, int k) const {
    if (row == nullptr || k >= Problem::kSize) return {};
    if constexpr (Problem::kLoadsSpans) {
      return bit_cast<Span>(load<kSpan>(row + k));
    } else {
      return bit_cast<Span>(
          each_lane<kSpan>([&](int i) { return k + i < Problem::kSize ? row[k + i] : T{}; }));
    }
  }

  __forceinline__ void multiply(int count) {
    const int g = lane() / 4, t = lane() % 4;
    const Index* rows = shared_.rows[warp()];
    const auto inputs = each_lane<kRows / 8>([&](int j) -> const T* {
      if (8 * j + g >= count) return nullptr;
      return problem_.inputs() + i64(rows[8 * j + g] / problem_.copies()) * Problem::kSize;
    });
    f32 sums[kColumns / 16][kRows / 8][4] = {};
    for (int first = warp() * 4 * kSpan; first < Problem::kSize; first += kWarps * 4 * kSpan) {
      const int k = first + t * kSpan;
      const auto weights =
          each_lane<kColumns / 8>([&](int i) { return weights_at(column_ + 8 * i + g, k); });
#pragma unroll
      for (int j = 0; j < kRows / 8; ++j) {
        if (8 * j >= count) break;
        const Span x = inputs_at(inputs[j], k);
#pragma unroll
        for (int w = 0; w < kSpanWords; w += 2) {
          const auto b = Unit::prepare_b(x[w], x[w + 1]);
#pragma unroll
          for (int i = 0; i < kColumns / 16; ++i) {
            const Span &upper = weights[2 * i], &lower = weights[2 * i + 1];
            Unit::multiply(sums[i][j],
                           Unit::prepare_a({upper[w], lower[w], upper[w + 1], lower[w + 1]}), b);
          }
        }
      }
    }

#pragma unroll
    for (int n = 0; n < kColumns / 16 * (kRows / 8) * 4; ++n) {
      const int i = n / (kRows / 2), j = n / 4 % (kRows / 8), part = n % 4;
      shared_.sums[warp()][8 * j + 2 * t + part % 2][16 * i + g + part / 2 * 8] = sums[i][j][part];
    }
    __syncthreads();
    const Index column = column_ + lane();
    for (int r = warp(); r < count && column < Problem::kColumns; r += kWarps) {
      f32 total = 0;
#pragma unroll
      for (int w = 0; w < kWarps; ++w) total += shared_.sums[w][r][lane()];
      problem_.output()[i64(rows[r]) * Problem::kColumns + column] = narrow<T>(total);
    }
    __syncthreads();
  }

  const Problem& problem_;
  Shared& shared_;
  i64 matrix_;
  Index column_;
};

/// There are blocks for each matrix, or for each row if those are fewer.
template <class Problem>
__forceinline__ void grouped_matmul(Problem problem) {
  using Tile = GroupedTile<Problem>;
  __shared__ typename Tile::Shared shared;
  wait_for_previous_kernel();
  Index slot = blockIdx.x;
  const Index tile = peel(slot, ceil_div(Problem::kColumns, Tile::kColumns));
  i64 matrix = slot;
  if (problem.rows() < Problem::kMatrices) {
    matrix = problem.choices()[slot];
    bool is_repeated = false;
    for (Index row = threadIdx.x % 32; row < slot; row += 32)
      is_repeated |= problem.choices()[row] == matrix;
    if (__any_sync(kWholeWarp, is_repeated)) return;
  }
  Tile(problem, shared, matrix, tile * Tile::kColumns).run();
}
