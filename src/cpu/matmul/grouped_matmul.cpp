// Rows that each choose their matrices. They are sorted by choice, so that a matrix is read once
// for all its rows, and never if it has none.
#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "cpu/matmul/block_weights.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

constexpr int64_t kMostFloatRows = 72;
constexpr int64_t kMostTaskColumns = 1024;
constexpr int64_t kMostBlockColumns = 384;

/// One of the two is set.
struct GroupedWeights {
  GroupedWeights(const ir::Step& step, plan::WeightStore& store) {
    const std::span<const ir::Value> constants = std::span(step.core.inputs()).subspan(2);
    if (const auto& format = step.core.as<ir::GroupedMatMul>()->format) {
      quantized.emplace(*format, constants, store);
      return;
    }
    const std::vector<int64_t> shape = samples(constants[0].shape());
    panels = constant_panels(constants[0], {shape[0], shape[2], shape[1], true}, store);
  }

  std::optional<BlockQuantizedWeights> quantized;
  std::optional<Tensor> panels;
};

class GroupedMatMulKernel final : public Kernel {
 public:
  explicit GroupedMatMulKernel(const Setup& setup)
      : setup_(setup),
        weights_(setup.step, setup.weights),
        dtype_(setup.step.core.dtype()),
        matrices_(setup.layout(2).shape[0]),
        rows_(count_rows(setup.planned.core_shape)),
        columns_(setup.planned.core_shape[2]),
        k_size_(setup.layout(0).shape[2]),
        copies_(setup.planned.core_shape[1] / setup.layout(0).shape[1]) {}

  void run(const Frame& frame) const override {
    int64_t* order = frame.shared.partial.get<int64_t>(rows_);
    const std::vector<Batch> batches = sort_rows(frame, order);
    TaskGrid tiling{{rows_ / std::ssize(batches), rows_},
                    Split::at_most(kMostTaskColumns, columns_, simd::routines().panel_width)};
    spread(tiling, std::ssize(batches), k_size_, setup_.threads);
    const Split& columns = tiling.columns;
    frame.for_each(std::ssize(batches) * columns.parts, [&](int64_t task, Workspace& workspace) {
      const int64_t part = task % columns.parts;
      multiply(frame, workspace, batches[task / columns.parts], columns.start(part),
               columns.length(part));
    });
  }

 private:
  /// Some rows of the result that share a matrix.
  struct Batch {
    int64_t matrix;
    std::span<const int64_t> rows;
  };

  std::vector<Batch> sort_rows(const Frame& frame, int64_t* order) const {
    const auto* choices = setup_.address(1).in<const int64_t>(frame);
    std::vector<int64_t> next(matrices_ + 1);
    for (int64_t row = 0; row < rows_; ++row) ++next[choices[row] + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    const int64_t most_rows =
        weights_.quantized ? weights_.quantized->most_rows_of_task() : kMostFloatRows;
    std::vector<Batch> batches;
    for (int64_t matrix = 0; matrix < matrices_; ++matrix) {
      const Split rows = Split::at_most(most_rows, next[matrix + 1] - next[matrix]);
      for (int64_t part = 0; part < rows.parts && rows.size > 0; ++part) {
        const int64_t* first = order + next[matrix] + rows.start(part);
        batches.push_back({matrix, {first, first + rows.length(part)}});
      }
    }
    for (int64_t row = 0; row < rows_; ++row) order[next[choices[row]]++] = row;
    return batches;
  }

  void multiply(const Frame& frame, Workspace& workspace, const Batch& batch, int64_t first_column,
                int64_t columns) const {
    const simd::Routines& routines = simd::routines();
    const int64_t width = routines.panel_width;
    const int64_t rows = std::ssize(batch.rows);
    const Matrix input = as_matrix(setup_.address(0).in(frame), dtype_, k_size_);
    const Rows<float> x{workspace.partial.get(rows * (k_size_ + kRowPadding)),
                        k_size_ + kRowPadding};
    for (int64_t r = 0; r < rows; ++r)
      load_block(input.from(batch.rows[r] / copies_, 0), x[r], 0, 1, k_size_);
    std::optional<BlockMultiplier> multiplier;
    if (weights_.quantized) {
      multiplier.emplace(*weights_.quantized, as_matrix(x.data, DType::f32, x.stride), rows,
                         k_size_, workspace);
    }

    const Split blocks = Split::at_most(kMostBlockColumns, columns, width);
    for (int64_t part = 0; part < blocks.parts; ++part) {
      const int64_t column = first_column + blocks.start(part);
      const int64_t count = blocks.length(part);
      const Rows<float> sums{workspace.sums.get(rows * count), count};
      if (multiplier) {
        multiplier->multiply(weights_.quantized->from(column, batch.matrix), count, sums, {});
      } else {
        const float* panels = static_cast<const float*>(weights_.panels->data()) +
                              batch.matrix * packed_size(k_size_, columns_) + column * k_size_;
        routines.multiply({.rows = rows,
                           .columns = count,
                           .k_size = k_size_,
                           .a = {x.data, x.stride},
                           .b = {panels, width, width * k_size_},
                           .c = sums,
                           .upcoming = panels + packed_size(k_size_, count)});
      }
      for (int64_t r = 0; r < rows; ++r) {
        std::byte* target =
            setup_.output().in(frame) + (batch.rows[r] * columns_ + column) * size_of(dtype_);
        store_block(as_matrix(sums[r], DType::f32, 0), dtype_, target, 0, 1, count);
      }
    }
  }

  Setup setup_;
  GroupedWeights weights_;
  DType dtype_;
  int64_t matrices_;
  int64_t rows_;
  int64_t columns_;
  int64_t k_size_;
  int64_t copies_;  ///< The rows of the result that each row of the input serves.
};

}  // namespace

std::unique_ptr<Kernel> make_grouped_matmul(const Setup& setup) {
  return std::make_unique<GroupedMatMulKernel>(setup);
}

bool pack_grouped_weights(const ir::Step& step, plan::WeightStore& weights) {
  const GroupedWeights stored(step, weights);
  return true;
}

}  // namespace headrace::cpu
