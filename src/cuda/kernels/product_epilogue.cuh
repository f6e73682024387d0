// From a warp's sums to the output, without a trip through shared memory.
//
// The tensor cores leave a lane with pairs of columns that are 8 apart. So the columns of B are fed
// to them shuffled, such that each lane ends up with 16 adjacent bytes of the output, or 8
// adjacent columns if those are bytes.
#pragma once

#include "map.cuh"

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

/// The part of the output that a warp may write, and where its 16 rows and first column lie.
struct WarpTile {
  Index row, column;
  Index row_end, column_end;
};

/// The epilogue of 16 rows by `kColumns`.
template <class T, int kColumns, class Epilogue>
class TileWriter {
 public:
  __forceinline__ TileWriter(Epilogue epilogue) : epilogue_(epilogue) {}

  // With no test between a lane's two rows, what they share is loaded once.
  __forceinline__ void fetch(WarpTile tile) {
#pragma unroll
    for (int i = 0; i < kVectors; i += 2) {
      const Index column = column_of(tile, i);
      if (tile.row >= tile.row_end || column >= tile.column_end) continue;
      fetched_[i] = epilogue_.fetch(min(row_of(tile, i), tile.row_end - 1), column);
      fetched_[i + 1] = epilogue_.fetch(min(row_of(tile, i + 1), tile.row_end - 1), column);
    }
  }

  /// `sums` are a lane's, four for each 8 columns.
  __forceinline__ void write(WarpTile tile, const Sum<T>* sums) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (row_of(tile, i) >= tile.row_end || column_of(tile, i) >= tile.column_end) continue;
      const auto sum = [&](int lane) {
        const int own = i / 2 * kWidth + lane;
        return sums[own / 2 * 4 + i % 2 * 2 + own % 2];
      };
      epilogue_.write(fetched_[i], each_lane<kWidth>(sum));
    }
  }

 private:
  static constexpr int kWidth = Epilogue::kWidth, kRun = kColumnRun<T>;
  static constexpr int kVectors = kColumns / 2 / kWidth;

  static __forceinline__ Index row_of(WarpTile tile, int vector) {
    return tile.row + int(threadIdx.x) % 32 / 4 + vector % 2 * 8;
  }

  static __forceinline__ Index column_of(WarpTile tile, int vector) {
    const int first = vector / 2 * kWidth;  // Among the lane's own columns.
    return tile.column + first / kRun * 4 * kRun + int(threadIdx.x) % 4 * kRun + first % kRun;
  }

  Epilogue epilogue_;
  typename Epilogue::Fetched fetched_[kVectors];
};

/// Writes `kBlocks` tiles of 16 rows, `row_step` apart, by `kColumns`. The loads of each piece are
/// issued a piece ahead; those of the first, before `await_sums` is called.
template <class T, int kBlocks, int kColumns, class Epilogue, class Await>
__forceinline__ void write_tiles(Epilogue epilogue, WarpTile tile, int row_step,
                                 Sum<T> (&sums)[kBlocks][kColumns / 2], Await await_sums) {
  constexpr int kSpan = 4 * kColumnRun<T>;
  constexpr bool kRoomy = Epilogue::kWidth == kColumnRun<T> && kColumns % (2 * kSpan) == 0 &&
                          sizeof(typename Epilogue::Fetched) <= 64;
  constexpr int kPiece = kRoomy ? 2 * kSpan : kSpan, kAcross = kColumns / kPiece;
  const auto piece = [&](int i) {
    return WarpTile{tile.row + i / kAcross * row_step, tile.column + i % kAcross * kPiece,
                    tile.row_end, tile.column_end};
  };
  TileWriter<T, kPiece, Epilogue> writers[2] = {epilogue, epilogue};
  writers[0].fetch(piece(0));
  await_sums();
#pragma unroll
  for (int i = 0; i < kBlocks * kAcross; ++i) {
    if (i + 1 < kBlocks * kAcross) writers[(i + 1) % 2].fetch(piece(i + 1));
    writers[i % 2].write(piece(i), &sums[i / kAcross][i % kAcross * kPiece / 2]);
  }
}
