// The primitives that read whole rows through a prologue.
#include <algorithm>

#include "cpu/formula/computed_type.h"
#include "cpu/formula/epilogue.h"
#include "ir/scalar_ops.h"

namespace headrace::cpu {
namespace {

/// Rows are taken about this many elements at a time, which stay in the first-level cache.
constexpr int64_t kBlockElements = 4096;

class RowKernel : public Kernel {
 public:
  explicit RowKernel(const Setup& setup)
      : prologue_(setup, setup.step.prologue, setup.planned.prologue_shape),
        epilogue_(setup, Epilogue::Mode::plain),
        tasks_(split_rows(prologue_.rows(), prologue_.columns())) {
    // Rows that lie side by side in memory are best read a cache line of them at a time.
    if (prologue_.transposes()) tasks_ = Split::at_most(tasks_.length(0), prologue_.rows(), 16);
  }

 protected:
  FormulaEvaluator prologue_;
  Epilogue epilogue_;
  Split tasks_;
};

/// `T` is the type that the elements are computed in.
template <class T>
class ReduceKernel final : public RowKernel {
 public:
  explicit ReduceKernel(const Setup& setup)
      : RowKernel(setup),
        op_(setup.step.core.as<ir::Reduce>()->op),
        dtype_(accumulation_type(setup.step.core.dtype())) {}

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& workspace) {
      const int64_t row = tasks_.start(task), rows = tasks_.length(task);
      const int64_t width = std::clamp<int64_t>(prologue_.columns(), 1, kBlockElements);
      T* elements = workspace.left.get<T>(rows * width);
      Total* totals = workspace.partial.get<Total>(rows);
      std::fill_n(totals, rows, ir::reduce_identity<Total>(op_));
      for (int64_t column = 0; column < prologue_.columns(); column += width) {
        const int64_t columns = std::min(width, prologue_.columns() - column);
        prologue_.run(frame, workspace, {row, rows, column, columns}, kNoMatrix,
                      {elements, columns, dtype_});
        for (int64_t r = 0; r < rows; ++r) accumulate(totals[r], elements + r * columns, columns);
      }
      std::transform(totals, totals + rows, elements, convert<T, Total>);
      epilogue_.complete(frame, workspace, {row, rows, 0, 1}, as_matrix(elements, dtype_, 1));
    });
  }

 private:
  using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;

  void accumulate(Total& total, const T* elements, int64_t count) const {
    const ir::MapOp op = as_map(op_);
    if constexpr (std::is_same_v<T, float>) {
      total = ir::map_scalar<double>(op, total, simd::routines().reduce(op_, elements, count));
    } else {
      for (int64_t i = 0; i < count; ++i) total = ir::map_scalar<T>(op, total, elements[i]);
    }
  }

  ir::ReduceOp op_;
  DType dtype_;
};

class NormalizeKernel final : public RowKernel {
 public:
  explicit NormalizeKernel(const Setup& setup)
      : RowKernel(setup), norm_(*setup.step.core.as<ir::Normalize>()) {}

  void run(const Frame& frame) const override {
    const int64_t columns = prologue_.columns();
    const auto normalize = simd::routines().normalize;
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& workspace) {
      const int64_t end = tasks_.start(task + 1);
      const int64_t height = prologue_.transposes() ? end : ceil_div(kBlockElements, columns);
      for (int64_t row = tasks_.start(task); row < end; row += height) {
        const MatrixBlock block{row, std::min(height, end - row), 0, columns};
        const Rows<float> rows = epilogue_.place(frame, workspace, block);
        prologue_.run(frame, workspace, block, kNoMatrix, {rows.data, rows.stride, DType::f32});
        for (int64_t r = 0; r < block.rows; ++r) normalize(norm_, rows[r], rows[r], columns);
        epilogue_.complete(frame, workspace, block, rows);
      }
    });
  }

 private:
  ir::Normalize norm_;
};

}  // namespace

std::unique_ptr<Kernel> make_reduce(const Setup& setup) {
  return with_computed_type(setup.step.core.dtype(), [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<ReduceKernel<T>>(setup);
  });
}

std::unique_ptr<Kernel> make_normalize(const Setup& setup) {
  return std::make_unique<NormalizeKernel>(setup);
}

}  // namespace headrace::cpu
