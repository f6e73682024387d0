// From a warp's sums to the output, without a trip through shared memory.
//
// The tensor cores leave a lane with pairs of columns that are 8 apart. So the columns of B are fed
// to them shuffled, such that each lane ends up with 16 adjacent bytes of the output, or 8
// adjacent columns if those are int8.
#pragma once

#include "map.cuh"
#include "mma.cuh"

/// The adjacent columns that a lane holds.
template <class T>
constexpr int kColumnRun = sizeof(T) == 1 ? 8 : 16 / sizeof(T);

/// The column of B that must be fed at `position`.
template <class T>
__forceinline__ int column_fed_at(int position) {
  constexpr int kRun = kColumnRun<T>, kSpan = 4 * kRun;
  return position / kSpan * kSpan + position % 8 / 2 * kRun + position % kSpan / 8 * 2 +
         position % 2;
}

template <class T>
__forceinline__ int position_that_feeds(int column) {
  constexpr int kRun = kColumnRun<T>, kSpan = 4 * kRun;
  return column / kSpan * kSpan + column % kRun / 2 * 8 + column % kSpan / kRun * 2 + column % 2;
}

/// An epilogue that makes one column of each two, in terms of the matmul's columns.
template <class Inner>
struct ColumnPairs : Inner {
  using Fetched = typename Inner::Fetched;
  static constexpr int kWidth = 2 * Inner::kWidth;

  __forceinline__ auto fetch_by_column(Index column) const {
    return Inner::fetch_by_column(column / 2);
  }

  __forceinline__ Fetched fetch_by_row(Index row, Index column) const {
    Fetched fetched = Inner::fetch_by_row(row, column / 2);
    fetched.column = column;
    return fetched;
  }

  __forceinline__ Fetched fetch(Index row, Index column) const {
    Fetched fetched = fetch_by_row(row, column);
    fetched.by_column = fetch_by_column(column);
    return fetched;
  }

  __forceinline__ void write(Fetched fetched, const Vec<f32, kWidth>& sums) const {
    fetched.column /= 2;
    Inner::write(fetched, sums);
  }
};

/// The part of the output that a warp may write, and where its 16 rows and first column lie.
struct WarpTile {
  Index row, column;
  Index row_end, column_end;

  /// This lane's row in the upper or lower half of the 16 that start `offset` further on.
  __forceinline__ Index row_at(int offset, int half) const {
    return row + offset + 8 * half + int(threadIdx.x % 32 / 4);
  }
};

/// A warp's epilogue for `kBlocks` blocks of 16 rows by `kColumns`. It goes by *pieces*: one block
/// of the columns that four lanes span. A short matmul spends most of its time here, so no piece
/// may wait for memory. What depends only on the column is loaded beforehand, by each group of four
/// lanes for different columns; the rest is loaded several pieces ahead.
template <class T, int kBlocks, int kColumns, class Epilogue, class Tile = WarpTile>
class TileWriter {
 public:
  /// The blocks are `row_step` apart.
  __forceinline__ TileWriter(Epilogue epilogue, Tile tile, int row_step)
      : epilogue_(epilogue), tile_(tile), row_step_(row_step) {
#pragma unroll
    for (int i = 0; i < ceil_div(kSpans, 8) * kAcross; ++i) {
      const int span = i / kAcross * 8 + lane() / 4;
      const Index column = column_of(span, i % kAcross);
      if (span < kSpans && column < tile.column_end)
        by_column_[i] = epilogue.fetch_by_column(column);
    }
#pragma unroll
    for (int piece = 0; piece < kAhead; ++piece) fetch(piece);
  }

