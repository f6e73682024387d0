#pragma once

#include "cpu/formula/evaluator.h"

namespace headrace::cpu {

/// Reads the rows of a reduction or a norm: along them, or across them with a row in each lane.
class Prologue {
 public:
  /// Rows that lie side by side are read across if they have at most `longest_across` elements.
  /// Short rows are read so wherever they lie.
  Prologue(const Setup& setup, int64_t longest_across);
  Prologue(const Prologue&) = delete;
  Prologue& operator=(const Prologue&) = delete;
  ~Prologue() = default;

  static constexpr int64_t kShortRow = 32;

  int64_t rows() const { return along_.rows(); }
  int64_t columns() const { return along_.columns(); }
  const FormulaEvaluator& along() const { return along_; }

  /// Null unless the rows are read across. Its own rows are then the columns of each band in turn.
  const FormulaEvaluator* across() const { return across_ ? &*across_ : nullptr; }

  /// Where a block that lies within one band is found in `across`.
  MatrixBlock transposed(const MatrixBlock& block) const {
    const int64_t band = along_.band_rows();
    return {block.row / band * columns() + block.column, block.columns, block.row % band,
            block.rows};
  }

  /// The rows, cut into tasks. If they are read across, none leaves its band.
  struct Tasks {
    int64_t bands;
    Split rows;

    int64_t count() const { return bands * rows.parts; }
    int64_t start(int64_t task) const {
      return task / rows.parts * rows.size + rows.start(task % rows.parts);
    }
    int64_t length(int64_t task) const { return rows.length(task % rows.parts); }
  };
  Tasks tasks(int64_t fewest_rows_across) const;

 private:
  FormulaEvaluator along_;
  // With the last two axes of the formula swapped.
  std::vector<ir::ConcreteLayout> swapped_operands_;
  std::vector<int64_t> swapped_shape_;
  std::optional<FormulaEvaluator> across_;
};

}  // namespace headrace::cpu
