#include "gpu/operands.h"

#include <algorithm>

#include "ir/build.h"

namespace headrace::gpu {

bool divides(int64_t divisor, const Dim& dim) { return exact_div(dim, divisor).has_value(); }

bool is_vectorisable(const ir::Layout& layout, int width) {
  if (width == 1) return true;
  for (size_t axis = 0; axis + 1 < layout.shape.size(); ++axis) {
    if (!layout.shape[axis].is(1) && !divides(width, layout.strides[axis])) return false;
  }
  return layout.strides.back().is(1) && divides(width, layout.shape.back()) &&
         divides(width, layout.offset);
}

MemoryRef memory_of(const ir::Operand& operand) {
  return {.buffer = operand.buffer,
          .byte_offset = operand.layout.offset * static_cast<int64_t>(size_of(operand.dtype()))};
}

MemoryRef output_memory(const ir::Step& step, size_t index) {
  const ir::Output& output = step.outputs[index];
  return memory_of({output.buffer, output.layout, output.value});
}

int full_width(DType dtype) { return std::min(8, static_cast<int>(16 / size_of(dtype))); }

int width_dividing(const Dim& columns, int limit) {
  while (!divides(limit, columns)) limit /= 2;
  return limit;
}

Dim row_count(const ir::Formula& formula) {
  return product(std::span(formula.shape).first(formula.shape.size() - 1));
}

const ir::Window& window_of(const ir::Step& step) {
  const auto* pool = step.core.as<ir::Pool>();
  return pool != nullptr ? pool->window : step.core.as<ir::Conv>()->window;
}

Dim pixel_stride(const ir::Step& step) { return row_stride(step.operands[0].layout).value(); }

std::array<WindowAxis, 3> window_axes(const ir::Step& step) {
  const ir::Window& window = window_of(step);
  const int count = static_cast<int>(window.size.size());
  std::array<WindowAxis, 3> axes;
  for (int axis = 0; axis < count; ++axis) {
    axes.at(axes.size() - count + axis) = {.size = window.size[axis],
                                           .stride = window.strides[axis],
                                           .dilation = window.dilations[axis],
                                           .pad = window.pads[axis],
                                           .input = step.core.input(0).dim(1 + axis),
                                           .output = step.core.dim(1 + axis)};
  }
  return axes;
}

MatrixLines weight_lines(const ir::Step& step) {
  if (step.core.is<ir::BlockMatMul>())
    return {{}, ir::dense_layout({step.core.dim(1), step.core.input(0).dim(1)})};
  const ir::Operand& b = step.operands[1];
  if (const auto* conv = step.core.as<ir::Conv>()) {
    const Shape& shape = b.layout.shape;
    const Shape grouped{conv->groups, floor_div(shape[0], conv->groups),
                        product(std::span(shape).subspan(1))};
    const Shape strides = ir::dense_layout(grouped).strides;
    if (b.value.is_constant()) return {uploaded(b.value), {grouped, strides, 0}};
    return {memory_of(b), {grouped, strides, b.layout.offset}};
  }
  if (!b.value.is_constant() || b.value.rank() != 2) return {memory_of(b), transposed(b.layout)};
  const ir::Value lines = permute(b.value, {1, 0});
  return {uploaded(lines), ir::dense_layout(lines.shape())};
}

}  // namespace headrace::gpu
