#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

std::optional<Tensor> packed_weights(const ir::Step& step, plan::WeightStore& weights) {
  const ir::Value& matrix = step.operands[1].value;
  if (!matrix.is_constant() || matrix.rank() != 2) return std::nullopt;
  // Packing transposes at no extra cost.
  const bool transposed = matrix.is<ir::Permute>();
  return constant_panels(transposed ? matrix.input(0) : matrix,
                         {1, matrix.dim(0).sample(), matrix.dim(1).sample(), transposed}, weights);
}

GemmShape shape_of(const Setup& setup) {
  const std::span<const int64_t> result = setup.planned.core_shape;
  return {.count = count_elements(result.first(result.size() - 2)),
          .rows = result[result.size() - 2],
          .columns = result.back(),
          .k_size = setup.layout(0).shape.back()};
}

class MatMulKernel final : public GemmKernel {
 public:
  explicit MatMulKernel(const Setup& setup)
      : GemmKernel(setup, shape_of(setup), packed_weights(setup.step, setup.weights)),
        setup_(setup) {}

 private:
  simd::Left left(const Frame& frame, int64_t index, const MatrixBlock& block,
                  ScratchBuffer& scratch) const override {
    return left_of(matrix_operand(setup_, frame, 0, index), block, scratch);
  }

  simd::Panels right(const Frame& frame, int64_t index, const MatrixBlock& block,
                     ScratchBuffer& scratch) const override {
    return right_of(matrix_operand(setup_, frame, 1, index), block, scratch);
  }

  MatrixBlock in_result(int64_t index, const MatrixBlock& block) const override {
    return {index * shape().rows + block.row, block.rows, block.column, block.columns};
  }

  Setup setup_;
};

}  // namespace

Matrix matrix_operand(const Setup& setup, const Frame& frame, int k, int64_t index) {
  const ir::ConcreteLayout& layout = setup.layout(k);
  const size_t batch_rank = layout.shape.size() - 2;
  const Matrix first{setup.address(k).in(frame), setup.step.operands[k].dtype(),
                     layout.strides[batch_rank], layout.strides.back()};
  return first.shifted(
      offset_of(index, std::span(layout.shape).first(batch_rank), layout.strides.data()));
}

std::unique_ptr<Kernel> make_matmul(const Setup& setup) {
  return std::make_unique<MatMulKernel>(setup);
}

bool pack_matmul_weights(const ir::Step& step, plan::WeightStore& weights) {
  return packed_weights(step, weights).has_value();
}

}  // namespace headrace::cpu
