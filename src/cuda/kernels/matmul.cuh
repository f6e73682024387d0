// Matmuls and convolutions for every GPU from Turing on, and any strides.
//
// Both operands are read as lines along K: rows of A, and columns of B. A source has
//   line(batch, index)   what locates a line
//   find(line, k)        the offset of its element `k` from `data()`, unless `kAbsent`
//   kAligned             whether 16 bytes along a line are adjacent and aligned
// or, in place of the last two, `decode(line, k)`, which computes those 16 bytes.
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
    return pixel < 0 ? kAbsent : pixel * Image::pixel_stride() + channel;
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
        return offset == kAbsent ? T{} : source_.data()[offset];
      });
    }
  }

  Source source_;
  typename Source::Line lines_[kOwned];
};

/// Four warps, each with a quarter of the tile's rows and all of its columns.
template <class Problem, class A, class B, class Epilogue>
__forceinline__ void mma_matmul(Problem problem, A a, B b, Epilogue epilogue) {
  using T = typename Problem::T;
  using Unit = typename Problem::Unit;
  constexpr int kRows = Problem::kTileRows, kColumns = Problem::kTileColumns;
  constexpr int kStages = Problem::kStages;
  constexpr int kBlocks = kRows / 64;  // Of 16 rows, for each warp.
  constexpr int kTileK = 128 / sizeof(T);
  constexpr int kStageBytes = (kRows + kColumns) * 128;
  extern __shared__ __align__(128) char stages[];

  Index batch = blockIdx.x;
  const Index column = peel(batch, ceil_div(problem.columns(), kColumns)) * kColumns;
  const Index row = peel(batch, ceil_div(problem.rows(), kRows)) * kRows;
  const TileLoader<T, kRows, 128, A> load_a(a, batch, problem.rows(),
                                            [&](int i) { return row + i; });
  const TileLoader<T, kColumns, 128, B> load_b(b, batch, problem.columns(),
                                               [&](int i) { return column + column_fed_at<T>(i); });
  const Index steps = ceil_div(problem.size_k(), kTileK);
  const auto load_step = [&](Index step) {
    char* stage = stages + step % kStages * kStageBytes;
    if (step < steps) {
      load_a.copy(stage, step * kTileK, problem.size_k());
      load_b.copy(stage + kRows * 128, step * kTileK, problem.size_k());
    }
    commit_copies();
  };
  wait_for_previous_kernel();
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) load_step(step);

  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * 16 * kBlocks;
  Sum<T> sums[kBlocks][kColumns / 2] = {};
#pragma unroll 1
  for (Index step = 0; step < steps; ++step) {
    wait_for_copies<kStages - 2>([] {});
    load_step(step + kStages - 1);
    const char* tile_a = stages + step % kStages * kStageBytes;
    const char* tile_b = tile_a + kRows * 128;
#pragma unroll(sizeof(typename Unit::A) > 16 ? 1 : 4)
    for (int chunk = 0; chunk < 8; chunk += 2) {
      const auto rows = each_lane<kBlocks>([&](int i) {
        return Unit::prepare_a(
            load_matrices(tile_a + swizzled(warp_row + 16 * i + lane % 16, chunk + lane / 16)));
      });
#pragma unroll
      for (int j = 0; j < kColumns / 8; j += 2) {
        const auto words = load_matrices(
            tile_b + swizzled(8 * j + lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2));
        multiply_pair<Unit>(sums, j, rows, words);
      }
    }
  }

  const Index first_row = Problem::kGrouped ? 0 : batch * problem.rows();
  const Index first_column = Problem::kGrouped ? batch * problem.columns() : 0;
  const WarpTile tile{first_row + row + warp_row, first_column + column, first_row + problem.rows(),
                      first_column + problem.columns()};
  TileWriter<T, kBlocks, kColumns, Epilogue>(epilogue, tile, 16).write(sums);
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
