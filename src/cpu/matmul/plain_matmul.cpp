// Matmuls of float64 and of integers: blocked and parallel, and vectorised by the compiler alone.
#include <algorithm>
#include <type_traits>

#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

/// `T` is `double` or unsigned, which wraps as a signed type of its size is to.
template <class T>
class PlainMatMulKernel final : public Kernel {
 public:
  explicit PlainMatMulKernel(const Setup& setup)
      : setup_(setup),
        epilogue_(setup, Epilogue::Mode::plain),
        k_size_(setup.layout(0).shape.back()) {
    const std::vector<int64_t>& shape = setup.planned.core_shape;
    const int64_t rows = shape[shape.size() - 2];
    count_ = count_rows(shape) / rows;
    tiling_ = {Split::at_most(kEdge, rows), Split::at_most(2 * kEdge, shape.back(), 16)};
    spread(tiling_, count_, k_size_, setup.threads);
  }

  void run(const Frame& frame) const override {
    frame.for_each(count_ * tiling_.count(), [&](int64_t task, Workspace& workspace) {
      run_block(frame, workspace, task / tiling_.count(), tiling_[task % tiling_.count()]);
    });
  }

 private:
  static constexpr int64_t kEdge = 64;

  void run_block(const Frame& frame, Workspace& workspace, int64_t index, MatrixBlock block) const {
    const int64_t rows = block.rows, columns = block.columns;
    T* a = workspace.left.get<T>(rows * kEdge);
    T* b = workspace.right.get<T>(kEdge * columns);
    T* sums = workspace.sums.get<T>(rows * columns);
    std::fill_n(sums, rows * columns, 0);
    for (int64_t k = 0; k < k_size_; k += kEdge) {
      const int64_t k_size = std::min(kEdge, k_size_ - k);
      copy_block(matrix_operand(setup_, frame, 0, index).from(block.row, k), a, k_size, rows,
                 k_size);
      copy_block(matrix_operand(setup_, frame, 1, index).from(k, block.column), b, columns, k_size,
                 columns);
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t i = 0; i < k_size; ++i) {
          // Narrower types would be promoted to int, which may not overflow.
          const std::common_type_t<T, unsigned> factor = a[r * k_size + i];
          for (int64_t c = 0; c < columns; ++c)
            sums[r * columns + c] += factor * b[i * columns + c];
        }
      }
    }
    block.row += index * tiling_.rows.size;
    epilogue_.complete(frame, workspace, block, as_matrix(sums, setup_.step.core.dtype(), columns));
  }

  Setup setup_;
  Epilogue epilogue_;
  int64_t k_size_;
  int64_t count_ = 0;
  TaskGrid tiling_;
};

}  // namespace

std::unique_ptr<Kernel> make_plain_matmul(const Setup& setup) {
  const DType dtype = setup.step.core.dtype();
  if (dtype == DType::f64) return std::make_unique<PlainMatMulKernel<double>>(setup);
  switch (size_of(dtype)) {
    case 1: return std::make_unique<PlainMatMulKernel<uint8_t>>(setup);
    case 2: return std::make_unique<PlainMatMulKernel<uint16_t>>(setup);
    case 4: return std::make_unique<PlainMatMulKernel<uint32_t>>(setup);
    default: return std::make_unique<PlainMatMulKernel<uint64_t>>(setup);
  }
}

}  // namespace headrace::cpu
