// Block-quantized weights as panels, and multiplying some rows by them.
#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cpu/blocks.h"
#include "cpu/frame.h"
#include "plan/weight_store.h"

namespace headrace::cpu {

class BlockQuantizedWeights {
 public:
  /// `constants` are the values, scales and zero points of one matrix, or with one more axis, of
  /// several. `format` must outlive this.
  BlockQuantizedWeights(const ir::BlockMatMul& format, std::span<const ir::Value> constants,
                        plan::WeightStore& store);

  int64_t blocks() const { return blocks_; }
  int64_t padded_k() const { return blocks_ * format_.block; }
  /// The routines that round the rows to int8, if the format allows that and it is faster.
  const simd::RoundedBlockRoutines* rounding() const;
  /// The elements of a row that are then rounded with one scale.
  int64_t run() const;

  /// `column` is the first of a panel.
  simd::BlockPanels from(int64_t column, int64_t matrix = 0) const;

  // For cutting the work into tasks.
  int64_t most_rows_of_task() const;
  /// Of one element of the result, in multiplications of floats.
  int64_t cost_for(int64_t rows) const;

 private:
  const ir::BlockMatMul& format_;
  int64_t padded_columns_;
  int64_t blocks_;
  std::optional<double> zero_point_;
  Tensor quantized_;
  Tensor scales_;
  std::optional<Tensor> zero_points_;
};

/// Some rows of `x`, in the form in which they are best multiplied by the weights. It uses the
/// workspace's `left` and `right` for as long as it lives.
class BlockMultiplier {
 public:
  BlockMultiplier(const BlockQuantizedWeights& weights, const Matrix& x, int64_t rows,
                  int64_t k_size, Workspace& workspace);

  /// `c = finish(x b)`. `finish` must have room for one more addend.
  void multiply(const simd::BlockPanels& b, int64_t columns, Rows<float> c,
                const simd::Finish& finish) const;

 private:
  enum class Method : uint8_t { rounding, gemv, dequantizing };

  void round_rows();
  /// Returns false if the rows' elements do not allow a GEMV.
  bool prepare_gemv_rows();
  /// The arguments of `multiply`, for the rows from `first` up to `end`.
  void multiply_dequantized(int64_t first, int64_t end, const simd::BlockPanels& b, int64_t columns,
                            Rows<float> c, simd::Finish finish) const;

  const BlockQuantizedWeights& weights_;
  Matrix x_;
  int64_t rows_;
  int64_t k_size_;
  Workspace& workspace_;
  Method method_ = Method::dequantizing;
  Rows<int8_t> rounded_;
  Rows<simd::RoundedRun> runs_;
  /// The first and the end of each stretch of rows that are not finite, and so cannot be rounded.
  std::vector<std::pair<int64_t, int64_t>> unrounded_;
  Rows<float> prepared_;
};

}  // namespace headrace::cpu
