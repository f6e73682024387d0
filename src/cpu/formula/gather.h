// The inner loops of gathers whose index differs from element to element.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "cpu/blocks.h"
#include "ir/reference.h"

namespace headrace::cpu {

/// An axis of a gather's data that an index runs along.
struct IndexedAxis {
  int64_t size;
  int64_t stride;
  const std::string& origin;

  int64_t offset_of(int64_t index) const {
    if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)) [[unlikely]] {
      if (index < -size || index >= size) ir::index_out_of_range(origin, index, size);
      index += size;
    }
    return index * stride;
  }
};

/// `target[r][c] = element(r * row_stride + c * column_stride + the offset of indices[r][c])`.
struct ElementGather {
  IndexedAxis axis;
  Rows<const int64_t> indices;
  int64_t row_stride;
  int64_t column_stride;
  int64_t rows;
  int64_t columns;

  /// Relative positions read a short stretch of each row, often backwards, which the processor does
  /// not foresee. A lone row asks for the same stretch of a later one.
  template <class T>
  void prefetch_stretches(const T* data) const {
    constexpr int64_t kLine = 64 / sizeof(T), kRowsAhead = 2;
    if (row_stride == 0 || column_stride != 0 || axis.stride != 1 || columns < kLine) return;
    if (rows < kRowsAhead) data += kRowsAhead * row_stride;
    for (int64_t r = 0; r < rows; ++r) {
      const int64_t a = axis.offset_of(indices[r][0]), b = axis.offset_of(indices[r][columns - 1]);
      if (std::abs(a - b) > columns) continue;
      for (int64_t at = std::min(a, b); at < std::max(a, b) + kLine; at += kLine)
        __builtin_prefetch(data + r * row_stride + at);
    }
  }

  template <class T, class Element>
  void run(T* target, Element element) const {
    if (constexpr int64_t kFewColumns = 16; columns < kFewColumns && indices.stride == 0) {
      std::array<int64_t, kFewColumns> offsets{};
      for (int64_t c = 0; c < columns; ++c)
        offsets[c] = c * column_stride + axis.offset_of(indices[0][c]);
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t c = 0; c < columns; ++c) *target++ = element(r * row_stride + offsets[c]);
      }
      return;
    }
    for (int64_t r = 0; r < rows; ++r, target += columns) {
      // With these as constants, the loop has half the instructions.
      if (axis.stride == 1 && column_stride == 0) {
        run_row({axis.size, 1, axis.origin}, r, 0, target, element);
      } else {
        run_row(axis, r, column_stride, target, element);
      }
    }
  }

 private:
  template <class T, class Element>
  [[gnu::always_inline]] void run_row(IndexedAxis along, int64_t row, int64_t step, T* target,
                                      Element element) const {
    const int64_t* from = indices[row];
    const int64_t start = row * row_stride, count = columns;
#pragma GCC unroll 4
    for (int64_t c = 0; c < count; ++c)
      target[c] = element(start + c * step + along.offset_of(from[c]));
  }
};

}  // namespace headrace::cpu
