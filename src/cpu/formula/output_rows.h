#pragma once

#include <algorithm>
#include <span>

#include "cpu/formula/evaluator.h"

namespace headrace::cpu {

/// Where the rows of a step's epilogue go. Each is dense, but there may be gaps between them.
class OutputRows {
 public:
  explicit OutputRows(const Setup& setup) : OutputRows(setup, setup.planned.outputs.front()) {}
  /// `layout` is the output's, with its rows in any order.
  OutputRows(const Setup& setup, const ir::ConcreteLayout& layout)
      : address_(setup.output()), dtype_(setup.step.output_dtype()) {
    size_t axis = layout.shape.size() - 1;
    stride_ = layout.shape[axis];
    for (; axis > 0; --axis) {
      const int64_t size = layout.shape[axis - 1], stride = layout.strides[axis - 1];
      if (size == 1) continue;
      if (band_rows_ == 1) stride_ = stride;
      if (stride != stride_ * band_rows_) break;
      band_rows_ *= size;
    }
    band_shape_ = std::span(layout.shape).first(axis);
    band_strides_ = layout.strides.data();
  }

  DType dtype() const { return dtype_; }

  /// How many rows from `row` on are evenly spaced.
  int64_t even_rows_from(int64_t row) const {
    return band_rows_ - (band_shape_.empty() ? row : row % band_rows_);
  }

  /// Starts at the block's corner, and holds for the evenly spaced rows.
  FormulaEvaluator::Destination at(const Frame& frame, const MatrixBlock& block) const {
    int64_t corner = block.row * stride_;
    if (!band_shape_.empty()) {
      corner = offset_of(block.row / band_rows_, band_shape_, band_strides_) +
               block.row % band_rows_ * stride_;
    }
    return {address_.in(frame) + (corner + block.column) * bytes_of(dtype_), stride_, dtype_};
  }

  /// Writes `formula` of a block of the primitive's `result`.
  void write(const FormulaEvaluator& formula, const Frame& frame, Workspace& workspace,
             const MatrixBlock& block, const Matrix& result) const {
    for (int64_t done = 0; done < block.rows;) {
      const int64_t rows = std::min(block.rows - done, even_rows_from(block.row + done));
      const MatrixBlock band{block.row + done, rows, block.column, block.columns};
      formula.run(frame, workspace, band, result.from(done, 0), at(frame, band));
      done += rows;
    }
  }

 private:
  BufferAddress address_;
  DType dtype_;
  // The rows come in bands, within each of which they are `stride_` apart.
  int64_t stride_;
  int64_t band_rows_ = 1;
  std::span<const int64_t> band_shape_;
  const int64_t* band_strides_;
};

}  // namespace headrace::cpu
