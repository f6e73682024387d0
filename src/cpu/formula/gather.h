// The inner loops of gathers whose index differs from element to element.
#pragma once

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

  /// Whether the inner loop should run down the columns: they are few, or each reads its own
  /// distant line of the data.
  bool goes_by_columns() const {
    constexpr int64_t kFewColumns = 8, kDistantElements = 16;
    const bool reads_own_lines = row_stride == 0 && std::abs(column_stride) >= kDistantElements;
    return rows >= kFewColumns && (columns < kFewColumns || reads_own_lines);
  }

  /// Asks for what each column reads at its ends and its middle.
  template <class T>
  void prefetch_columns(const T* data) const {
    for (int64_t c = 0; c < columns; ++c) {
      for (const int64_t r : {int64_t{0}, rows / 2, rows - 1})
        __builtin_prefetch(data + r * row_stride + c * column_stride +
                           axis.offset_of(indices[r][c]));
    }
  }

  template <class T, class Element>
  void run(T* target, Element element) const {
    if (goes_by_columns()) {
      for (int64_t c = 0; c < columns; ++c) {
        run_line(axis, indices.from(0, c), c * column_stride, row_stride,
                 Rows<T>{target + c, columns}, rows, element);
      }
      return;
    }
    for (int64_t r = 0; r < rows; ++r) {
      const Rows<const int64_t> from{indices[r], 1};
      const Rows<T> to{target + r * columns, 1};
      // With these as constants, the loop has half the instructions.
      if (axis.stride == 1 && column_stride == 0) {
        run_line({axis.size, 1, axis.origin}, from, r * row_stride, 0, to, columns, element);
      } else {
        run_line(axis, from, r * row_stride, column_stride, to, columns, element);
      }
    }
  }

 private:
  template <class T, class Element>
  [[gnu::always_inline]] static void run_line(IndexedAxis along, Rows<const int64_t> from,
                                              int64_t start, int64_t step, Rows<T> to,
                                              int64_t count, Element element) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i)
      *to[i] = element(start + i * step + along.offset_of(*from[i]));
  }
};

}  // namespace headrace::cpu
