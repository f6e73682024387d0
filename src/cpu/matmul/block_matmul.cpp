// Matmuls with block-quantized weights. A GEMV multiplies the quantized values directly; with more
// rows, it pays to dequantize a block of weights at a time.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include "cpu/matmul/gemm.h"
#include "ir/build.h"
#include "ir/quantized.h"
#include "ir/simplify.h"

namespace headrace::cpu {
namespace {

constexpr int64_t kMostGemvRows = 4;
constexpr int64_t kMostGemvColumns = 1024;  ///< Of one task.
/// What it costs a GEMV to fetch and convert a weight, in multiplications.
constexpr int64_t kGemvWeightCost = 2;

class BlockQuantizedWeights {
 public:
  BlockQuantizedWeights(const ir::Step& step, plan::WeightStore& store)
      : format_(*step.core.as<ir::BlockMatMul>()),
        blocks_(step.core.input(2).dim(1).sample()),
        zero_point_(uniform_number(step.core.input(3))),
        quantized_(as_panels(step.core.input(1), sizeof(uint32_t), store)),
        scales_(as_panels(cast(step.core.input(2), DType::f32), 1, store)) {
    if (!zero_point_) zero_points_ = as_panels(cast(step.core.input(3), DType::f32), 1, store);
  }

  int64_t per_word() const { return 32 / format_.bits; }
  int64_t padded_k() const { return blocks_ * format_.block; }
  int64_t blocks() const { return blocks_; }

  /// `column` is the first of a panel.
  simd::BlockPanels from(int64_t column) const {
    const int64_t words = padded_k() / per_word();
    const auto floats = [&](const Tensor& x) {
      return static_cast<const float*>(x.data()) + column * blocks_;
    };
    return {.bits = format_.bits,
            .words = words,
            .words_per_block = format_.block / per_word(),
            .quantized = static_cast<const uint32_t*>(quantized_.data()) + column * words,
            .scales = floats(scales_),
            .zero_points = zero_points_ ? floats(*zero_points_) : nullptr,
            .zero_point = static_cast<float>(zero_point_.value_or(0))};
  }

 private:
  static Tensor as_panels(const ir::Value& lines, int64_t word, plan::WeightStore& store) {
    const auto gather = [&](const Tensor& elements) {
      Tensor moved = store.allocate(elements.dtype(), elements.shape());
      std::memcpy(moved.data(), elements.data(), elements.byte_count());
      return moved;
    };
    return store.get(interleaved(lines, simd::routines().panel_width, word), "dense", gather,
                     std::identity());
  }

  ir::BlockMatMul format_;
  int64_t blocks_;
  std::optional<double> zero_point_;
  Tensor quantized_;
  Tensor scales_;
  std::optional<Tensor> zero_points_;
};

class BlockGemmKernel final : public GemmKernel {
 public:
  explicit BlockGemmKernel(const Setup& setup)
      : GemmKernel(setup,
                   {.count = 1,
                    .rows = setup.planned.core_shape[0],
                    .columns = setup.planned.core_shape[1],
                    .k_size = setup.layout(0).shape[1]},
                   std::nullopt),
        setup_(setup),
        weights_(setup.step, setup.weights) {}

 private:
  simd::Left left(const Frame& frame, int64_t /*index*/, const MatrixBlock& block,
                  ScratchBuffer& scratch) const override {
    return left_of(matrix_operand(setup_, frame, 0, 0), block, scratch);
  }

  simd::Panels right(const Frame& /*frame*/, int64_t /*index*/, const MatrixBlock& block,
                     ScratchBuffer& scratch) const override {
    const int64_t width = simd::routines().panel_width;
    const int64_t per_word = weights_.per_word();
    const int64_t k_size = round_up(block.rows, per_word);
    float* panels = scratch.get(packed_size(k_size, block.columns));
    simd::routines().decode_blocks(weights_.from(block.column), ceil_div(block.columns, width),
                                   block.row / per_word, k_size / per_word, panels);
    return {panels, width, width * k_size};
  }

  MatrixBlock in_result(int64_t /*index*/, const MatrixBlock& block) const override {
    return block;
  }

  Setup setup_;
  BlockQuantizedWeights weights_;
};

/// A GEMV takes the zero points' share off its sums afterwards. There an infinity would cancel to
/// NaN, and a huge element would swamp the others even where its weight is zero.
bool has_outlier(std::span<const float> row) {
  constexpr float kLargestElement = 0x1p100F;
  constexpr float kFarSmaller = 0x1p-16F;
  // The bits of magnitudes order as the numbers do, with NaN last, and their loop vectorises.
  int32_t largest_bits = 0;
  for (const float x : row)
    largest_bits = std::max(largest_bits, std::bit_cast<int32_t>(std::abs(x)));
  if (largest_bits > std::bit_cast<int32_t>(kLargestElement)) return true;
  const float faint = kFarSmaller * std::bit_cast<float>(largest_bits);
  int majority = 0;  // Of the faint elements among those that are not zero.
  for (const float x : row) majority += (x != 0 ? 1 : 0) - (std::abs(x) > faint ? 2 : 0);
  return majority >= 0 && largest_bits != 0;
}

class BlockGemvKernel final : public Kernel {
 public:
  explicit BlockGemvKernel(const Setup& setup)
      : setup_(setup),
        weights_(setup.step, setup.weights),
        dequantizing_(setup),
        epilogue_(setup, Epilogue::Mode::finishing),
        tiling_{{setup.planned.core_shape[0], kMostGemvRows},
                Split::at_most(kMostGemvColumns, setup.planned.core_shape[1],
                               simd::routines().panel_width)} {
    spread(tiling_, 1, kGemvWeightCost * weights_.padded_k(), setup.threads);
  }

  void run(const Frame& frame) const override {
    const simd::Routines& routines = simd::routines();
    const int64_t rows = tiling_.rows.size;
    const int64_t stride = weights_.padded_k() + weights_.blocks();
    const Rows<float> x{frame.shared.left.get(rows * stride), stride};
    std::fill_n(x.data, rows * stride, 0.0F);
    load_block(matrix_operand(setup_, frame, 0, 0), x.data, stride, rows,
               setup_.layout(0).shape[1]);
    for (int64_t r = 0; r < rows; ++r) {
      if (has_outlier({x[r], x[r] + weights_.padded_k()})) {
        dequantizing_.run(frame);
        return;
      }
      routines.prepare_block_row(weights_.from(0), x[r]);
    }
    frame.for_each(tiling_.count(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block = tiling_[task];
      const Rows<float> sums = epilogue_.place(frame, workspace, block);
      routines.multiply_blocks({.rows = rows,
                                .columns = block.columns,
                                .a = x,
                                .b = weights_.from(block.column),
                                .c = sums,
                                .finish = epilogue_.finish(frame, block)});
      epilogue_.complete(frame, workspace, block, sums);
    });
  }

 private:
  Setup setup_;
  BlockQuantizedWeights weights_;
  BlockGemmKernel dequantizing_;
  Epilogue epilogue_;
  TaskGrid tiling_;
};

}  // namespace

std::unique_ptr<Kernel> make_block_matmul(const Setup& setup) {
  if (setup.planned.core_shape[0] <= kMostGemvRows) return std::make_unique<BlockGemvKernel>(setup);
  return std::make_unique<BlockGemmKernel>(setup);
}

bool pack_block_weights(const ir::Step& step, plan::WeightStore& weights) {
  const BlockQuantizedWeights stored(step, weights);
  return true;
}

}  // namespace headrace::cpu
