// Matrix products.
#pragma once

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kPanelRowBytes = kPanelWidth * sizeof(float);
inline constexpr int kPanelRowLines = std::max<int>(1, kPanelRowBytes / kCacheLine);

/// Memory to fetch a little at a time while a tile is computed.
struct Prefetch {
  const char* next;
  int64_t step;  ///< Bytes for each step of depth.
};

/// Sums the products of `Height` rows by `Width` vectors, which may span several panels.
/// `each_step()` is called at each depth.
template <int Height, int Width, class EachStep>
HWY_INLINE void accumulate(Tile<Height, Width>& tile, const Product& p, int64_t row, const float* b,
                           const EachStep& each_step) {
  const Left left = p.a;
  const Panels right = p.b;
  const float* a = left.data + row * left.row_stride;
  tile.fill(0);
  // Unrolled, this loop is slower: compilers then run out of registers.
  for (int64_t k = p.depth; k > 0; --k, a += left.depth_stride, b += right.depth_stride) {
    Tile<1, Width> weights;
    weights.for_each([&](Vector& v, int, int64_t c) {
      v = load(b + c / kPanelWidth * right.panel_stride + c % kPanelWidth);
    });
    tile.for_each([&](Vector& sum, int r, int64_t c) {
      sum = hn::MulAdd(splat(a[r * left.row_stride]), weights.sums[0][c / kLanes], sum);
    });
    each_step();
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
  const int64_t step = (prefetch.step + kPanelRowLines - 1) / kPanelRowLines;
  Tile<Height, Width> tile;
  accumulate(tile, p, row, b, [&] {
    HEADRACE_UNROLL
    for (int i = 0; i < kPanelRowLines; ++i, prefetch.next += step)
      __builtin_prefetch(prefetch.next, 0, 2);
  });
  if (column + Width * kLanes <= p.columns) {
    tile.write(p.c, p.finish, row, column);
    return;
  }
  std::array<float, Height * kPanelWidth> sums;  // NOLINT(*-member-init)
  tile.for_each([&](Vector& sum, int r, int64_t c) { store(sum, &sums[r * kPanelWidth + c]); });
  write_ragged(p, sums.data(), row, Height, column);
}

/// For so few rows that memory sets the pace, which is quickest when two panels stream in at once.
/// Returns how many columns it has done.
template <int Height>
HWY_NOINLINE HWY_FLATTEN int64_t stream_panels(const Product& p) {
  int64_t column = 0;
  for (; column + 2 * kPanelWidth <= p.columns; column += 2 * kPanelWidth) {
    Tile<Height, 2 * kPanelVectors> tile;
    accumulate(tile, p, 0, p.b.data + column / kPanelWidth * p.b.panel_stride, [] {});
    tile.write(p.c, p.finish, 0, column);
  }
  return column;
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
  int64_t column = 0;
  if (p.rows == 1) column = stream_panels<1>(p);
  if (p.rows == 2) column = stream_panels<2>(p);
  if (p.rows == 3) column = stream_panels<3>(p);
  const int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t height = p.rows / tiles, taller = p.rows % tiles;
  const int64_t step = p.upcoming == nullptr ? 0 : (kPanelRowBytes + tiles - 1) / tiles;
  for (; column < p.columns; column += kPanelWidth) {
    const int64_t columns = p.columns - column;
    const float* b = p.b.data + column / kPanelWidth * p.b.panel_stride;
    const float* next = columns > kPanelWidth ? b + p.b.panel_stride : p.upcoming;
    Prefetch prefetch{reinterpret_cast<const char*>(step == 0 ? b : next), step};
    for (int64_t tile = 0, row = 0; tile < tiles; ++tile, prefetch.next += step * p.depth) {
      const int64_t rows = tile < taller ? height + 1 : height;
      tile_function(rows, columns)(p, row, column, b, prefetch);
      row += rows;
    }
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
