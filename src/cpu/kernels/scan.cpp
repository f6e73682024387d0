#include <algorithm>

#include "cpu/formula/computed_type.h"
#include "cpu/kernel.h"
#include "cpu/kernels/lines.h"
#include "cpu/simd/array_routines.h"
#include "ir/scalar_ops.h"

namespace headrace::cpu {
namespace {

template <ir::MapOp Op, class T>
[[gnu::flatten]] void scan_line(const T* x, T* y, int64_t count) {
  using Total = simd::Total<Computed<T>>;
  auto total = convert<Total>(x[0]);
  y[0] = x[0];
  for (int64_t i = 1; i < count; ++i) {
    total = ir::map_scalar<Total>(Op, total, convert<Total>(x[i]));
    y[i] = convert<T>(total);
  }
}

template <class T>
class ScanKernel final : public Kernel {
 public:
  explicit ScanKernel(const Setup& setup)
      : op_(setup.step.core.as<ir::Scan>()->op),
        dtype_(setup.step.core.dtype()),
        input_(setup.address(0)),
        output_(setup.output()),
        lines_(setup.planned.core_shape, setup.step.core.as<ir::Scan>()->axis),
        tasks_(lines_.tasks()) {}

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.count(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block = tasks_[task];
      for (int64_t outer = block.row; outer < block.row + block.rows; ++outer) {
        const int64_t start = outer * lines_.length * lines_.inner + block.column;
        const T* x = input_.in<T>(frame) + start;
        T* y = output_.in<T>(frame) + start;
        if (lines_.inner == 1) {
          scan_along(x, y);
        } else {
          scan_across(x, y, block.columns, workspace);
        }
      }
    });
  }

 private:
  using Total = simd::Total<Computed<T>>;

  void scan_along(const T* x, T* y) const {
    using enum ir::MapOp;
    constexpr std::array kByOp{scan_line<add, T>, scan_line<multiply, T>, scan_line<minimum, T>,
                               scan_line<maximum, T>};
    kByOp[static_cast<size_t>(op_)](x, y, lines_.length);
  }

  void scan_across(const T* x, T* y, int64_t columns, Workspace& workspace) const {
    const auto scan = simd::array_routines().find_folds(op_, dtype_).scan_across;
    Total* totals = workspace.partial.get<Total>(columns);
    const bool sums_floats = op_ == ir::ReduceOp::sum && is_float(dtype_);
    std::fill_n(totals, columns,
                sums_floats ? convert<Total>(-0.0) : ir::reduce_identity<Total>(op_));
    const int64_t stride = lines_.inner;
    if constexpr (kIsHalf<T>) {
      float* wide = workspace.left.get(columns);
      for (int64_t i = 0; i < lines_.length; ++i) {
        simd::routines().widen(dtype_, x + i * stride, wide, columns);
        scan({wide, 0}, 1, columns, totals, {wide, 0});
        simd::routines().narrow(dtype_, wide, y + i * stride, columns);
      }
    } else {
      scan({x, stride}, lines_.length, columns, totals, {y, stride});
    }
  }

  ir::ReduceOp op_;
  DType dtype_;
  BufferAddress input_;
  BufferAddress output_;
  Lines lines_;
  TaskGrid tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_scan(const Setup& setup) {
  return with_type(setup.step.core.dtype(), [&]<class T>() -> std::unique_ptr<Kernel> {
    return std::make_unique<ScanKernel<T>>(setup);
  });
}

}  // namespace headrace::cpu
