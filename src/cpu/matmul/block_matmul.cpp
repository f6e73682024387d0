// Matmuls with block-quantized weights.
#include <algorithm>

#include "cpu/matmul/block_weights.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

/// A task readies its rows once for this many columns.
constexpr int64_t kMostTaskColumns = 2048;
/// The sums that go through the epilogue together stay in the second-level cache.
constexpr int64_t kMostBlockColumns = 384;

BlockQuantizedWeights weights_of(const ir::Step& step, plan::WeightStore& store) {
  return {*step.core.as<ir::BlockMatMul>(), std::span(step.core.inputs()).subspan(1), store};
}

class BlockMatMulKernel final : public Kernel {
 public:
  explicit BlockMatMulKernel(const Setup& setup)
      : setup_(setup),
        weights_(weights_of(setup.step, setup.weights)),
        epilogue_(setup, Epilogue::Mode::finishing),
        tiling_{Split::at_most(weights_.most_rows_of_task(), setup.planned.core_shape[0],
                               simd::kTileRows),
                Split::at_most(kMostTaskColumns, setup.planned.core_shape[1],
                               simd::routines().panel_width)} {
    spread(tiling_, 1, weights_.cost_for(tiling_.rows.size), setup.threads);
  }

  void run(const Frame& frame) const override {
    frame.for_each(tiling_.count(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock all = tiling_[task];
      const BlockMultiplier x(weights_, matrix_operand(setup_, frame, 0, 0).from(all.row, 0),
                              all.rows, setup_.layout(0).shape[1], workspace);
      const Split columns = Split::at_most(kMostBlockColumns, all.columns, tiling_.columns.unit);
      for (int64_t part = 0; part < columns.parts; ++part) {
        const MatrixBlock block{all.row, all.rows, all.column + columns.start(part),
                                columns.length(part)};
        const Rows<float> sums = epilogue_.place(frame, workspace, block);
        x.multiply(weights_.from(block.column), block.columns, sums,
                   epilogue_.finish(frame, block));
        epilogue_.complete(frame, workspace, block, sums);
      }
    });
  }

 private:
  Setup setup_;
  BlockQuantizedWeights weights_;
  Epilogue epilogue_;
  TaskGrid tiling_;
};

}  // namespace

std::unique_ptr<Kernel> make_block_matmul(const Setup& setup) {
  return std::make_unique<BlockMatMulKernel>(setup);
}

bool pack_block_weights(const ir::Step& step, plan::WeightStore& weights) {
  weights_of(step, weights);
  return true;
}

}  // namespace headrace::cpu