  /// `sums` are a lane's, four for each 8 columns.
  __forceinline__ void write(const Sum<T> (&sums)[kBlocks][kColumns / 2]) {
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      const auto by_column = each_lane<kAcross>([&](int i) {
        return Epilogue::from_lane(by_column_[span / 8 * kAcross + i], span % 8 * 4 + lane() % 4);
      });
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const int piece = span * kBlocks + block;
        write(piece, by_column, &sums[block][2 * kRun * span]);
        if (piece + kAhead < kPieces) fetch(piece + kAhead);
      }
    }
  }

 private:
  using ByColumn = typename Epilogue::ByColumn;
  static constexpr int kWidth = Epilogue::kWidth, kRun = kColumnRun<T>, kAcross = kRun / kWidth;
  static constexpr int kSpans = kColumns / (4 * kRun), kPieces = kSpans * kBlocks;
  static constexpr int kSpareRegisters = 32;
  static constexpr int kFitting =
      Epilogue::kRowWords == 0 ? 1 : kSpareRegisters / (2 * kAcross * Epilogue::kRowWords);
  static constexpr int kUseful = kFitting < kPieces ? kFitting : kPieces;
  static constexpr int kAhead = kUseful > 1 ? kUseful : 1;

  static __forceinline__ int lane() { return threadIdx.x % 32; }

  __forceinline__ Index row_of(int piece, int half) const {
    return tile_.row_at(piece % kBlocks * row_step_, half);
  }
  __forceinline__ Index column_of(int span, int vector) const {
    return tile_.column + (4 * span + lane() % 4) * kRun + vector * kWidth;
  }

  /// Calls `visit(i, row, column)` for each of a lane's vectors that is within the output.
  template <class Visit>
  __forceinline__ void each_vector(int piece, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 2 * kAcross; ++i) {
      const Index row = row_of(piece, i % 2), column = column_of(piece / kBlocks, i / 2);
      if (row < tile_.row_end && column < tile_.column_end) visit(i, row, column);
    }
  }

  __forceinline__ void fetch(int piece) {
    each_vector(piece, [&](int i, Index row, Index column) {
      by_row_[piece % kAhead][i] = epilogue_.fetch_by_row(row, column);
    });
  }

  __forceinline__ void write(int piece, const Vec<ByColumn, kAcross>& by_column,
                             const Sum<T>* sums) const {
    each_vector(piece, [&](int i, Index row, Index column) {
      typename Epilogue::Fetched fetched = by_row_[piece % kAhead][i];
      fetched.row = row;
      fetched.column = column;
      fetched.by_column = by_column[i / 2];
      epilogue_.write(fetched, each_lane<kWidth>([&](int k) {
                        const int own = i / 2 * kWidth + k;
                        return sums[own / 2 * 4 + i % 2 * 2 + own % 2];
                      }));
    });
  }

  Epilogue epilogue_;
  Tile tile_;
  int row_step_;
  ByColumn by_column_[ceil_div(kSpans, 8) * kAcross];
  typename Epilogue::Fetched by_row_[kAhead][2 * kAcross];
};

/// For float sums whose columns could not be fed shuffled. The lanes exchange them instead.
template <int kBlocks, int kColumns, class Epilogue, class Tile = WarpTile>
struct InOrderTileWriter : TileWriter<f16, kBlocks, kColumns, Epilogue, Tile> {
  using Base = TileWriter<f16, kBlocks, kColumns, Epilogue, Tile>;

  __forceinline__ InOrderTileWriter(Epilogue epilogue, Tile tile, int row_step)
      : Base(epilogue, tile, row_step) {}

  __forceinline__ void write(const f32 (&sums)[kBlocks][kColumns / 2]) {
    f32 runs[kBlocks][kColumns / 2];
#pragma unroll
    for (int i = 0; i < kBlocks * kColumns / 8; ++i) {
      const int block = i % kBlocks, first = i / kBlocks / 4 * 16 + i / kBlocks % 4;
      auto items = each_lane<4>([&](int j) { return sums[block][first + 4 * j]; });
      transpose_in_quad(items);
#pragma unroll
      for (int j = 0; j < 4; ++j) runs[block][first + 4 * j] = items[j];
    }
    Base::write(runs);
  }
};
