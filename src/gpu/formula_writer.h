#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "gpu/source.h"

namespace headrace::gpu {

/// What any dialect needs to know of a formula that computes `width` adjacent columns, its *lanes*.
/// The expressions use a row's positions as `split_row` names them, and the first lane's `column`.
class FormulaWriter {
 protected:
  FormulaWriter(Source& source, const ir::Step& step, const ir::Formula& formula, int width);

  const ir::Step& step() const { return step_; }
  const ir::Formula& formula() const { return formula_; }
  int width() const { return width_; }

  /// Whether instruction `n` has the same value in every lane.
  bool is_uniform(size_t n) const { return uniform_[n]; }
  /// Whether the operand is the same in every row.
  bool is_by_column(const ir::Operand& operand) const;
  /// Whether the operand's lanes are one aligned vector.
  bool has_vectors(const ir::Operand& operand) const;
  /// Whether gather `n` has one set of indices for all its lanes, as an embedding does.
  bool gathers_rows(size_t n) const;
  const Dim& column_stride(const ir::Operand& operand) const;

  /// Statements that use `index` up.
  std::string split_row(std::string_view index) const;
  /// Of a literal.
  std::string number(const ir::Instruction& given) const;
  /// Of the lane that `column` names.
  std::string offset(const ir::Operand& operand, std::string_view column = "column") const;
  /// The same for a gather. `checked(n, site)` is instruction `n` as an index.
  std::string gathered_offset(const ir::Instruction& gather, std::string_view column,
                              const std::function<std::string(int, IndexSite)>& checked) const;
  /// The element of an operand that is `kAddresses`.
  std::string address_value(const ir::Operand& operand, const std::string& offset) const;

 private:
  bool finds_uniform(const ir::Instruction& instruction) const;

  Source& source_;
  const ir::Step& step_;
  const ir::Formula& formula_;
  int width_;
  size_t row_axes_;
  bool is_quantized_;
  std::vector<bool> uniform_;
};

/// The rows of an output, with one axis if they are evenly spaced, which spares divisions.
ir::Layout rows_of(const ir::Layout& output);

}  // namespace headrace::gpu
