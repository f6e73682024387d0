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

template <int Height, int Width, class EachStep>
HWY_INLINE void compute_tile(const Product& p, int64_t row, int64_t column, const float* b,
                             const EachStep& each_step) {
  Tile<Height, Width> tile;
  accumulate(tile, p, row, b, each_step);
  if (column + Width * kLanes <= p.columns) {
    tile.write(p.c, p.finish, row, column);
    return;
  }
  std::array<float, Height * kPanelWidth> sums;  // NOLINT(*-member-init)
  tile.for_each([&](Vector& sum, int r, int64_t c) { store(sum, &sums[r * kPanelWidth + c]); });
  write_ragged(p, sums.data(), row, Height, column);
}

template <int Height, int Width>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const Product& p, int64_t row, int64_t column,
                                            const float* b, Prefetch prefetch) {
  compute_tile<Height, Width>(p, row, column, b, [&] { prefetch.advance(); });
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
// them.
inline void multiply(const Product& p) {
  int64_t column = 0;
  if (p.rows == 1) column = stream_panels<1>(p);
  if (p.rows == 2) column = stream_panels<2>(p);
  if (p.rows == 3) column = stream_panels<3>(p);
  const RowTiles tiles(p.rows);
  for (; column < p.columns; column += kPanelWidth) {
    const float* b = p.b.data + column / kPanelWidth * p.b.panel_stride;
    const float* next = p.columns - column > kPanelWidth ? b + p.b.panel_stride : p.upcoming;
    for (int64_t tile = 0; tile < tiles.count(); ++tile) {
      tile_function(tiles.height(tile), p.columns - column)(
          p, tiles.start(tile), column, b,
          p.upcoming == nullptr ? Prefetch::idle(b) : Prefetch(next, p.depth, tiles, tile));
    }
  }
}

/// Rows that follow one another in memory, and are fetched a tile ahead, a little at each step.
/// Asked for all at once, most of their lines would not come.
struct RowStream {
  HWY_INLINE RowStream(Rows<const float> rows, const Product& p) : rows(rows) {
    const int64_t steps =
        std::max<int64_t>(p.depth * ((p.columns + kPanelWidth - 1) / kPanelWidth), 1);
    const int64_t bytes = kTileRows * rows.stride * int64_t{sizeof(float)};
    stride = std::clamp<int64_t>((bytes + steps - 1) / steps, 0, kCacheLine);
  }

  HWY_INLINE const char* start(int64_t row, int64_t steps_taken) const {
    return reinterpret_cast<const char*>(rows[row + kTileRows]) + steps_taken * stride;
  }

  Rows<const float> rows;
  int64_t stride = 0;  ///< Bytes for each step.
};

template <int Width>
HWY_NOINLINE HWY_FLATTEN void multiply_streamed_tile(const Product& p, int64_t row, int64_t panel,
                                                     const RowStream& left, const RowStream& ends) {
  const char *a = left.start(row, panel * p.depth), *c = ends.start(row, panel * p.depth);
  const int64_t a_stride = left.stride, c_stride = ends.stride;
  compute_tile<kTileRows, Width>(p, row, panel * kPanelWidth, p.b.data + panel * p.b.panel_stride,
                                 [&] {
                                   __builtin_prefetch(a += a_stride, 0, 2);
                                   __builtin_prefetch(c += c_stride, 0, 2);
                                 });
}

template <int Width = kPanelVectors>
auto streamed_tile_function(int64_t columns) -> decltype(&multiply_streamed_tile<1>) {
  if constexpr (Width > 1) {
    if (columns <= (Width - 1) * kLanes) return streamed_tile_function<Width - 1>(columns);
  }
  return multiply_streamed_tile<Width>;
}

inline void multiply_by_rows(const Product& p) {
  // Waiting to read a residual costs more than waiting to write.
  Rows<const float> ends = p.c;
  for (int i = 0; i < p.finish.addend_count; ++i) {
    if (p.finish.addends[i].stride != 0) ends = p.finish.addends[i];
  }
  if (ends.stride != p.columns) ends = {p.b.data, 0};
  const RowStream left_stream({p.a.data, p.a.row_stride}, p), end_stream(ends, p);
  for (int64_t row = 0; row < p.rows; row += kTileRows) {
    const int64_t height = std::min(kTileRows, p.rows - row);
    for (int64_t panel = 0, column = 0; column < p.columns; ++panel, column += kPanelWidth) {
      if (height == kTileRows) {
        streamed_tile_function(p.columns - column)(p, row, panel, left_stream, end_stream);
      } else {
        const float* b = p.b.data + panel * p.b.panel_stride;
        tile_function(height, p.columns - column)(p, row, column, b, Prefetch::idle(b));
      }
    }
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
