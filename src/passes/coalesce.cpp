#include "passes/coalesce.h"

#include <algorithm>

namespace headrace::passes {
namespace {

/// Those that begin with a formula's shape.
using Layouts = std::vector<ir::Layout*>;

Layouts layouts_read(const ir::Formula& formula, std::vector<ir::Operand>& operands) {
  Layouts layouts;
  for (const ir::Instruction& instruction : formula.instructions) {
    if (instruction.operand >= 0) layouts.push_back(&operands[instruction.operand].layout);
  }
  return layouts;
}

void merge_axes(ir::Formula& formula, const Layouts& layouts, bool keep_columns) {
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

void move_to_columns(ir::Formula& formula, const Layouts& layouts, int axis) {
  const auto move = [&, rank = std::ssize(formula.shape)](Shape& dims) {
    std::rotate(dims.begin() + axis, dims.begin() + axis + 1, dims.begin() + rank);
  };
  move(formula.shape);
  for (ir::Layout* layout : layouts) {
    move(layout->shape);
    move(layout->strides);
  }
}

}  // namespace

void coalesce(ir::Step& step) {
  const Layouts of_prologue = layouts_read(step.prologue, step.operands);
  Layouts of_epilogue = layouts_read(step.epilogue, step.operands);
  of_epilogue.push_back(&step.outputs.front().layout);
  if (const auto* reduce = step.core.as<ir::Reduce>()) {
    move_to_columns(step.prologue, of_prologue, reduce->axis);
    move_to_columns(step.epilogue, of_epilogue, reduce->axis);
  }
  if (!step.prologue.instructions.empty()) merge_axes(step.prologue, of_prologue, true);
  merge_axes(step.epilogue, of_epilogue, !step.core.is<ir::Map>());
}

}  // namespace headrace::passes
