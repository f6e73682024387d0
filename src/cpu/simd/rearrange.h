// Transposing and subsampling, for elements of any size. They keep every bit.
#pragma once

#include <bit>

#include "cpu/simd/pack.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

// The compiler vectorises a loop whose stride is a small constant, with shuffles.

template <int Planes, class T>
HWY_INLINE void to_planes(const T* __restrict pixels, Rows<T> planes, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    HEADRACE_UNROLL
    for (int p = 0; p < Planes; ++p) planes[p][i] = pixels[i * Planes + p];
  }
}

template <int Planes, class T>
HWY_INLINE void from_planes(Rows<const T> planes, T* __restrict pixels, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    HEADRACE_UNROLL
    for (int p = 0; p < Planes; ++p) pixels[i * Planes + p] = planes[p][i];
  }
}

template <class T>
HWY_INLINE void transpose_singly(Rows<const T> source, Rows<T> target, int64_t rows,
                                 int64_t columns) {
  for (int64_t c = 0; c < columns; ++c) {
    for (int64_t r = 0; r < rows; ++r) target[r][c] = source[c][r];
  }
}

#if HWY_TARGET != HWY_SCALAR
/// A square whose rows are one vector each. Splitting even from odd elements, once for each bit of
/// a position, exchanges the bits of row and column.
template <size_t Edge, class T>
HWY_INLINE void transpose_square(Rows<const T> source, Rows<T> target) {
  constexpr int kBits = std::countr_zero(Edge);
  const hn::FixedTag<T, Edge> tag;
  hn::Vec<decltype(tag)> rows[Edge], next[Edge];  // NOLINT(modernize-avoid-c-arrays)
  HEADRACE_UNROLL
  for (size_t r = 0; r < Edge; ++r) rows[r] = hn::LoadU(tag, source[r]);
  HEADRACE_UNROLL
  for (int bit = 0; bit < kBits; ++bit) {
    HEADRACE_UNROLL
    for (size_t r = 0; r < Edge / 2; ++r) {
      if constexpr (Edge * sizeof(T) > 16) {
        next[r] = hn::ConcatEven(tag, rows[2 * r + 1], rows[2 * r]);
        next[r + Edge / 2] = hn::ConcatOdd(tag, rows[2 * r + 1], rows[2 * r]);
      } else {  // Its inverse does too, and is one instruction on short vectors.
        next[2 * r] = hn::InterleaveLower(tag, rows[r], rows[r + Edge / 2]);
        next[2 * r + 1] = hn::InterleaveUpper(tag, rows[r], rows[r + Edge / 2]);
      }
    }
    HEADRACE_UNROLL
    for (size_t r = 0; r < Edge; ++r) rows[r] = next[r];
  }
  HEADRACE_UNROLL
  for (size_t r = 0; r < Edge; ++r) hn::StoreU(rows[r], tag, target[r]);
}

/// The last squares overlap those before them, which spares partial ones.
template <size_t Edge, class T>
HWY_NOINLINE void transpose_squares(Rows<const T> source, Rows<T> target, int64_t rows,
                                    int64_t columns) {
  constexpr auto kEdge = static_cast<int64_t>(Edge);
  // Each cache line of the target is finished at once, since those of many rows may share a set.
  constexpr int64_t kLine = 64 / sizeof(T);
  for (int64_t first = 0; first < columns; first += kLine) {
    for (int64_t row = 0; row < rows; row += kEdge) {
      const int64_t r = std::min(row, rows - kEdge);
      for (int64_t column = first; column < std::min(first + kLine, columns); column += kEdge) {
        const int64_t c = std::min(column, columns - kEdge);
        transpose_square<Edge>(source.from(c, r), target.from(r, c));
      }
    }
  }
}
#endif

template <class T>
void transpose_typed(Rows<const T> source, Rows<T> target, int64_t rows, int64_t columns) {
  if (source.stride == rows) {
    if (rows == 2) return to_planes<2>(source.data, target, columns);
    if (rows == 3) return to_planes<3>(source.data, target, columns);
    if (rows == 4) return to_planes<4>(source.data, target, columns);
  }
  if (target.stride == columns) {
    if (columns == 2) return from_planes<2>(source, target.data, rows);
    if (columns == 3) return from_planes<3>(source, target.data, rows);
    if (columns == 4) return from_planes<4>(source, target.data, rows);
  }
#if HWY_TARGET != HWY_SCALAR
  const int64_t edge = std::min(rows, columns);
  if constexpr (HWY_TARGET == HWY_AVX3 && sizeof(T) >= 4) {
    if (edge >= kPackLanes<T>)
      return transpose_squares<kPackLanes<T>>(source, target, rows, columns);
  }
  constexpr int64_t kShortEdge = 16 / sizeof(T);
  if (edge >= kShortEdge) return transpose_squares<kShortEdge>(source, target, rows, columns);
#endif
  transpose_singly(source, target, rows, columns);
}

template <class T>
void subsample(const T* __restrict source, int64_t step, T* __restrict target, int64_t count) {
  if (step == 0) {
    const T repeated = *source;
    for (int64_t i = 0; i < count; ++i) target[i] = repeated;
  } else if (step == -1) {
    for (int64_t i = 0; i < count; ++i) target[i] = source[-i];
  } else if (step == 2) {
    for (int64_t i = 0; i < count; ++i) target[i] = source[2 * i];
  } else {
    for (int64_t i = 0; i < count; ++i) target[i] = source[i * step];
  }
}

/// Calls `visit` with a zero of the unsigned type of that size.
template <class Visit>
HWY_INLINE void with_word(size_t bytes, const Visit& visit) {
  switch (bytes) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    default: return visit(uint64_t{});
  }
}

inline void transpose_any(size_t element_bytes, Rows<const void> source, Rows<void> target,
                          int64_t rows, int64_t columns) {
  with_word(element_bytes, [&]<class T>(T) {
    transpose_typed(rows_of<const T>(source), rows_of<T>(target), rows, columns);
  });
}

inline void subsample_any(size_t element_bytes, const void* source, int64_t step, void* target,
                          int64_t count) {
  with_word(element_bytes, [&]<class T>(T) {
    subsample(static_cast<const T*>(source), step, static_cast<T*>(target), count);
  });
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
