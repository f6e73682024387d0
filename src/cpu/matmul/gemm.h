// The GEMM that matmuls and convolutions share: blocking and the loop over blocks.
#pragma once

#include <optional>

#include "cpu/formula/epilogue.h"
#include "cpu/matmul/panels.h"

namespace headrace::cpu {

/// Cuts `tiling` further, until `threads` can share `repeats` of it evenly. `cost` is that of each
/// element, in multiplications.
void spread(TaskGrid& tiling, int64_t repeats, int64_t cost, int threads);

/// The `index`-th matrix of operand `k` of a `MatMul`.
Matrix matrix_operand(const Setup& setup, const Frame& frame, int k, int64_t index);

/// Floats added to each row of a copied block, so that its rows fall in different cache sets.
inline constexpr int64_t kRowPadding = 16;

/// A batch of `count` GEMMs, each `[rows, k_size] x [k_size, columns]`.
struct GemmShape {
  int64_t count;
  int64_t rows;
  int64_t columns;
  int64_t k_size;
};

/// Of a `MatMul` or of `Distances`.
GemmShape matmul_shape(const Setup& setup);

/// Blocks of K start on a cache line of floats, and so on a word of block-quantized weights.
inline constexpr int64_t kKBlockAlignment = 16;

struct GemmOptions {
  /// How much of K at a time the left matrix needs no copy for.
  std::optional<int64_t> dense_k = std::nullopt;
  /// In place of the microkernels for float32.
  void (*multiply)(const simd::Gemm&) = nullptr;
};

class GemmKernel : public Kernel {
 public:
  void run(const Frame& frame) const override;

 protected:
  /// `packed` holds the panels of each right matrix in turn, if those are constant.
  GemmKernel(const Setup& setup, const GemmShape& shape, std::optional<Tensor> packed,
             const GemmOptions& options = {});

  /// A block of a left matrix, whose columns run along K. It may be put in `scratch`.
  virtual simd::Left left(const Frame& frame, int64_t index, const MatrixBlock& block,
                          ScratchBuffer& scratch) const = 0;

  /// A block of a right matrix that was not packed, whose rows run along K.
  virtual simd::Panels right(const Frame& frame, int64_t index, const MatrixBlock& block,
                             ScratchBuffer& scratch) const = 0;

  /// Where a block of one GEMM lies in the step's result.
  virtual MatrixBlock in_result(int64_t index, const MatrixBlock& block) const = 0;

  // `left` and `right` of a whole matrix in memory.
  simd::Left left_of(const Matrix& matrix, const MatrixBlock& block, ScratchBuffer& scratch) const;
  simd::Panels right_of(const Matrix& matrix, const MatrixBlock& block,
                        ScratchBuffer& scratch) const;

  const GemmShape& shape() const { return shape_; }

 private:
  void run_block(const Frame& frame, Workspace& workspace, int64_t index,
                 const MatrixBlock& block) const;

  GemmShape shape_;
  std::optional<Tensor> packed_;
  bool by_rows_;
  void (*multiply_)(const simd::Gemm&);
  Epilogue epilogue_;
  TaskGrid tiling_;
  Split k_blocks_;
};

}  // namespace headrace::cpu
