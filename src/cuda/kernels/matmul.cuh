// Matmuls and convolutions for every GPU from Turing on, and any strides.
//
// Both operands are read as lines along K: rows of A, and columns of B. A source has
//   line(batch, index)   what locates a line
//   find(line, k)        the offset of its element `k` from `data()`, unless `kAbsent`
//   kAligned             whether 16 bytes along a line are adjacent and aligned
// or, in place of the last two, `decode(line, k)`, which computes those 16 bytes. If a source
// `kIsTransposed`, it is its lines that are adjacent, and 16 bytes across them that may be aligned.
#pragma once

#include "matmul_epilogue.cuh"
#include "mma.cuh"
#include "window.cuh"

constexpr Index kAbsent = Index(UnsignedIndex(1) << (8 * sizeof(Index) - 1));

template <class Strides>
struct MatrixSource : Strides {
  using Line = Index;

  __forceinline__ Line line(Index batch, Index index) const {
    return this->batch_offset(batch) + index * this->line_stride();
  }
  __forceinline__ Index find(Line line, Index k) const { return line + k * this->k_stride(); }
};

/// The rows of a convolution: K runs over taps, then channels. The batch is the group.
template <class Image, class Geometry>
struct Im2colSource : Image {
  struct Line {
    WindowOrigin<Geometry> origin;
    Index first_channel;
  };
  Geometry geometry;

  __forceinline__ Line line(Index group, Index pixel) const {
    return {{geometry, pixel}, group * Image::kGroupChannels};
  }
  __forceinline__ Index find(const Line& line, Index k) const {
    const Index channel = line.first_channel + peel(k, Image::kGroupChannels);
    const Index pixel = line.origin.source(geometry, k);
    const bool is_surplus =
        Image::kChannels % Image::kGroupChannels != 0 && channel >= Image::kChannels;
    return pixel < 0 || is_surplus ? kAbsent : pixel * Image::pixel_stride() + channel;
  }
};

/// A thread's part in copying `kLines` lines of a source into tiles.
template <class T, int kLines, int kThreads, class Source>
class TileLoader {
 public:
  template <class IndexOf>
  __forceinline__ TileLoader(Source source, Index batch, Index count, IndexOf index_of)
      : source_(source) {
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      const Index index = index_of(threadIdx.x / 8 + i * kThreads / 8);
      // What is computed from surplus lines is never written.
      lines_[i] = source.line(batch, index < count ? index : count - 1);
    }
  }

  /// The A operand of 16 lines from `first` on, over the two chunks of K from `chunk` on.
  static __forceinline__ Vec<u32, 4> as_rows(const char* tile, int first, int chunk) {
    const int lane = threadIdx.x % 32;
    return load_matrices(tile + swizzled(first + lane % 16, chunk + lane / 16));
  }

  /// Likewise, two B operands of 8 lines each.
  static __forceinline__ Vec<u32, 4> as_columns(const char* tile, int first, int chunk) {
    const int lane = threadIdx.x % 32;
    return load_matrices(tile + swizzled(first + lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2));
  }

  __forceinline__ void copy(char* tile, Index first, Index size_k) const {
    const Index k = first + threadIdx.x % 8 * (16 / sizeof(T));
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      char* target = tile + swizzled(threadIdx.x / 8 + i * kThreads / 8, threadIdx.x % 8);
      if constexpr (requires { source_.decode(lines_[i], k); }) {
        store(reinterpret_cast<T*>(target),
              k < size_k ? source_.decode(lines_[i], k) : Vec<f32, 16 / sizeof(T)>{});
      } else {
        copy_stored(target, lines_[i], k, size_k);
      }
    }
  }

 private:
  static constexpr int kOwned = kLines * 8 / kThreads;

  __forceinline__ void copy_stored(char* target, const typename Source::Line& line, Index k,
                                   Index size_k) const {
    const auto find = [&](Index at) { return at < size_k ? source_.find(line, at) : kAbsent; };
    if constexpr (Source::kAligned) {
      const Index offset = find(k);
      copy_chunk(target, source_.data() + (offset == kAbsent ? 0 : offset), offset != kAbsent);
    } else {
      fill_chunk<T>(target, [&](int lane) {
        const Index offset = find(k + lane);
        return offset == kAbsent ? T{} : T(source_.data()[offset]);
      });
    }
  }

  Source source_;
  typename Source::Line lines_[kOwned];
};

