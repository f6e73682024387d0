#include <algorithm>

#include "cpu/formula/epilogue.h"
#include "cpu/formula/prologue.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

class NormalizeKernel final : public Kernel {
 public:
  explicit NormalizeKernel(const Setup& setup)
      : prologue_(setup, kLongestAcross),
        epilogue_(setup, Epilogue::Mode::plain),
        norm_(*setup.step.core.as<ir::Normalize>()),
        tasks_(prologue_.tasks(1)) {}

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.count(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block{tasks_.start(task), tasks_.length(task), 0, prologue_.columns()};
      if (prologue_.across() != nullptr) return run_across(frame, workspace, block);
      const int64_t height =
          prologue_.along().transposes() ? block.rows : ceil_div(kBlockElements, block.columns);
      for (int64_t r = 0; r < block.rows; r += height)
        run_along(frame, workspace,
                  {block.row + r, std::min(height, block.rows - r), 0, block.columns});
    });
  }

 private:
  /// Rows are taken about this many elements at a time, which stay in the first-level cache.
  static constexpr int64_t kBlockElements = 4096;
  static constexpr int64_t kLongestAcross = 128;

  void run_along(const Frame& frame, Workspace& workspace, const MatrixBlock& block) const {
    const auto normalize = simd::routines().normalize;
    const Rows<float> y = epilogue_.place(frame, workspace, block);
    const Rows<const void> x = prologue_.along().read(frame, workspace, block, {y.data, y.stride});
    for (int64_t r = 0; r < block.rows; ++r)
      normalize(norm_, static_cast<const float*>(x.data) + r * x.stride, y[r], block.columns);
    epilogue_.complete(frame, workspace, block, y);
  }

  void run_across(const Frame& frame, Workspace& workspace, const MatrixBlock& block) const {
    const MatrixBlock lanes = prologue_.transposed(block);
    const Rows<float> x{workspace.left.get(lanes.rows * lanes.columns), lanes.columns};
    prologue_.across()->run(frame, workspace, lanes, kNoMatrix, {x.data, x.stride, DType::f32});
    simd::array_routines().normalize_across(norm_, x, lanes.rows, lanes.columns);
    const Rows<float> y = epilogue_.place(frame, workspace, block);
    copy_block(as_matrix(x.data, DType::f32, x.stride).transposed(), y.data, y.stride, block.rows,
               block.columns);
    epilogue_.complete(frame, workspace, block, y);
  }

  Prologue prologue_;
  Epilogue epilogue_;
  ir::Normalize norm_;
  Prologue::Tasks tasks_;
};

class Float64NormalizeKernel final : public Kernel {
 public:
  explicit Float64NormalizeKernel(const Setup& setup)
      : prologue_(setup, setup.step.prologue, setup.planned.prologue_shape),
        epilogue_(setup, Epilogue::Mode::plain),
        norm_(*setup.step.core.as<ir::Normalize>()),
        tasks_(split_rows(prologue_.rows(), 4 * prologue_.columns())) {}

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block{tasks_.start(task), tasks_.length(task), 0, prologue_.columns()};
      const Rows<double> x{workspace.left.get<double>((block.rows + 1) * block.columns),
                           block.columns};
      prologue_.run(frame, workspace, block, kNoMatrix, {x.data, x.stride, DType::f64});
      for (int64_t r = 0; r < block.rows; ++r)
        simd::array_routines().normalize_float64(norm_, x[r], x[block.rows], block.columns);
      epilogue_.complete(frame, workspace, block, as_matrix(x.data, DType::f64, x.stride));
    });
  }

 private:
  FormulaEvaluator prologue_;
  Epilogue epilogue_;
  ir::Normalize norm_;
  Split tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_normalize(const Setup& setup) {
  if (setup.step.core.dtype() == DType::f64) return std::make_unique<Float64NormalizeKernel>(setup);
  return std::make_unique<NormalizeKernel>(setup);
}

}  // namespace headrace::cpu
