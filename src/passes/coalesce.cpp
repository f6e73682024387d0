#include "passes/coalesce.h"

#include <algorithm>

namespace headrace::passes {
namespace {

std::vector<ir::Layout*> layouts_read(const ir::Formula& formula,
                                      std::vector<ir::Operand>& operands) {
  std::vector<ir::Layout*> layouts;
  for (const ir::Instruction& instruction : formula.instructions) {
    if (instruction.operand >= 0) layouts.push_back(&operands[instruction.operand].layout);
  }
  return layouts;
}

}  // namespace

void coalesce(ir::Formula& formula, std::vector<ir::Operand>& operands, bool keep_columns) {
  const std::vector<ir::Layout*> layouts = layouts_read(formula, operands);
  Shape& shape = formula.shape;
  const auto remove_axis = [&](int axis) {
    shape.erase(shape.begin() + axis);
    for (ir::Layout* layout : layouts) {
      layout->shape.erase(layout->shape.begin() + axis);
      layout->strides.erase(layout->strides.begin() + axis);
    }
  };
  const auto free_axes = [&] { return static_cast<int>(shape.size()) - (keep_columns ? 1 : 0); };

  for (int axis = free_axes() - 1; axis >= 0; --axis) {
    if (shape[axis].is(1)) remove_axis(axis);
  }
  for (int axis = free_axes() - 1; axis > 0; --axis) {
    const bool contiguous = std::ranges::all_of(layouts, [&](const ir::Layout* layout) {
      return same(layout->strides[axis - 1], layout->strides[axis] * shape[axis]);
    });
    if (!contiguous) continue;
    shape[axis] = shape[axis - 1] * shape[axis];
    for (ir::Layout* layout : layouts) layout->shape[axis] = shape[axis];
    remove_axis(axis - 1);
  }
  if (!shape.empty()) return;
  shape = {1};
  for (ir::Layout* layout : layouts) {
    layout->shape.insert(layout->shape.begin(), 1);
    layout->strides.insert(layout->strides.begin(), 0);
  }
}

void move_to_columns(ir::Formula& formula, std::vector<ir::Operand>& operands, int axis) {
  const auto move = [&, rank = std::ssize(formula.shape)](Shape& dims) {
    std::rotate(dims.begin() + axis, dims.begin() + axis + 1, dims.begin() + rank);
  };
  move(formula.shape);
  for (ir::Layout* layout : layouts_read(formula, operands)) {
    move(layout->shape);
    move(layout->strides);
  }
}

}  // namespace headrace::passes
