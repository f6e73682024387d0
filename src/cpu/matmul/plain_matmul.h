// Matmuls of float64 and of integers, and pairwise distances. Both operands are copied in blocks.
#pragma once

#include "cpu/matmul/gemm.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {

class PlainGemmKernel : public Kernel {
 public:
  void run(const Frame& frame) const override;

 protected:
  PlainGemmKernel(const Setup& setup, const GemmShape& shape, simd::PlainMultiply multiply);

  /// Writes a block of a left matrix, whose columns run along K, as dense rows.
  virtual void copy_left(const Frame& frame, int64_t index, const MatrixBlock& block,
                         void* target) const = 0;
  virtual Matrix right(const Frame& frame, int64_t index) const = 0;
  /// Where a block of one GEMM lies in the step's result.
  virtual MatrixBlock in_result(int64_t index, const MatrixBlock& block) const = 0;

  const GemmShape& shape() const { return shape_; }

 private:
  void run_block(const Frame& frame, Workspace& workspace, int64_t index,
                 const MatrixBlock& block) const;

  GemmShape shape_;
  Epilogue epilogue_;
  simd::PlainMultiply multiply_;
  DType dtype_;
  int64_t element_bytes_;
  int64_t lanes_;
  TaskGrid tiling_;
};

}  // namespace headrace::cpu
