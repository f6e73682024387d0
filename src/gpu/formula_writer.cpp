#include "gpu/formula_writer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtype.h"

namespace headrace::gpu {
namespace {

bool is_quantized(const ir::Step& step) {
  const auto is_int8 = [](DType dtype) { return dtype == DType::u8 || dtype == DType::i8; };
  return is_int8(step.output_dtype()) ||
         std::ranges::any_of(step.operands, is_int8, &ir::Operand::dtype);
}

/// Whether the compiler may do better for knowing a number, as a divisor, an exponent or a bound.
bool simplifies_code(double number) {
  int exponent = 0;
  const bool is_power_of_two = std::frexp(std::abs(number), &exponent) == 0.5;
  return is_power_of_two || number == 0 || !std::isfinite(number) || number == 3;  // As in a cube.
}

}  // namespace

FormulaWriter::FormulaWriter(Source& source, const ir::Step& step, const ir::Formula& formula,
                             int width)
    : source_(source),
      step_(step),
      formula_(formula),
      width_(width),
      row_axes_(formula.shape.size() - 1),
      is_quantized_(is_quantized(step)) {
  for (const ir::Instruction& instruction : formula.instructions)
    uniform_.push_back(finds_uniform(instruction));
}

bool FormulaWriter::finds_uniform(const ir::Instruction& instruction) const {
  if (instruction.kind == ir::Instruction::Kind::result) return false;
  if (instruction.operand >= 0 && !column_stride(step_.operands[instruction.operand]).is(0))
    return false;
  return std::ranges::all_of(instruction.arguments, [&](int n) { return uniform_[n]; });
}

bool FormulaWriter::is_by_column(const ir::Operand& operand) const {
  const auto is_zero = [](const Dim& stride) { return stride.is(0); };
  return std::ranges::all_of(std::span(operand.layout.strides).first(row_axes_), is_zero);
}

// A gather's operand has further axes after the columns.
bool FormulaWriter::has_vectors(const ir::Operand& operand) const {
  ir::Layout layout = operand.layout;
  std::swap(layout.shape[row_axes_], layout.shape.back());
  std::swap(layout.strides[row_axes_], layout.strides.back());
  return is_vectorisable(layout, width_);
}

bool FormulaWriter::gathers_rows(size_t n) const {
  const ir::Instruction& gather = formula_.instructions[n];
  return !uniform_[n] && step_.operands[gather.operand].buffer != ir::Operand::kAddresses &&
         std::ranges::all_of(gather.arguments, [&](int k) { return uniform_[k]; });
}

const Dim& FormulaWriter::column_stride(const ir::Operand& operand) const {
  return operand.layout.strides[row_axes_];
}

std::string FormulaWriter::split_row(std::string_view index) const {
  return source_.split(index, std::span(formula_.shape).first(row_axes_));
}

// Each layer of a quantized model has its own scales and zero points, and each version of any model
// its own scalar weights. In the source, each would cost a kernel.
std::string FormulaWriter::number(const ir::Instruction& given) const {
  const bool varies = (is_quantized_ && (given.dtype == DType::f32 || given.dtype == DType::i32)) ||
                      (is_float(given.dtype) && !simplifies_code(given.real));
  return varies ? source_.argument(given.dtype, given.real, given.integer)
                : source_.number(given.dtype, given.real, given.integer);
}

std::string FormulaWriter::offset(const ir::Operand& operand, std::string_view column) const {
  std::string row = source_.offset(std::span(operand.layout.strides).first(row_axes_));
  if (column_stride(operand).is(0)) return row;
  return text("{} + {} * {}", row, column, source_.size(column_stride(operand)));
}

std::string FormulaWriter::gathered_offset(
    const ir::Instruction& gather, std::string_view column,
    const std::function<std::string(int, IndexSite)>& checked) const {
  const ir::Operand& data = step_.operands[gather.operand];
  std::string at = offset(data, column);
  size_t axis = formula_.shape.size();
  for (const int index : gather.arguments) {
    at += " + " + checked(index, {gather.origin, data.layout.shape[axis]});
    at += " * " + source_.size(data.layout.strides[axis++]);
  }
  return at;
}

std::string FormulaWriter::address_value(const ir::Operand& operand,
                                         const std::string& offset) const {
  return text("({} + i64({}))", source_.integer(operand.layout.offset), offset);
}

ir::Layout rows_of(const ir::Layout& output) {
  ir::Layout rows = output;
  rows.shape.pop_back();
  rows.strides.pop_back();
  if (const std::optional<Dim> stride = row_stride(output))
    return {{product(rows.shape)}, {*stride}, output.offset};
  return rows;
}

}  // namespace headrace::gpu
