#pragma once

#include "vulkan/codegen/shader.h"

namespace headrace::vulkan {

/// A matmul of any kind, a convolution or distances, as kernels/matmul_operands.glsl takes them.
/// With experts, each row of each choice is a batch of its own.
class MatMulOperands {
 public:
  explicit MatMulOperands(const ir::Step& step);

  template <class Size>
  struct Sizes {
    Size batches, rows, columns, k;
  };

  const Sizes<Dim>& sizes() const { return sizes_; }
  Sizes<int64_t> sizes(const plan::PlannedStep& planned) const;

  /// Of the first operand.
  DType dtype() const { return step_.operands[0].dtype(); }
  bool is_block_quantized() const { return format_ != nullptr; }

  /// The most weights that one load can bring.
  int longest_run() const;

  /// Weights are read in runs of `run`, which is a chunk or else `longest_run`.
  void define(Shader& shader, const Features& features, int run) const;

 private:
  void define_a(Shader& shader) const;
  void define_b(Shader& shader) const;
  void define_quantized_b(Shader& shader, int run) const;
  void define_matrix(Shader& shader, const std::string& upper, const std::string& lower,
                     const gpu::MatrixLines& lines) const;
  void define_choices(Shader& shader, const Dim& stride) const;

  const ir::Step& step_;
  const ir::Conv* conv_;
  const ir::GroupedMatMul* experts_;
  const ir::BlockMatMul* format_;
  Sizes<Dim> sizes_;
};

}  // namespace headrace::vulkan
