#pragma once

#include <vector>

#include "cpu/formula/output_rows.h"

namespace headrace::cpu {

/// Takes blocks of a primitive's result through the step's epilogue and into its output.
class Epilogue {
 public:
  /// Whether the kernel applies a `simd::Finish`. If so, that takes over what it can of the start
  /// of the formula: a bias, a residual and a clamp.
  enum class Mode : uint8_t { plain, finishing };

  Epilogue(const Setup& setup, Mode mode);

  /// Where to compute a block of float32: in the output itself, if that has the type and the
  /// spacing.
  Rows<float> place(const Frame& frame, Workspace& workspace, const MatrixBlock& block) const;

  /// Starts at the block's corner. Has room for one more addend.
  simd::Finish finish(const Frame& frame, const MatrixBlock& block) const;

  void complete(const Frame& frame, Workspace& workspace, const MatrixBlock& block,
                const Matrix& result) const;
  void complete(const Frame& frame, Workspace& workspace, const MatrixBlock& block,
                Rows<float> sums) const {
    complete(frame, workspace, block, as_matrix(sums.data, DType::f32, sums.stride));
  }

 private:
  struct Addend {
    BufferAddress address;
    int64_t stride;
  };

  /// Returns the last instruction that `finish` stands for.
  int take_finish(const Setup& setup);
  bool take(const Setup& setup, ir::MapOp op, const ir::Instruction& other);

  std::vector<Addend> addends_;
  simd::Finish clamp_;
  int finished_at_;
  FormulaEvaluator rest_;
  bool has_rest_;
  OutputRows output_;
};

}  // namespace headrace::cpu
