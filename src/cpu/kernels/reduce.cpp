#include <algorithm>
#include <limits>

#include "cpu/formula/computed_type.h"
#include "cpu/formula/epilogue.h"
#include "cpu/formula/prologue.h"
#include "cpu/simd/array_routines.h"
#include "ir/scalar_ops.h"

namespace headrace::cpu {
namespace {

/// `T` is the type that the elements are computed in.
template <class T>
class ReduceKernel final : public Kernel {
 public:
  explicit ReduceKernel(const Setup& setup)
      : prologue_(setup, std::numeric_limits<int64_t>::max()),
        epilogue_(setup, Epilogue::Mode::plain),
        op_(setup.step.core.as<ir::Reduce>()->op),
        dtype_(accumulation_type(setup.step.core.dtype())),
        folds_(simd::array_routines().find_folds(op_, dtype_)),
        tasks_(prologue_.tasks(kRowsAcross)),
        parts_{prologue_.columns(), kPartAlignment} {
    // The parts do not depend on the number of threads, so neither does the rounding.
    const int64_t elements = tasks_.length(0) * prologue_.columns();
    if (tasks_.count() > 0 && elements >= 2 * kPartElements) {
      parts_.parts = std::min(
          {ceil_div(kEnoughTasks, tasks_.count()), elements / kPartElements, parts_.units()});
    }
  }

  void run(const Frame& frame) const override {
    if (parts_.parts == 1) {
      return frame.for_each(tasks_.count(), [&](int64_t task, Workspace& workspace) {
        Total* totals = workspace.partial.get<Total>(tasks_.length(task));
        reduce(frame, workspace, block_of(task, 0), totals);
        complete(frame, workspace, block_of(task, 0), totals);
      });
    }
    const int64_t rows = prologue_.rows();
    const Rows<Total> totals{frame.shared.partial.get<Total>(parts_.parts * rows), rows};
    frame.for_each(parts_.parts * tasks_.count(), [&](int64_t task, Workspace& workspace) {
      const int64_t part = task % parts_.parts;
      const MatrixBlock block = block_of(task / parts_.parts, part);
      reduce(frame, workspace, block, totals[part] + block.row);
    });
    for (int64_t part = 1; part < parts_.parts; ++part) {
      for (int64_t r = 0; r < rows; ++r)
        totals[0][r] = ir::map_scalar<Total>(as_map(op_), totals[0][r], totals[part][r]);
    }
    complete(frame, frame.shared, {0, rows, 0, 1}, totals[0]);
  }

 private:
  using Total = simd::Total<T>;

  /// So many elements are read at a time, which stay in the first-level cache.
  static constexpr int64_t kBlockElements = 8192;
  static constexpr int64_t kRowsAcross = 512;
  // Where the rows make too few tasks for many cores, their columns are cut into parts too.
  static constexpr int64_t kEnoughTasks = 128;
  static constexpr int64_t kPartElements = 32768;
  static constexpr int64_t kPartAlignment = 16;

  MatrixBlock block_of(int64_t task, int64_t part) const {
    return {tasks_.start(task), tasks_.length(task), parts_.start(part), parts_.length(part)};
  }

  void reduce(const Frame& frame, Workspace& workspace, const MatrixBlock& whole,
              Total* totals) const {
    std::fill_n(totals, whole.rows, ir::reduce_identity<Total>(op_));
    const int64_t width = std::max<int64_t>(kBlockElements / whole.rows, 1);
    T* room = workspace.left.get<T>(whole.rows * std::min(width, whole.columns));
    for (int64_t done = 0; done < whole.columns; done += width) {
      const MatrixBlock block{whole.row, whole.rows, whole.column + done,
                              std::min(width, whole.columns - done)};
      if (const FormulaEvaluator* across = prologue_.across()) {
        folds_.across(
            across->read(frame, workspace, prologue_.transposed(block), {room, block.rows}),
            block.columns, block.rows, totals);
      } else {
        folds_.along(prologue_.along().read(frame, workspace, block, {room, block.columns}),
                     block.rows, block.columns, totals);
      }
    }
  }

  void complete(const Frame& frame, Workspace& workspace, const MatrixBlock& block,
                const Total* totals) const {
    T* results = workspace.left.get<T>(block.rows);
    std::transform(totals, totals + block.rows, results, convert<T, Total>);
    epilogue_.complete(frame, workspace, {block.row, block.rows, 0, 1},
                       as_matrix(results, dtype_, 1));
  }

  Prologue prologue_;
  Epilogue epilogue_;
  ir::ReduceOp op_;
  DType dtype_;
  simd::Folds folds_;
  Prologue::Tasks tasks_;
  Split parts_;
};

}  // namespace

std::unique_ptr<Kernel> make_reduce(const Setup& setup) {
  return with_computed_type(setup.step.core.dtype(), [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<ReduceKernel<T>>(setup);
  });
}

}  // namespace headrace::cpu