/// As `TileLoader`, for a source that `kIsTransposed`. Its tiles are too, and keep the lines in
/// order.
template <class T, int kLines, int kThreads, class Source>
class TransposedTileLoader {
 public:
  template <class IndexOf>
  __forceinline__ TransposedTileLoader(Source source, Index batch, Index count, IndexOf index_of)
      : source_(source) {
    const Index index = index_of(0) + threadIdx.x % kChunks * kChunk;
    first_line_ = source.line(batch, index < count ? index : 0);
    lines_left_ = count - index;
  }

  static __forceinline__ Vec<u32, 4> as_rows(const char* tile, int first, int chunk) {
    const Vec<u32, 4> words = as_columns(tile, first, chunk);
    return {words[0], words[2], words[1], words[3]};
  }

  static __forceinline__ Vec<u32, 4> as_columns(const char* tile, int first, int chunk) {
    const int lane = threadIdx.x % 32;
    if constexpr (kIsHalf<T>)
      return load_matrices_transposed(tile + offset(8 * chunk + lane % 16, first / 8 + lane / 16));
    return each_lane<4>([&](int word) {
      const int line = first + word / 2 * 8 + lane / 4, k = 4 * (chunk + word % 2) + lane % 4;
      return reinterpret_cast<const u32*>(tile + offset(k, line / 4))[line % 4];
    });
  }

  __forceinline__ void copy(char* tile, Index first, Index size_k) const {
#pragma unroll
    for (int i = 0; i < 8 * kChunk; i += kThreads / kChunks) {
      const int k = i + threadIdx.x / kChunks;
      char* target = tile + offset(k, threadIdx.x % kChunks);
      const bool exists = first + k < size_k;
      const T* source = source_.data() + source_.find(first_line_, exists ? first + k : 0);
      if constexpr (Source::kAligned) {
        copy_chunk(target, source, exists);
      } else {
        fill_chunk<T>(target, [&](int c) { return exists && c < lines_left_ ? source[c] : T{}; });
      }
    }
  }

 private:
  static constexpr int kChunk = 16 / sizeof(T), kChunks = kLines / kChunk;

  /// Spreads what one fragment reads over all banks.
  static __forceinline__ int offset(int k, int chunk) {
    const int turn = !kIsHalf<T> ? k % 4 * 2 : kChunks >= 8 ? k % 8 : k / 2 % 4;
    return (k * kChunks + (chunk ^ turn)) * 16;
  }

  Source source_;
  Index first_line_, lines_left_;
};

template <class Source>
constexpr bool kIsTransposed = requires { requires Source::kIsTransposed; };

template <class T, int kLines, class Source, class IndexOf>
__forceinline__ auto tile_loader(Source source, Index batch, Index count, IndexOf index_of) {
  if constexpr (kIsTransposed<Source>) {
    return TransposedTileLoader<T, kLines, 128, Source>(source, batch, count, index_of);
  } else {
    return TileLoader<T, kLines, 128, Source>(source, batch, count, index_of);
  }
}

/// Streams both operands through shared memory, and calls `multiply(tile of A, tile of B)` on each
/// step of K.
template <class Problem, class LoaderA, class LoaderB, class Multiply>
__forceinline__ void each_step(const Problem& problem, const LoaderA& load_a, const LoaderB& load_b,
                               Multiply multiply) {
  constexpr int kStages = Problem::kStages, kTileK = 128 / sizeof(typename Problem::T);
  constexpr int kBytesOfA = Problem::kTileRows * 128;
  constexpr int kStageBytes = kBytesOfA + Problem::kTileColumns * 128;
  extern __shared__ __align__(128) char stages[];
  const Index steps = ceil_div(problem.size_k(), kTileK);
  const auto load_step = [&](Index step) {
    char* stage = stages + step % kStages * kStageBytes;
    if (step < steps) {
      load_a.copy(stage, step * kTileK, problem.size_k());
      load_b.copy(stage + kBytesOfA, step * kTileK, problem.size_k());
    }
    commit_copies();
  };
  wait_for_previous_kernel();
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) load_step(step);
#pragma unroll 1
  for (Index step = 0; step < steps; ++step) {
    wait_for_copies<kStages - 2>([] {});
    load_step(step + kStages - 1);
    const char* stage = stages + step % kStages * kStageBytes;
    multiply(stage, stage + kBytesOfA);
  }
}

