// What every generator asks of a step: where its operands lie, and how wide its vectors may be.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "gpu/recipe.h"

namespace headrace::gpu {

MemoryRef memory_of(const ir::Operand& operand);
MemoryRef output_memory(const ir::Step& step, size_t index = 0);

inline MemoryRef uploaded(const ir::Value& constant) {
  return {.kind = MemoryRef::Kind::constant, .constant = constant};
}

inline MemoryRef workspace_at(const Dim& byte_offset = 0) {
  return {.kind = MemoryRef::Kind::workspace, .byte_offset = byte_offset};
}

bool divides(int64_t divisor, const Dim& dim);

/// Whether `width` elements along the last axis are always adjacent, and aligned as a vector.
bool is_vectorisable(const ir::Layout& layout, int width);

/// How many elements of `dtype` fill the 16 bytes that a thread best moves at once, at most 8.
int full_width(DType dtype);

/// The largest power of two up to `limit` that is sure to divide `columns`.
int width_dividing(const Dim& columns, int limit);

/// The fewest adjacent results that an epilogue takes at once.
inline int least_width(const ir::Step& step) { return step.pairs_columns() ? 2 : 1; }

Dim row_count(const ir::Formula& formula);

/// The window of a convolution or a pool.
const ir::Window& window_of(const ir::Step& step);

/// The distance between the pixels of its input.
Dim pixel_stride(const ir::Step& step);

/// One spatial axis of such a step.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim pad = 0;
  Dim input = 1;
  Dim output = 1;
};

/// Depth, height and width. Those that the step lacks have size 1.
std::array<WindowAxis, 3> window_axes(const ir::Step& step);

/// Lines along K: `[batch..., line, K]`.
struct MatrixLines {
  MemoryRef place;
  ir::Layout layout;
};

/// The columns of a matmul's second operand, or a convolution's filters by group. Constant ones are
/// dense. Of block-quantized weights, only the shape counts.
MatrixLines weight_lines(const ir::Step& step);

/// With its last two axes swapped.
template <class Size>
ir::BasicLayout<Size> transposed(ir::BasicLayout<Size> layout) {
  std::swap(layout.shape.back(), layout.shape.end()[-2]);
  std::swap(layout.strides.back(), layout.strides.end()[-2]);
  return layout;
}

}  // namespace headrace::gpu
