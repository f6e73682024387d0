#include "cpu/formula/epilogue.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace headrace::cpu {
namespace {

using Kind = ir::Instruction::Kind;

/// The one instruction that reads `value`, if it does so once and has one other argument.
std::optional<int> sole_binary_user(const ir::Formula& formula, int value) {
  std::optional<int> user;
  for (int i = value + 1; i < std::ssize(formula.instructions); ++i) {
    const ir::Instruction& instruction = formula.instructions[i];
    const auto reads = std::ranges::count(instruction.arguments, value);
    if (reads == 0) continue;
    if (user || reads > 1 || instruction.kind != Kind::map || instruction.arguments.size() != 2) {
      return std::nullopt;
    }
    user = i;
  }
  return user;
}

}  // namespace

Epilogue::Epilogue(const Setup& setup, Mode mode)
    : finished_at_(mode == Mode::finishing ? take_finish(setup) : 0),
      rest_(setup, setup.step.epilogue, setup.planned.epilogue_shape, finished_at_),
      has_rest_(finished_at_ + 1 < std::ssize(setup.step.epilogue.instructions)),
      output_(setup) {}

int Epilogue::take_finish(const Setup& setup) {
  const ir::Formula& formula = setup.step.epilogue;
  int value = 0;
  while (const auto user = sole_binary_user(formula, value)) {
    const ir::Instruction& instruction = formula.instructions[*user];
    const int other = instruction.arguments[instruction.arguments[0] == value ? 1 : 0];
    if (!take(setup, instruction.op, formula.instructions[other])) break;
    value = *user;
  }
  return value;
}

bool Epilogue::take(const Setup& setup, ir::MapOp op, const ir::Instruction& other) {
  if (other.kind == Kind::literal && (op == ir::MapOp::maximum || op == ir::MapOp::minimum)) {
    const auto bound = static_cast<float>(other.real);
    if (std::isnan(bound) || bound < clamp_.lowest || bound > clamp_.highest) return false;
    if (op == ir::MapOp::maximum) {
      clamp_.lowest = bound;
    } else {
      clamp_.highest = bound;
    }
    clamp_.clamps = true;
    return true;
  }
  if (op != ir::MapOp::add || other.kind != Kind::load || other.dtype != DType::f32) return false;
  const ir::ConcreteLayout& layout = setup.layout(other.operand);
  if (clamp_.clamps || addends_.size() + 1 == clamp_.addends.size() || layout.strides.back() != 1) {
    return false;
  }
  // The rows must be evenly spaced, which at these sizes they may be though they span several axes.
  std::optional<int64_t> stride;
  int64_t rows = 1;
  for (size_t axis = layout.shape.size() - 1; axis-- > 0; rows *= layout.shape[axis]) {
    if (layout.shape[axis] == 1) continue;
    if (!stride) stride = layout.strides[axis];
    if (layout.strides[axis] != *stride * rows) return false;
  }
  addends_.push_back({setup.address(other.operand), stride.value_or(0)});
  return true;
}

Rows<float> Epilogue::place(const Frame& frame, Workspace& workspace,
                            const MatrixBlock& block) const {
  if (output_.dtype() != DType::f32 || block.rows > output_.even_rows_from(block.row))
    return {workspace.sums.get(block.rows * block.columns), block.columns};
  const FormulaEvaluator::Destination target = output_.at(frame, block);
  return {static_cast<float*>(target.data), target.stride};
}

simd::Finish Epilogue::finish(const Frame& frame, const MatrixBlock& block) const {
  simd::Finish finish = clamp_;
  for (const auto& [address, stride] : addends_) {
    finish.add(Rows<const float>{address.in<float>(frame), stride}.from(block.row, block.column));
  }
  return finish;
}

void Epilogue::complete(const Frame& frame, Workspace& workspace, const MatrixBlock& block,
                        const Matrix& result) const {
  const bool is_complete = !has_rest_ && result.data == output_.at(frame, block).data;
  if (!is_complete) output_.write(rest_, frame, workspace, block, result);
}

}  // namespace headrace::cpu
