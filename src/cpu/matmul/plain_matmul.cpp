#include "cpu/matmul/plain_matmul.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"

namespace headrace::cpu {
namespace {

// A panel of the right matrix stays in the first-level cache, and the rest in the second.
constexpr int64_t kPanelBytes = 256;
constexpr int64_t kMostK = 128;
constexpr int64_t kMostRows = 128;

class PlainMatMulKernel final : public PlainGemmKernel {
 public:
  PlainMatMulKernel(const Setup& setup, simd::PlainMultiply multiply)
      : PlainGemmKernel(setup, matmul_shape(setup), multiply), setup_(setup) {}

 private:
  void copy_left(const Frame& frame, int64_t index, const MatrixBlock& block,
                 void* target) const override {
    copy_block(matrix_operand(setup_, frame, 0, index).from(block.row, block.column), target,
               block.columns, block.rows, block.columns);
  }

  Matrix right(const Frame& frame, int64_t index) const override {
    return matrix_operand(setup_, frame, 1, index);
  }

  MatrixBlock in_result(int64_t index, const MatrixBlock& block) const override {
    return {index * shape().rows + block.row, block.rows, block.column, block.columns};
  }

  Setup setup_;
};

}  // namespace

PlainGemmKernel::PlainGemmKernel(const Setup& setup, const GemmShape& shape,
                                 simd::PlainMultiply multiply)
    : shape_(shape),
      epilogue_(setup, Epilogue::Mode::plain),
      multiply_(multiply),
      dtype_(setup.step.core.dtype()),
      element_bytes_(static_cast<int64_t>(size_of(dtype_))),
      lanes_(simd::array_routines().vector_bytes / element_bytes_) {
  const int64_t panel = kPanelBytes / element_bytes_;
  tiling_ = {Split::at_most(kMostRows, shape.rows, 4),
             Split::at_most(4 * panel, shape.columns, panel)};
  spread(tiling_, shape.count, shape.k_size, setup.threads);
}

void PlainGemmKernel::run(const Frame& frame) const {
  frame.for_each(shape_.count * tiling_.count(), [&](int64_t task, Workspace& workspace) {
    run_block(frame, workspace, task / tiling_.count(), tiling_[task % tiling_.count()]);
  });
}

void PlainGemmKernel::run_block(const Frame& frame, Workspace& workspace, int64_t index,
                                const MatrixBlock& block) const {
  const int64_t width = kPanelBytes / element_bytes_, panels = ceil_div(block.columns, width);
  const Matrix weights = right(frame, index).from(0, block.column);
  auto* a = workspace.left.get<std::byte>(block.rows * kMostK * element_bytes_);
  auto* b = workspace.right.get<std::byte>(kMostK * kPanelBytes);
  const Rows<std::byte> sums{workspace.sums.get<std::byte>(panels * block.rows * kPanelBytes),
                             block.rows * kPanelBytes};
  const auto columns_of = [&](int64_t panel) {
    return std::min(width, block.columns - panel * width);
  };
  for (int64_t panel = 0; panel < panels; ++panel)
    std::memset(sums[panel], 0, block.rows * round_up(columns_of(panel), lanes_) * element_bytes_);
  for (int64_t k = 0; k < shape_.k_size; k += kMostK) {
    const int64_t k_size = std::min(kMostK, shape_.k_size - k);
    copy_left(frame, index, {block.row, block.rows, k, k_size}, a);
    for (int64_t panel = 0; panel < panels; ++panel) {
      const int64_t columns = columns_of(panel), padded = round_up(columns, lanes_);
      if (padded > columns) std::memset(b, 0, k_size * padded * element_bytes_);
      copy_block(weights.from(k, panel * width), b, padded, k_size, columns);
      multiply_({block.rows, padded, k_size, {a, k_size}, b, sums[panel]});
    }
  }
  for (int64_t panel = 0; panel < panels; ++panel) {
    const MatrixBlock part =
        in_result(index, {block.row, block.rows, block.column + panel * width, columns_of(panel)});
    epilogue_.complete(frame, workspace, part,
                       as_matrix(sums[panel], dtype_, round_up(part.columns, lanes_)));
  }
}

std::unique_ptr<Kernel> make_plain_matmul(const Setup& setup) {
  return std::make_unique<PlainMatMulKernel>(
      setup, simd::array_routines().find_multiply(setup.step.core.dtype()));
}

std::unique_ptr<Kernel> make_distances(const Setup& setup) {
  return std::make_unique<PlainMatMulKernel>(
      setup, simd::array_routines().find_squared_distances(setup.step.core.dtype()));
}

}  // namespace headrace::cpu
