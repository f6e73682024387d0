// The microkernel for float64 and integer matmuls, and for pairwise distances.
#pragma once

#include "cpu/simd/pack.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

template <class T, bool SquaresDifferences>
struct PlainTiles {
  static constexpr int64_t kStep = kPackLanes<T>;

  template <int Height, int Width>
  static HWY_INLINE void tile(const PlainGemm& g, int64_t row, int64_t column) {
    const auto a = rows_of<const T>(g.a).from(row, 0);
    const auto b = Rows<const T>{static_cast<const T*>(g.b), g.columns}.from(0, column);
    const auto c = Rows<T>{static_cast<T*>(g.c), g.columns}.from(row, column);
    Pack<T> sums[Height][Width];  // NOLINT(modernize-avoid-c-arrays): see RegisterTile.
    const auto for_each = [&](const auto& visit) {
      HEADRACE_UNROLL
      for (int r = 0; r < Height; ++r) {
        HEADRACE_UNROLL
        for (int v = 0; v < Width; ++v) visit(sums[r][v], r, v * kStep);
      }
    };
    for_each([&](Pack<T>& sum, int r, int64_t at) { sum = load_pack(c[r] + at); });
    for (int64_t k = 0; k < g.k_size; ++k) {
      for_each([&](Pack<T>& sum, int r, int64_t at) {
        if constexpr (SquaresDifferences) {
          const Pack<T> difference = load_pack(b[k] + at) - a[r][k];
          sum += difference * difference;
        } else {
          sum += load_pack(b[k] + at) * a[r][k];
        }
      });
    }
    for_each([&](Pack<T>& sum, int r, int64_t at) { store_pack(sum, c[r] + at); });
  }

  template <int Width>
  static HWY_INLINE void panel(const PlainGemm& g, int64_t column) {
    constexpr int kHeight = 4;
    int64_t row = 0;
    for (; row + kHeight <= g.rows; row += kHeight) tile<kHeight, Width>(g, row, column);
    for (; row < g.rows; ++row) tile<1, Width>(g, row, column);
  }

  static HWY_FLATTEN void multiply(const PlainGemm& g) {
    int64_t column = 0;
    for (; column + kPanelVectors * kStep <= g.columns; column += kPanelVectors * kStep)
      panel<kPanelVectors>(g, column);
    for (; column < g.columns; column += kStep) panel<1>(g, column);
  }
};

/// Unsigned arithmetic wraps as a signed type of its size is to.
inline PlainMultiply find_multiply(DType dtype) {
  if (dtype == DType::f64) return PlainTiles<double, false>::multiply;
  switch (size_of(dtype)) {
    case 1: return PlainTiles<uint8_t, false>::multiply;
    case 2: return PlainTiles<uint16_t, false>::multiply;
    case 4: return PlainTiles<uint32_t, false>::multiply;
    default: return PlainTiles<uint64_t, false>::multiply;
  }
}

inline PlainMultiply find_squared_distances(DType dtype) {
  if (dtype == DType::f64) return PlainTiles<double, true>::multiply;
  return PlainTiles<float, true>::multiply;
}

inline void subtract_multiple(double factor, const double* __restrict x, double* __restrict y,
                              int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] -= factor * x[i];
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