/// Four warps, each with a quarter of the tile's rows and all of its columns.
template <class Problem, class A, class B, class Epilogue>
__forceinline__ void mma_matmul(Problem problem, A a, B b, Epilogue epilogue) {
  using T = typename Problem::T;
  using Unit = typename Problem::Unit;
  constexpr int kRows = Problem::kTileRows, kColumns = Problem::kTileColumns;
  constexpr int kBlocks = kRows / 64;  // Of 16 rows, for each warp.

  Index batch = blockIdx.x;
  const Index column = peel(batch, ceil_div(problem.columns(), kColumns)) * kColumns;
  const Index row = peel(batch, ceil_div(problem.rows(), kRows)) * kRows;
  const auto load_a =
      tile_loader<T, kRows>(a, batch, problem.rows(), [&](int i) { return row + i; });
  const auto load_b = tile_loader<T, kColumns>(b, batch, problem.columns(),
                                               [&](int i) { return column + column_fed_at<T>(i); });
  const int warp_row = threadIdx.x / 32 * 16 * kBlocks;
  Sum<T> sums[kBlocks][kColumns / 2] = {};
  each_step(problem, load_a, load_b, [&](const char* tile_a, const char* tile_b) {
#pragma unroll(sizeof(typename Unit::A) > 16 ? 1 : 4)
    for (int chunk = 0; chunk < 8; chunk += 2) {
      const auto rows = each_lane<kBlocks>(
          [&](int i) { return Unit::prepare_a(load_a.as_rows(tile_a, warp_row + 16 * i, chunk)); });
#pragma unroll
      for (int j = 0; j < kColumns / 8; j += 2)
        multiply_pair<Unit>(sums, j, rows, load_b.as_columns(tile_b, 8 * j, chunk));
    }
  });

  const Index first_row = Problem::kGrouped ? 0 : batch * problem.rows();
  const Index first_column = Problem::kGrouped ? batch * problem.columns() : 0;
  const WarpTile tile{first_row + row + warp_row, first_column + column, first_row + problem.rows(),
                      first_column + problem.columns()};
  if constexpr (kIsTransposed<B>) {
    InOrderTileWriter<kBlocks, kColumns, Epilogue>(epilogue, tile, 16).write(sums);
  } else {
    TileWriter<T, kBlocks, kColumns, Epilogue>(epilogue, tile, 16).write(sums);
  }
}

/// For float64 and other integers: a thread for each element.
template <class Problem, class A, class B, class Epilogue>
__forceinline__ void scalar_matmul(Problem problem, A a, B b, Epilogue epilogue) {
  using T = typename Problem::T;
  wait_for_previous_kernel();
  Index batch = thread_in_grid();
  const Index column = peel(batch, problem.columns()), row = peel(batch, problem.rows());
  if (batch >= problem.batches()) return;
  const auto line_a = a.line(batch, row);
  const auto line_b = b.line(batch, column);
  T sum = 0;
  for (Index k = 0; k < problem.size_k(); ++k) {
    const Index offset = a.find(line_a, k);
    if (offset != kAbsent)
      sum = op::add(sum, op::multiply(a.data()[offset], b.data()[b.find(line_b, k)]));
  }
  epilogue.write(Problem::kGrouped ? epilogue.fetch(row, batch * problem.columns() + column)
                                   : epilogue.fetch(batch * problem.rows() + row, column),
                 Vec<T, 1>{sum});
}
