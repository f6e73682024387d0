// Matmuls that the tiles of matmul.cuh do not suit: of float64 or integers, of tiny matrices, or
// deep and narrow. Also pairwise distances. A line is a row of the left matrix, or a column of the
// right.
#pragma once

#include "map.cuh"

constexpr int kPlainEdge = 64;   ///< Of a block's square of results.
constexpr int kPlainDepth = 16;  ///< How much of K shared memory holds.

/// A block's lines of one operand. They lie in shared memory as they do in global, and each thread
/// holds its share of the next ones while these are multiplied.
template <class T, class Sums, class Operand>
class PlainTile {
 public:
  static constexpr bool kAlongK = Operand::kIsDenseAlongK;
  static constexpr int kRun = kAlongK ? kPlainDepth : kPlainEdge;
  static constexpr int kPitch = kRun + Sums::kPadding;
  static constexpr int kElements = kPlainEdge * kPlainDepth / kRun * kPitch;

  __forceinline__ PlainTile(const Operand& operand, Index matrix, Index first_line, T* shared)
      : operand_(operand),
        data_(operand.data() + (operand.start(matrix) + first_line * operand.line_stride())),
        lines_(operand.lines() - first_line),
        shared_(shared) {}

  __forceinline__ void fetch(Index first_k, Index k_size) {
    held_ = each_lane<kHeld>([&](int i) {
      const Index k = first_k + (kAlongK ? place_in_run() : run(i));
      const Index line = kAlongK ? run(i) : place_in_run();
      const bool exists = k < k_size && line < lines_;
      return exists ? data_[line * operand_.line_stride() + k * operand_.k_stride()] : T(0);
    });
  }

  __forceinline__ void share() const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) shared_[run(i) * kPitch + place_in_run()] = held_[i];
  }

  __forceinline__ T at(int line, int k) const {
    return shared_[kAlongK ? line * kPitch + k : k * kPitch + line];
  }

 private:
  static constexpr int kHeld = kPlainEdge * kPlainDepth / Sums::kThreads;

  static __forceinline__ int place_in_run() { return threadIdx.x % kRun; }
  static __forceinline__ int run(int i) { return threadIdx.x / kRun + i * (Sums::kThreads / kRun); }

  const Operand& operand_;
  const T* data_;
  Index lines_;
  T* shared_;
  Vec<T, kHeld> held_;
};

/// On the ordinary units: 16 by 16 threads each take every 16th row and column.
template <class T, bool kSquaresDifferences>
struct ThreadSums {
  static constexpr int kSide = 16, kThreads = kSide * kSide, kEach = kPlainEdge / kSide;
  static constexpr int kPadding = 1;

  T sums[kEach][kEach] = {};

  static __forceinline__ int row(int r) { return threadIdx.x / kSide + r * kSide; }
  static __forceinline__ int column(int c) { return threadIdx.x % kSide + c * kSide; }

  template <class Left, class Right>
  __forceinline__ void add(const Left& left, const Right& right) {
#pragma unroll
    for (int k = 0; k < kPlainDepth; ++k) {
#pragma unroll
      for (int at = 0; at < kEach * kEach; ++at) {
        const int r = at / kEach, c = at % kEach;
        T p = left.at(row(r), k), q = right.at(column(c), k);
        if constexpr (kSquaresDifferences) p = q = p - q;
        sums[r][c] = op::add(sums[r][c], op::multiply(p, q));
      }
    }
  }

  template <class Visit>
  __forceinline__ void each(Visit visit) const {
#pragma unroll
    for (int at = 0; at < kEach * kEach; ++at)
      visit(row(at / kEach), column(at % kEach), sums[at / kEach][at % kEach]);
  }
};

/// Float64 on tensor cores, from Ampere on: each of four warps takes a quarter of the square, as
/// fragments of 8 by 8.
struct Float64FragmentSums {
  static constexpr int kThreads = 128, kFragment = 8, kFragmentDepth = 4;
  static constexpr int kQuarter = kPlainEdge / 2, kEach = kQuarter / kFragment;
  static constexpr int kPadding = 4;  ///< Half a warp reads 4 lines by 4 of K, from distinct banks.

  Vec<f64, 2> sums[kEach][kEach] = {};

  static __forceinline__ int top(int r) { return threadIdx.x / 64 * kQuarter + r * kFragment; }
  static __forceinline__ int edge(int c) { return threadIdx.x / 32 % 2 * kQuarter + c * kFragment; }
  static __forceinline__ int group() { return threadIdx.x % 32 / 4; }
  static __forceinline__ int member() { return threadIdx.x % 4; }

  /// Two fragments, one above the other. Hopper reaches its full rate only on both at once.
  static __forceinline__ void multiply(Vec<f64, 2>& upper, Vec<f64, 2>& lower, f64 upper_a,
                                       f64 lower_a, f64 b) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
        : "d"(upper_a), "d"(lower_a), "d"(b));
#else
    const auto multiply_one = [b](Vec<f64, 2>& c, f64 a) {
      asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+d"(c[0]), "+d"(c[1])
          : "d"(a), "d"(b));
    };
    multiply_one(upper, upper_a);
    multiply_one(lower, lower_a);
