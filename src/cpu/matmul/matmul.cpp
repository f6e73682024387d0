#include <algorithm>

#include "base/fail.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

/// The microkernel that multiplies pairs of bfloat16, if the processor has one and the step suits.
auto pair_multiply(const ir::Step& step) {
  const ir::Value& matrix = step.operands[1].value;
  const bool suits = step.core.dtype() == DType::bf16 && matrix.is_constant() && matrix.rank() == 2;
  return suits ? simd::routines().multiply_bfloat16 : nullptr;
}

std::optional<Tensor> packed_weights(const ir::Step& step, plan::WeightStore& weights) {
  const ir::Value& matrix = step.operands[1].value;
  if (!matrix.is_constant() || matrix.rank() != 2) return std::nullopt;
  // Packing transposes at no extra cost.
  const bool transposed = matrix.is<ir::Permute>();
  const auto pack = pair_multiply(step) != nullptr ? constant_pair_panels : constant_panels;
  return pack(transposed ? matrix.input(0) : matrix,
              {1, matrix.dim(0).sample(), matrix.dim(1).sample(), transposed}, weights);
}

/// To the GEMM, a pair of bfloat16 along K is one float.
class PairMatMulKernel final : public GemmKernel {
 public:
  explicit PairMatMulKernel(const Setup& setup)
      : GemmKernel(setup, in_pairs(matmul_shape(setup)), packed_weights(setup.step, setup.weights),
                   {.dense_k = in_pairs(matmul_shape(setup)).k_size,
                    .multiply = pair_multiply(setup.step)}),
        setup_(setup) {}

 private:
  static GemmShape in_pairs(GemmShape shape) {
    shape.k_size = ceil_div(shape.k_size, 2);
    return shape;
  }

  simd::Left left(const Frame& frame, int64_t index, const MatrixBlock& block,
                  ScratchBuffer& scratch) const override {
    const Matrix a = matrix_operand(setup_, frame, 0, index).from(block.row, 2 * block.column);
    const int64_t columns =
        std::min(2 * block.columns, setup_.layout(0).shape.back() - 2 * block.column);
    if (a.column_stride == 1 && columns % 2 == 0 && a.row_stride % 2 == 0 &&
        reinterpret_cast<uintptr_t>(a.data) % sizeof(float) == 0) {
      return {a.floats(), a.row_stride / 2};
    }
    const int64_t stride = block.columns + kRowPadding;
    const Rows<float> words{scratch.get(block.rows * stride), stride};
    copy_as_pairs(a, words, block.rows, columns);
    return {words.data, stride};
  }

  simd::Panels right(const Frame& /*frame*/, int64_t /*index*/, const MatrixBlock& /*block*/,
                     ScratchBuffer& /*scratch*/) const override {
    broken_invariant("weights that are packed");
  }

  MatrixBlock in_result(int64_t /*index*/, const MatrixBlock& block) const override {
    return block;
  }

  Setup setup_;
};

class MatMulKernel final : public GemmKernel {
 public:
  explicit MatMulKernel(const Setup& setup)
      : GemmKernel(setup, matmul_shape(setup), packed_weights(setup.step, setup.weights),
                   {.dense_k = matmul_shape(setup).k_size}),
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

GemmShape matmul_shape(const Setup& setup) {
  const std::span<const int64_t> result = setup.planned.core_shape;
  return {.count = count_elements(result.first(result.size() - 2)),
          .rows = result[result.size() - 2],
          .columns = result.back(),
          .k_size = setup.layout(0).shape.back()};
}

Matrix matrix_operand(const Setup& setup, const Frame& frame, int k, int64_t index) {
  const ir::ConcreteLayout& layout = setup.layout(k);
  const size_t batch_rank = layout.shape.size() - 2;
  const Matrix first{setup.address(k).in(frame), setup.step.operands[k].dtype(),
                     layout.strides[batch_rank], layout.strides.back()};
  return first.shifted(
      offset_of(index, std::span(layout.shape).first(batch_rank), layout.strides.data()));
}

std::unique_ptr<Kernel> make_matmul(const Setup& setup) {
  if (pair_multiply(setup.step) != nullptr) return std::make_unique<PairMatMulKernel>(setup);
  return std::make_unique<MatMulKernel>(setup);
}

bool pack_matmul_weights(const ir::Step& step, plan::WeightStore& weights) {
  return packed_weights(step, weights).has_value();
}

}  // namespace headrace::cpu
