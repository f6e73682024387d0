// Matmuls of float64 and of integers, and pairwise distances. Both operands are copied in blocks.
#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "cpu/matmul/gemm.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

class PlainMatMulKernel final : public Kernel {
 public:
  PlainMatMulKernel(const Setup& setup, simd::PlainMultiply multiply)
      : setup_(setup),
        epilogue_(setup, Epilogue::Mode::plain),
        multiply_(multiply),
        dtype_(setup.step.core.dtype()),
        element_bytes_(static_cast<int64_t>(size_of(dtype_))),
        lanes_(simd::array_routines().vector_bytes / element_bytes_),
        k_size_(setup.layout(0).shape.back()) {
    const std::vector<int64_t>& shape = setup.planned.core_shape;
    const int64_t rows = shape[shape.size() - 2], panel = kPanelBytes / element_bytes_;
    count_ = count_rows(shape) / rows;
    tiling_ = {Split::at_most(kMostRows, rows, 4), Split::at_most(4 * panel, shape.back(), panel)};
    spread(tiling_, count_, k_size_, setup.threads);
  }

  void run(const Frame& frame) const override {
    frame.for_each(count_ * tiling_.count(), [&](int64_t task, Workspace& workspace) {
      run_block(frame, workspace, task / tiling_.count(), tiling_[task % tiling_.count()]);
    });
  }

 private:
  // A panel of the right matrix stays in the first-level cache, and the rest in the second.
  static constexpr int64_t kPanelBytes = 256;
  static constexpr int64_t kMostK = 128;
  static constexpr int64_t kMostRows = 128;

  void run_block(const Frame& frame, Workspace& workspace, int64_t index, MatrixBlock block) const {
    const int64_t width = kPanelBytes / element_bytes_, panels = ceil_div(block.columns, width);
    const Matrix left = matrix_operand(setup_, frame, 0, index).from(block.row, 0);
    const Matrix right = matrix_operand(setup_, frame, 1, index).from(0, block.column);
    auto* a = workspace.left.get<std::byte>(block.rows * kMostK * element_bytes_);
    auto* b = workspace.right.get<std::byte>(kMostK * kPanelBytes);
    const Rows<std::byte> sums{workspace.sums.get<std::byte>(panels * block.rows * kPanelBytes),
                               block.rows * kPanelBytes};
    const auto columns_of = [&](int64_t panel) {
      return std::min(width, block.columns - panel * width);
    };
    for (int64_t panel = 0; panel < panels; ++panel)
      std::memset(sums[panel], 0,
                  block.rows * round_up(columns_of(panel), lanes_) * element_bytes_);
    for (int64_t k = 0; k < k_size_; k += kMostK) {
      const int64_t k_size = std::min(kMostK, k_size_ - k);
      copy_block(left.from(0, k), a, k_size, block.rows, k_size);
      for (int64_t panel = 0; panel < panels; ++panel) {
        const int64_t columns = columns_of(panel), padded = round_up(columns, lanes_);
        if (padded > columns) std::memset(b, 0, k_size * padded * element_bytes_);
        copy_block(right.from(k, panel * width), b, padded, k_size, columns);
        multiply_({block.rows, padded, k_size, {a, k_size}, b, sums[panel]});
      }
    }
    for (int64_t panel = 0; panel < panels; ++panel) {
      const MatrixBlock part{index * tiling_.rows.size + block.row, block.rows,
                             block.column + panel * width, columns_of(panel)};
      epilogue_.complete(frame, workspace, part,
                         as_matrix(sums[panel], dtype_, round_up(part.columns, lanes_)));
    }
  }

  Setup setup_;
  Epilogue epilogue_;
  simd::PlainMultiply multiply_;
  DType dtype_;
  int64_t element_bytes_;
  int64_t lanes_;
  int64_t k_size_;
  int64_t count_ = 0;
  TaskGrid tiling_;
};

}  // namespace

std::unique_ptr<Kernel> make_plain_matmul(const Setup& setup) {
  return std::make_unique<PlainMatMulKernel>(
      setup, simd::array_routines().find_multiply(setup.step.core.dtype()));
}

std::unique_ptr<Kernel> make_distances(const Setup& setup) {
  return std::make_unique<PlainMatMulKernel>(
      setup, simd::array_routines().find_squared_distances(setup.step.core.dtype()));
}

}  // namespace headrace::cpu
