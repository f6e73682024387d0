// What matrix products and convolutions share: blocking and the loop over blocks.
#pragma once

#include <optional>

#include "cpu/formula/epilogue.h"
#include "cpu/matmul/panels.h"

namespace headrace::cpu {

/// Cuts `tiling` further, until `threads` can share `repeats` of it evenly. `cost` is that of each
/// element, in multiplications.
void spread(Tiling& tiling, int64_t repeats, int64_t cost, int threads);

/// The `index`-th matrix of operand `k` of a `MatMul`.
Matrix matrix_operand(const Setup& setup, const Frame& frame, int k, int64_t index);

/// `count` products of one shape.
class ProductKernel : public Kernel {
 public:
  struct Shape {
    int64_t count;
    int64_t rows;
    int64_t columns;
    int64_t depth;
  };

  void run(const Frame& frame) const override;

 protected:
  /// `packed` holds the panels of each right matrix in turn, if those are constant.
  ProductKernel(const Setup& setup, const Shape& shape, std::optional<Tensor> packed);

  /// A block of a left matrix, whose columns are depths. It may be put in `scratch`.
  virtual simd::Left left(const Frame& frame, int64_t index, const Block& block,
                          Scratch& scratch) const = 0;

  /// A block of a right matrix that was not packed, whose rows are depths.
  virtual simd::Panels right(const Frame& frame, int64_t index, const Block& block,
                             Scratch& scratch) const = 0;

  /// Where a block of one product lies in the step's result.
  virtual Block in_result(int64_t index, const Block& block) const = 0;

  // For those, from a whole matrix in memory.
  simd::Left left_of(const Matrix& matrix, const Block& block, Scratch& scratch) const;
  simd::Panels right_of(const Matrix& matrix, const Block& block, Scratch& scratch) const;

  const Shape& shape() const { return shape_; }

 private:
  void run_block(const Frame& frame, Workspace& workspace, int64_t index, const Block& block) const;

  Shape shape_;
  std::optional<Tensor> packed_;
  bool by_rows_;
  Epilogue epilogue_;
  Tiling tiling_;
  Split depths_;
};

}  // namespace headrace::cpu
