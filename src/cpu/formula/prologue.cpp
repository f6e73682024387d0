#include "cpu/formula/prologue.h"

#include <utility>

namespace headrace::cpu {
namespace {

/// A cache line of float32.
constexpr int64_t kRowsInLine = 16;

}  // namespace

Prologue::Prologue(const Setup& setup, int64_t longest_across)
    : along_(setup, setup.step.prologue, setup.planned.prologue_shape) {
  constexpr int64_t kSmallestBand = 256;
  const int64_t band = along_.band_rows();
  const bool suits = columns() <= (along_.transposes() ? longest_across : kShortRow);
  if (!suits || band < kRowsInLine || band * columns() < kSmallestBand) return;

  swapped_operands_ = setup.planned.operands;
  swapped_shape_ = setup.planned.prologue_shape;
  const size_t last = swapped_shape_.size() - 1;
  const auto swap_axes = [last](auto& axes) { std::swap(axes[last - 1], axes[last]); };
  swap_axes(swapped_shape_);
  for (const ir::Instruction& instruction : setup.step.prologue.instructions) {
    if (instruction.operand < 0) continue;
    swap_axes(swapped_operands_[instruction.operand].shape);
    swap_axes(swapped_operands_[instruction.operand].strides);
  }
  across_.emplace(setup, setup.step.prologue, swapped_shape_, swapped_operands_);
}

Prologue::Tasks Prologue::tasks(int64_t fewest_rows_across) const {
  const int64_t height = kElementsPerTask / std::max<int64_t>(columns(), 1);
  if (!across_) return {1, Split::at_most(height, rows(), along_.transposes() ? kRowsInLine : 1)};
  const int64_t band = along_.band_rows();
  return {rows() / band, Split::at_most(std::max(height, fewest_rows_across), band, kRowsInLine)};
}

}  // namespace headrace::cpu
