// Rectangles of matrices: cutting work into them, and copying them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/simd/routines.h"
#include "headrace/tensor.h"

namespace headrace::cpu {

using simd::Rows;

struct MatrixBlock {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

/// `size` cut into `parts` of nearly one length, at multiples of `unit`.
struct Split {
  int64_t size = 0;
  int64_t unit = 1;
  int64_t parts = 1;

  /// Into the fewest parts that are about `longest` or shorter.
  static Split at_most(int64_t longest, int64_t size, int64_t unit = 1);

  int64_t units() const { return (size + unit - 1) / unit; }
  int64_t start(int64_t part) const {
    if (part == 0 || part == parts) return part == 0 ? 0 : size;  // Tiny tasks notice a division.
    return std::min(size, units() * part / parts * unit);
  }
  int64_t length(int64_t part) const { return start(part + 1) - start(part); }
};

/// A matrix cut into tasks. Consecutive tasks lie side by side.
struct TaskGrid {
  Split rows;
  Split columns;

  int64_t count() const { return rows.parts * columns.parts; }
  MatrixBlock operator[](int64_t task) const {
    const int64_t r = task / columns.parts, c = task % columns.parts;
    return {rows.start(r), rows.length(r), columns.start(c), columns.length(c)};
  }
};

/// Light work on this many elements outweighs the cost of handing it to another thread.
inline constexpr int64_t kElementsPerTask = 8192;

/// Whole rows, about `kElementsPerTask` at a time.
Split split_rows(int64_t rows, int64_t columns);

/// The product of all sizes but the last.
int64_t count_rows(std::span<const int64_t> shape);

/// The offset of the `index`-th position of `shape`, in row-major order.
inline int64_t offset_of(int64_t index, std::span<const int64_t> shape, const int64_t* strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 1; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return shape.empty() ? 0 : offset + index * strides[0];
}

/// `size_of` a type that primitives compute on. It is inline, since every small block needs it.
inline int64_t bytes_of(DType dtype) {
  using enum DType;
  switch (dtype) {
    case f64:
    case i64:
    case u64: return 8;
    case f32:
    case i32:
    case u32: return 4;
    case f16:
    case bf16:
    case i16:
    case u16: return 2;
    default: return 1;
  }
}

/// Elements of any type, with any strides.
struct Matrix {
  const std::byte* data;
  DType dtype;
  int64_t row_stride;
  int64_t column_stride = 1;

  Matrix shifted(int64_t elements) const {
    return {data + elements * bytes_of(dtype), dtype, row_stride, column_stride};
  }
  Matrix from(int64_t row, int64_t column) const {
    return shifted(row * row_stride + column * column_stride);
  }
  Matrix transposed() const { return {data, dtype, column_stride, row_stride}; }
  const float* floats() const { return reinterpret_cast<const float*>(data); }
};

/// For a formula that has no primitive's result to read.
inline constexpr Matrix kNoMatrix{nullptr, DType::u8, 0, 0};

inline Matrix as_matrix(const void* data, DType dtype, int64_t row_stride) {
  return {static_cast<const std::byte*>(data), dtype, row_stride};
}

/// Copies to dense rows of the same type, `target_stride` elements apart.
void copy_block(const Matrix& source, void* target, int64_t target_stride, int64_t rows,
                int64_t columns);

/// As `copy_block`, but half types become float32.
void load_block(const Matrix& source, void* target, int64_t target_stride, int64_t rows,
                int64_t columns);

/// The reverse of `load_block`: `source` has the type that `dtype` is computed in.
void store_block(const Matrix& source, DType dtype, void* target, int64_t target_stride,
                 int64_t rows, int64_t columns);

}  // namespace headrace::cpu
