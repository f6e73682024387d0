// Matrix products.
#pragma once

#include "cpu/simd/row_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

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

/// Asks for the lines that a tile will end on. A shallow product would otherwise wait for them.
template <int Height, int Width>
HWY_INLINE void prefetch_ends(const Product& p, int64_t row, int64_t column) {
  const auto fetch = [&](Rows<const float> rows) {
    rows = rows.from(row, column);
    HEADRACE_UNROLL
    for (int r = 0; r < Height; ++r) {
      HEADRACE_UNROLL
      for (int64_t c = 0; c < Width * kLanes; c += kCacheLine / sizeof(float))
        __builtin_prefetch(rows[r] + c);
    }
  };
  fetch(p.c);
  for (int i = 0; i < p.finish.addend_count; ++i) {
    const Rows<const float> addend = p.finish.addends[i];
    if (addend.stride != 0 && addend.data != p.c.data) fetch(addend);
  }
}

template <int Height, int Width>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const Product& p, int64_t row, int64_t column,
                                            const float* b, Prefetch prefetch) {
  Tile<Height, Width> tile;
  prefetch_ends<Height, Width>(p, row + Height, column);
  accumulate(tile, p, row, b, [&] { prefetch.advance(); });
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
// them. But a shallow product, whose panels all stay, does better to write whole rows in turn.
inline void multiply(const Product& p) {
  constexpr int64_t kCachedWeights = 16384;
  int64_t first = 0;
  if (p.rows == 1) first = stream_panels<1>(p);
  if (p.rows == 2) first = stream_panels<2>(p);
  if (p.rows == 3) first = stream_panels<3>(p);
  const RowTiles tiles(p.rows);
  const auto panel = [&](int64_t column) { return p.b.data + column / kPanelWidth * p.b.panel_stride; };
  const auto run_tile = [&](int64_t tile, int64_t column) {
    const float* next = p.columns - column > kPanelWidth ? panel(column + kPanelWidth) : p.upcoming;
    tile_function(tiles.height(tile), p.columns - column)(
        p, tiles.start(tile), column, panel(column),
        p.upcoming == nullptr ? Prefetch::idle(panel(column)) : Prefetch(next, p.depth, tiles, tile));
  };
  if (p.columns > p.depth && p.depth * p.columns <= kCachedWeights) {
    for (int64_t tile = 0; tile < tiles.count(); ++tile) {
      for (int64_t column = first; column < p.columns; column += kPanelWidth) run_tile(tile, column);
    }
    return;
  }
  for (int64_t column = first; column < p.columns; column += kPanelWidth) {
    for (int64_t tile = 0; tile < tiles.count(); ++tile) run_tile(tile, column);
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
