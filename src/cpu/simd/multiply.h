// Matrix products.
#pragma once

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

inline constexpr int kTileRows = 6;
inline constexpr int64_t kCacheLine = 64;

/// Memory to fetch a little at a time while a tile is computed.
struct Prefetch {
  const char* next;
  int64_t step;  ///< Bytes for each step of depth.
};

template <int Height, int Width>
HWY_INLINE void accumulate(Tile<Height, Width>& tile, const float* a, int64_t a_stride,
                           const float* b) {
  Tile<1, Width> right;
  right.for_each([&](Vector& v, int, int64_t c) { v = load(b + c); });
  HEADRACE_UNROLL
  for (int r = 0; r < Height; ++r) {
    const Vector left = splat(a[r * a_stride]);
    HEADRACE_UNROLL
    for (int v = 0; v < Width; ++v) {
      tile.sums[r][v] = hn::MulAdd(left, right.sums[0][v], tile.sums[r][v]);
    }
  }
}

// Out of line, since it is rare and would triple the size of each tile's code.
inline HWY_NOINLINE void write_ragged(const Product& p, const float* sums, int64_t row, int height,
                                      int64_t column) {
  for (int r = 0; r < height; ++r) {
    for (int64_t c = 0; column + c < p.columns; c += kLanes) {
      Tile<1, 1> one{{{load(sums + r * kPanelWidth + c)}}};
      one.write(p.c, p.finish, row + r, column + c, p.columns - column - c);
    }
  }
}

template <int Height, int Width>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const Product& p, int64_t row, int64_t column,
                                            const float* b, Prefetch prefetch) {
  constexpr int kUnrolled = 4;
  // A lone tile must fetch a whole panel; where there are more, each has at most half to fetch.
  constexpr int kLines = std::max<int>(1, kUnrolled * kPanelWidth * sizeof(float) / kCacheLine);
  constexpr int kFetches = Height < 5 ? kLines : std::max(1, kLines / 2);
  const int64_t row_stride = p.a.row_stride, a_step = p.a.depth_stride, b_step = p.b.depth_stride;
  const int64_t fetch_step = std::min(prefetch.step * kUnrolled / kFetches, kCacheLine);
  const float* a = p.a.data + row * row_stride;
  Tile<Height, Width> tile;
  tile.fill(0);
  for (int64_t rounds = p.depth / kUnrolled; rounds > 0; --rounds) {
    HEADRACE_UNROLL
    for (int i = 0; i < kUnrolled; ++i, a += a_step, b += b_step) {
      accumulate(tile, a, row_stride, b);
    }
    HEADRACE_UNROLL
    for (int i = 0; i < kFetches; ++i, prefetch.next += fetch_step) {
      __builtin_prefetch(prefetch.next, 0, 2);
    }
  }
  for (int64_t k = p.depth % kUnrolled; k > 0; --k, a += a_step, b += b_step) {
    accumulate(tile, a, row_stride, b);
  }
  if (column + Width * kLanes <= p.columns) {
    tile.write(p.c, p.finish, row, column);
    return;
  }
  std::array<float, Height * kPanelWidth> sums;  // NOLINT(*-member-init)
  tile.for_each([&](Vector& sum, int r, int64_t c) { store(sum, &sums[r * kPanelWidth + c]); });
  write_ragged(p, sums.data(), row, Height, column);
}

using TileFunction = void (*)(const Product&, int64_t, int64_t, const float*, Prefetch);

template <int Width = kPanelVectors>
TileFunction tile_function(int64_t height, int64_t columns) {
  if constexpr (Width > 1) {
    if (columns <= (Width - 1) * kLanes) return tile_function<Width - 1>(height, columns);
  }
  static constexpr std::array<TileFunction, kTileRows> kByHeight{
      multiply_tile<1, Width>, multiply_tile<2, Width>, multiply_tile<3, Width>,
      multiply_tile<4, Width>, multiply_tile<5, Width>, multiply_tile<6, Width>};
  return kByHeight[height - 1];
}

// A panel stays in cache while the tiles of rows pass over it, and they fetch the next between
// them. Rows are shared evenly among the tiles, since a low tile cannot keep the multipliers busy.
inline void multiply(const Product& p) {
  constexpr int64_t kRowBytes = kPanelWidth * sizeof(float), kStreamAhead = 2048;
  const int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t height = p.rows / tiles, taller = p.rows % tiles;
  const int64_t step = p.upcoming == nullptr ? 0 : (kRowBytes + tiles - 1) / tiles;
  const float* b = p.b.data;
  for (int64_t column = 0; column < p.columns; column += kPanelWidth, b += p.b.panel_stride) {
    const int64_t columns = p.columns - column;
    const float* next = columns > kPanelWidth ? b + p.b.panel_stride : p.upcoming;
    Prefetch prefetch{reinterpret_cast<const char*>(step == 0 ? b : next), step};
    if (tiles == 1) prefetch.next = reinterpret_cast<const char*>(b) + kStreamAhead;
    for (int64_t tile = 0, row = 0; tile < tiles; ++tile, prefetch.next += step * p.depth) {
      const int64_t rows = tile < taller ? height + 1 : height;
      tile_function(rows, columns)(p, row, column, b, prefetch);
      row += rows;
    }
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