#endif
  }

  template <class Left, class Right>
  __forceinline__ void add(const Left& left, const Right& right) {
#pragma unroll
    for (int k = 0; k < kPlainDepth; k += kFragmentDepth) {
      const auto a =
          each_lane<kEach>([&](int r) { return left.at(top(r) + group(), k + member()); });
#pragma unroll
      for (int c = 0; c < kEach; ++c) {
        const f64 b = right.at(edge(c) + group(), k + member());
#pragma unroll
        for (int r = 0; r < kEach; r += 2) multiply(sums[r][c], sums[r + 1][c], a[r], a[r + 1], b);
      }
    }
  }

  template <class Visit>
  __forceinline__ void each(Visit visit) const {
#pragma unroll
    for (int at = 0; at < kEach * kEach * 2; ++at) {
      const int r = at / (2 * kEach), c = at / 2 % kEach, i = at % 2;
      visit(top(r) + group(), edge(c) + 2 * member() + i, sums[r][c][i]);
    }
  }
};

template <class Problem, class Left, class Right, class Epilogue>
__forceinline__ void plain_matmul(Problem problem, Left a, Right b, Epilogue epilogue) {
  using T = typename Problem::T;
  using Sums = typename Problem::Sums;
  using LeftTile = PlainTile<T, Sums, Left>;
  using RightTile = PlainTile<T, Sums, Right>;
  __shared__ T left_elements[LeftTile::kElements], right_elements[RightTile::kElements];
  wait_for_previous_kernel();
  Index matrix = blockIdx.x;
  const Index first_column = peel(matrix, ceil_div(b.lines(), kPlainEdge)) * kPlainEdge;
  const Index first_row = peel(matrix, ceil_div(a.lines(), kPlainEdge)) * kPlainEdge;
  LeftTile left(a, matrix, first_row, left_elements);
  RightTile right(b, matrix, first_column, right_elements);
  Sums sums;
  left.fetch(0, problem.k_size());
  right.fetch(0, problem.k_size());
#pragma unroll 1
  for (Index first_k = 0; first_k < problem.k_size(); first_k += kPlainDepth) {
    __syncthreads();
    left.share();
    right.share();
    __syncthreads();
    left.fetch(first_k + kPlainDepth, problem.k_size());
    right.fetch(first_k + kPlainDepth, problem.k_size());
    sums.add(left, right);
  }
  sums.each([&](int r, int c, T sum) {
    const Index row = first_row + r, column = first_column + c;
    if (row < a.lines() && column < b.lines())
      epilogue.write(epilogue.fetch(matrix * a.lines() + row, column), Vec<T, 1>{sum});
  });
}

/// A batch of matrices that would each leave a tile nearly empty: a thread for each vector of
/// results.
template <class Problem, class Left, class Right, class Epilogue>
__forceinline__ void tiny_matmul(Problem problem, Left a, Right b, Epilogue epilogue) {
  using T = Wide<typename Problem::T>;
  constexpr int kWidth = Epilogue::kWidth;
  wait_for_previous_kernel();
  Index row = thread_in_grid();
  const Index column = peel(row, b.lines() / kWidth) * kWidth;
  if (row >= problem.rows()) return;
  Index matrix = row;
  const Index line = peel(matrix, a.lines());
  const auto* left = a.data() + (a.start(matrix) + line * a.line_stride());
  const auto* right = b.data() + (b.start(matrix) + column * b.line_stride());
  const auto fetched = epilogue.fetch(row, column);
  auto sums = each_lane<kWidth>([](int) { return T(0); });
#pragma unroll 8
  for (Index k = 0; k < problem.k_size(); ++k) {
    const T x = widen(left[k * a.k_stride()]);
    const auto y = Problem::kLoadsVectors
                       ? load<kWidth>(right + k * b.k_stride())
                       : load_strided<kWidth>(right + k * b.k_stride(), b.line_stride());
    sums = each_lane<kWidth>([&](int i) { return op::add(sums[i], op::multiply(x, y[i])); });
  }
  epilogue.write(fetched, sums);
}

/// Ends a split-K matmul, whose parts are dense float32 `[parts, rows, columns]`. A block takes 32
/// results, and its warps share the parts, always in one order.
template <class Problem, class Epilogue>
__forceinline__ void add_matmul_parts(Problem problem, Epilogue epilogue) {
  constexpr int kWarps = Problem::kWarps;
  __shared__ f32 totals[kWarps][32];
  wait_for_previous_kernel();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Index results = problem.rows() * problem.columns();
  Index row = Index(blockIdx.x) * 32 + lane;
  const bool exists = row < results;
  f32 total = 0;
#pragma unroll
  for (int part = 0; part < Problem::kParts; part += kWarps)
    total += exists ? problem.parts()[(part + warp) * results + row] : 0;
  totals[warp][lane] = total;
  __syncthreads();
  if (warp > 0 || !exists) return;
#pragma unroll
  for (int other = 1; other < kWarps; ++other) total += totals[other][lane];
  const Index column = peel(row, problem.columns());
  epilogue.write(epilogue.fetch(row, column), Vec<f32, 1>{total});
}
