// The GEMM and GEMV microkernels for float32, and for pairs of bfloat16 in its place.
#pragma once

#include "cpu/simd/row_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

struct FloatProducts {
  static HWY_INLINE Vector add(Vector sum, Vector a, Vector b) { return hn::MulAdd(a, b, sum); }
};

#if HWY_TARGET == HWY_AVX3
/// In assembly, since only some processors of the target have the instruction.
struct PairProducts {
  static HWY_INLINE Vector add(Vector sum, Vector a, Vector b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

/// Sums the products of `Height` rows by `Width` vectors, which may span several panels.
/// `each_step()` is called at each step along K.
template <class Products, int Height, int Width, class EachStep>
HWY_INLINE void accumulate(RegisterTile<Height, Width>& tile, const Gemm& p, int64_t row,
                           const float* b, const EachStep& each_step) {
  const Left left = p.a;
  const Panels right = p.b;
  const float* a = left.data + row * left.row_stride;
  tile.fill(0);
  // Unrolled, this loop is slower: compilers then run out of registers.
  for (int64_t k = p.k_size; k > 0; --k, a += left.k_stride, b += right.k_stride) {
    RegisterTile<1, Width> weights;
    weights.for_each([&](Vector& v, int, int64_t c) {
      v = load(b + c / kPanelWidth * right.panel_stride + c % kPanelWidth);
    });
    tile.for_each([&](Vector& sum, int r, int64_t c) {
      sum = Products::add(sum, splat(a[r * left.row_stride]), weights.sums[0][c / kLanes]);
    });
    each_step();
  }
}

// Out of line, since it is rare and would triple the size of each tile's code.
inline HWY_NOINLINE void write_ragged(const Gemm& p, const float* sums, int64_t row, int height,
                                      int64_t column) {
  for (int r = 0; r < height; ++r) {
    for (int64_t c = 0; column + c < p.columns; c += kLanes) {
      RegisterTile<1, 1> one{{{load(sums + r * kPanelWidth + c)}}};
      one.write(p.c, p.finish, row + r, column + c, p.columns - column - c);
    }
  }
}

template <class Products, int Height, int Width, class EachStep>
HWY_INLINE void compute_tile(const Gemm& p, int64_t row, int64_t column, const float* b,
                             const EachStep& each_step) {
  RegisterTile<Height, Width> tile;
  accumulate<Products>(tile, p, row, b, each_step);
  if (column + Width * kLanes <= p.columns) {
    tile.write(p.c, p.finish, row, column);
    return;
  }
  // Every tile of a narrow matrix may be ragged, and masks make that cheap.
  if constexpr (HWY_TARGET == HWY_AVX3 && Width < kPanelVectors)
    return tile.write(p.c, p.finish, row, column, p.columns - column - (Width - 1) * kLanes);
  std::array<float, Height * kPanelWidth> sums;  // NOLINT(*-member-init)
  tile.for_each([&](Vector& sum, int r, int64_t c) { store(sum, &sums[r * kPanelWidth + c]); });
  write_ragged(p, sums.data(), row, Height, column);
}

/// Asks for the lines of a tile, which arrive while its sums are made.
template <int Height, int Width>
HWY_INLINE void fetch_tile(Rows<const float> tile) {
  HEADRACE_UNROLL
  for (int r = 0; r < Height; ++r) {
    HEADRACE_UNROLL
    for (int64_t c = 0; c < Width * kLanes; c += kCacheLine / sizeof(float))
      __builtin_prefetch(tile[r] + c);
  }
}

/// The residual of a GEMM, or its result if it has none.
HWY_INLINE Rows<const float> residual_of(const Gemm& p) {
  Rows<const float> residual = p.c;
  for (int i = 0; i < p.finish.addend_count; ++i) {
    if (p.finish.addends[i].stride != 0) residual = p.finish.addends[i];
  }
  return residual;
}

// Several tiles to a call, since leaving vector code costs as much as ten steps of a tile.
template <class Products, int Height, int Width>
HWY_NOINLINE HWY_FLATTEN void microkernel(const Gemm& p, int64_t row, int64_t end, int64_t column,
                                          const float* b, Prefetch prefetch) {
  const Rows<const float> residual = residual_of(p);
  for (; row < end; row += Height) {
    if (p.upcoming != nullptr) {
      fetch_tile<Height, Width>(residual.from(row, column));
      fetch_tile<Height, Width>(p.c.from(row, column));
    }
    compute_tile<Products, Height, Width>(p, row, column, b, [&] { prefetch.advance(); });
  }
}

/// A GEMV is bound by memory, which is quickest when several panels stream in at once. Starts at
/// `column`, and returns the first that it has not done.
template <class Products, int Height, int Panels>
HWY_NOINLINE HWY_FLATTEN int64_t gemv(const Gemm& p, int64_t column = 0) {
  for (; column + Panels * kPanelWidth <= p.columns; column += Panels * kPanelWidth) {
    RegisterTile<Height, Panels * kPanelVectors> tile;
    accumulate<Products>(tile, p, 0, p.b.data + column / kPanelWidth * p.b.panel_stride, [] {});
    tile.write(p.c, p.finish, 0, column);
  }
  if constexpr (Panels > 2) return gemv<Products, Height, (Panels + 1) / 2>(p, column);
  return column;
}

using Microkernel = void (*)(const Gemm&, int64_t, int64_t, int64_t, const float*, Prefetch);

template <class Products, int Width = kPanelVectors>
Microkernel choose_microkernel(int64_t height, int64_t columns) {
  if constexpr (Width > 1) {
    if (columns <= (Width - 1) * kLanes)
      return choose_microkernel<Products, Width - 1>(height, columns);
  }
  static constexpr std::array<Microkernel, kTileRows> kByHeight{
      microkernel<Products, 1, Width>, microkernel<Products, 2, Width>,
      microkernel<Products, 3, Width>, microkernel<Products, 4, Width>,
      microkernel<Products, 5, Width>, microkernel<Products, 6, Width>};
  return kByHeight[height - 1];
}

// A panel stays in cache while the tiles of rows pass over it. Each prefetches a share of the next.
template <class Products>
void multiply(const Gemm& p) {
  int64_t column = 0;
  // As many panels as there are registers for their sums.
  if (p.rows == 1) column = gemv<Products, 1, std::max(6 / kPanelRowLines, 2)>(p);
  if (p.rows == 2) column = gemv<Products, 2, std::max(3 / kPanelRowLines, 2)>(p);
  if (p.rows == 3) column = gemv<Products, 3, 2>(p);
  const RowTiles tiles(p.rows);
  for (; column < p.columns; column += kPanelWidth) {
    const float* b = p.b.data + column / kPanelWidth * p.b.panel_stride;
    const float* next = p.columns - column > kPanelWidth ? b + p.b.panel_stride : p.upcoming;
    for (int64_t tile = 0; tile < tiles.count(); tile = tiles.end_of_alike(tile)) {
      choose_microkernel<Products>(tiles.height(tile), p.columns - column)(
          p, tiles.start(tile), tiles.start(tiles.end_of_alike(tile)), column, b,
          p.upcoming == nullptr ? Prefetch::idle(b) : Prefetch(next, p.k_size, tiles, tile));
    }
  }
}

/// Rows that follow one another in memory, and are fetched a tile ahead, a little at each step.
/// Asked for all at once, most of their lines would not come.
struct RowStream {
  HWY_INLINE RowStream(Rows<const float> rows, const Gemm& p) : rows(rows) {
    const int64_t steps =
        std::max<int64_t>(p.k_size * ((p.columns + kPanelWidth - 1) / kPanelWidth), 1);
    const int64_t bytes = kTileRows * rows.stride * int64_t{sizeof(float)};
    stride = std::clamp<int64_t>((bytes + steps - 1) / steps, 0, kCacheLine);
  }

  HWY_INLINE const char* start(int64_t row) const {
    return reinterpret_cast<const char*>(rows[row + kTileRows]);
  }

  Rows<const float> rows;
  int64_t stride = 0;  ///< Bytes for each step.
};

/// The tile of `panel`, which may be the last and narrower.
template <int Width = kPanelVectors, class EachStep>
HWY_INLINE void compute_panel_tile(const Gemm& p, int64_t row, int64_t panel,
                                   const EachStep& each_step) {
  const int64_t column = panel * kPanelWidth;
  if constexpr (Width > 1) {
    if (p.columns - column <= (Width - 1) * kLanes)
      return compute_panel_tile<Width - 1>(p, row, panel, each_step);
  }
  compute_tile<FloatProducts, kTileRows, Width>(p, row, column, p.b.data + panel * p.b.panel_stride,
                                                each_step);
}

inline HWY_FLATTEN void multiply_by_rows(const Gemm& p) {
  // Waiting to read a residual costs more than waiting to write.
  Rows<const float> ends = residual_of(p);
  const bool has_residual = ends.data != p.c.data;
  if (ends.stride != p.columns) ends = {p.b.data, 0};
  const RowStream left_stream({p.a.data, p.a.row_stride}, p), end_stream(ends, p);
  int64_t row = 0;
  for (; row + kTileRows <= p.rows; row += kTileRows) {
    const char *a = left_stream.start(row), *c = end_stream.start(row);
    for (int64_t panel = 0; panel * kPanelWidth < p.columns; ++panel) {
      if (has_residual)
        fetch_tile<kTileRows, kPanelVectors>(p.c.from(row + kTileRows, panel * kPanelWidth));
      compute_panel_tile(p, row, panel, [&] {
        a += left_stream.stride;
        __builtin_prefetch(a, 0, 2);
        c += end_stream.stride;
        __builtin_prefetch(c, 0, 2);
      });
    }
  }
  for (int64_t column = 0; row < p.rows && column < p.columns; column += kPanelWidth) {
    const float* b = p.b.data + column / kPanelWidth * p.b.panel_stride;
    choose_microkernel<FloatProducts>(p.rows - row, p.columns - column)(p, row, p.rows, column, b,
                                                                        Prefetch::idle(b));
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
